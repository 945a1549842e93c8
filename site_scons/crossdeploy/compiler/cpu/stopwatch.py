"""Makes a model time itself, so that any device which can run it can profile it."""

from tvm import relax, tirx

from crossdeploy.compiler.codegen.kernel import Parameter
from crossdeploy.compiler.codegen.library import KernelCall
from crossdeploy.compiler.codegen.timing import calls_of, with_output
from crossdeploy.compiler.cpu.kernels.code import TirWriter, number
from crossdeploy.compiler.cpu.lowering import CpuLibrary

_CLOCK_MONOTONIC = 1
_WORDS = 4  # of 32 bits, which hold a struct timespec on every board


def readings_shape(calls: int) -> tuple[int, int]:
    return 2 + calls, _WORDS


def instrument(body: relax.SeqExpr, library: CpuLibrary) -> tuple[relax.SeqExpr, list[KernelCall]]:
    """Read the clock around every call, and return the readings as one more output, the last.

    That output is int32 [2 + calls, 4]. Row 0 counts the readings, and the others are struct timespec.
    """
    bindings = [binding for block in body.blocks for binding in block.bindings]
    calls = calls_of(body, library)
    ty = relax.TensorType(readings_shape(len(calls)), "int32")
    start, read = (
        library.add(f"clock_{name}", _kernel(library, ty, name == "start")) for name in ("start", "read")
    )
    clock = relax.Var("clock", ty)
    timed = [relax.VarBinding(clock, relax.call_tir(start, relax.Tuple([]), ty))]
    for binding in bindings:
        timed.append(binding)
        if binding.var in calls:
            call = relax.call_tir_inplace(read, relax.Tuple([clock]), 0, ty)
            clock = relax.Var("clock", ty)
            timed.append(relax.VarBinding(clock, call))
    return relax.SeqExpr([relax.BindingBlock(timed)], with_output(body, clock)), list(calls.values())


def _kernel(library: CpuLibrary, ty: relax.TensorType, first: bool) -> tirx.PrimFunc:
    rows = int(ty.shape[0])
    code = TirWriter(library.machine, [Parameter((rows, _WORDS), "int32")])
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
