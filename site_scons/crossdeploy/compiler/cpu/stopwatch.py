"""Makes a model time itself, so that any device which can run it can profile it."""

from collections.abc import Collection, Sequence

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


def instrument(
    bodies: Sequence[relax.SeqExpr], library: CpuLibrary
) -> tuple[list[relax.SeqExpr], list[KernelCall]]:
    """Read the clock around every call, and return the readings as one more output, the last.

    That output is int32 [2 + calls, 4]. Row 0 counts the readings, and the others are struct timespec.
    Only one of the bodies runs, and the rows of the others' calls stay zero.
    """
    calls = [calls_of(body, library) for body in bodies]
    ty = relax.TensorType(readings_shape(sum(map(len, calls))), "int32")
    read, skipped = library.add("clock_read", _kernel(library, ty, None)), 0
    timed: list[relax.SeqExpr] = []
    for body, own in zip(bodies, calls, strict=True):
        start = library.add(f"clock_start_{len(timed)}", _kernel(library, ty, skipped))
        timed.append(_with_readings(body, own, ty, start, read))
        skipped += len(own)
    return timed, [call for own in calls for call in own.values()]


def _with_readings(
    body: relax.SeqExpr,
    calls: Collection[relax.Var],
    ty: relax.TensorType,
    start: relax.Expr,
    read: relax.Expr,
) -> relax.SeqExpr:
    clock = relax.Var("clock", ty)
    timed = [relax.VarBinding(clock, relax.call_tir(start, relax.Tuple([]), ty))]
    for binding in (binding for block in body.blocks for binding in block.bindings):
        timed.append(binding)
        if binding.var in calls:
            call = relax.call_tir_inplace(read, relax.Tuple([clock]), 0, ty)
            clock = relax.Var("clock", ty)
            timed.append(relax.VarBinding(clock, call))
    return relax.SeqExpr([relax.BindingBlock(timed)], with_output(body, clock))


def _kernel(library: CpuLibrary, ty: relax.TensorType, skipped: int | None) -> tirx.PrimFunc:
    """The kernel that starts the clock is told how many rows to skip."""
    rows = int(ty.shape[0])
    code = TirWriter(library.machine, [Parameter((rows, _WORDS), "int32")])
    (clock,) = code.buffers
    if skipped is not None:
        with code.loop(rows * _WORDS) as index:
            code.store(clock, index, number(0, "int32"))
        code.store(clock, 0, number(skipped, "int32"))
    code.store(clock, 0, code.load(clock, 0) + 1)
    row = code.read_index(code.load(clock, 0), 1, rows - 1)
    code.run(
        tirx.call_extern(
            "int32", "clock_gettime", _CLOCK_MONOTONIC, tirx.address_of(code.load(clock, row * _WORDS))
        )
    )
    return code.function()
