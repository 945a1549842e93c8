"""Makes a model time itself, so that any device which can run it can profile it."""

from tvm import relax, tirx

from crossdeploy.compiler.codegen.library import Launch, Library
from crossdeploy.compiler.cpu.kernels.code import Code, Parameter, number

_CLOCK_MONOTONIC = 1
_WORDS = 4  # of 32 bits, which hold a struct timespec on every board


def readings_shape(calls: int) -> tuple[int, int]:
    return 2 + calls, _WORDS


def launches_of(
    body: relax.SeqExpr, library: Library, layers: dict[relax.Var, str]
) -> dict[relax.Var, Launch]:
    return {
        binding.var: library.launches.get(binding.var) or Launch("tvm", (layers.get(binding.var, ""),))
        for block in body.blocks
        for binding in block.bindings
        if isinstance(binding.value, relax.Call | relax.If)
    }


def with_output(body: relax.SeqExpr, last: relax.Var) -> relax.Tuple:
    fields = getattr(body.body.ty, "fields", None)
    outputs = (
        [relax.TupleGetItem(body.body, index) for index in range(len(fields))] if fields else [body.body]
    )
    return relax.Tuple([*outputs, last])


def instrument(
    body: relax.SeqExpr, library: Library, layers: dict[relax.Var, str]
) -> tuple[relax.SeqExpr, list[Launch]]:
    """Read the clock around every call, and return the readings as one more output, the last.

    That output is int32 [2 + calls, 4]. Row 0 counts the readings, and the others are struct timespec.
    """
    bindings = [binding for block in body.blocks for binding in block.bindings]
    launches = launches_of(body, library, layers)
    ty = relax.TensorType(readings_shape(len(launches)), "int32")
    start, read = (
        library.add(f"clock_{name}", _kernel(library, ty, name == "start")) for name in ("start", "read")
    )
    clock = relax.Var("clock", ty)
    timed = [relax.VarBinding(clock, relax.call_tir(start, relax.Tuple([]), ty))]
    for binding in bindings:
        timed.append(binding)
        if binding.var in launches:
            call = relax.call_tir_inplace(read, relax.Tuple([clock]), 0, ty)
            clock = relax.Var("clock", ty)
            timed.append(relax.VarBinding(clock, call))
    return relax.SeqExpr([relax.BindingBlock(timed)], with_output(body, clock)), list(launches.values())


def _kernel(library: Library, ty: relax.TensorType, first: bool) -> tirx.PrimFunc:
    rows = int(ty.shape[0])
    code = Code(library.machine, [Parameter((rows, _WORDS), "int32")])
    (clock,) = code.buffers
    if first:
        with code.loop(rows * _WORDS) as index:
            code.store(clock, index, number(0, "int32"))
    code.store(clock, 0, code.load(clock, 0) + 1)
    row = code.read_index(code.load(clock, 0), 1, rows - 1)
    code.run(
        tirx.call_extern(
            "int32", "clock_gettime", _CLOCK_MONOTONIC, tirx.address_of(code.load(clock, row * _WORDS))
        )
    )
    return code.function()
