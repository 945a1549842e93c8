"""The innermost loop of every product: a tile of sums that stays in the vector registers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import ceil

from tvm import tirx

from crossdeploy.compiler.cpu.kernels import maths
from crossdeploy.compiler.cpu.kernels.code import (
    Expr,
    TirWriter,
    convert,
    intrinsic,
    number,
    splat,
    type_of,
    vector,
)
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.views import Axis, extent, stride_of
from crossdeploy.core.sizes import Size, divides, least, typical


def sum_type(left: str) -> str:
    return left if left.startswith("float") else "int32"


def group_of(machine: Machine, left: str) -> int:
    """How many elements of the depth one step of the loop takes."""
    return 1 if left.startswith("float") else machine.dot.group


def steps_per_load(machine: Machine, left: str, depth: Axis) -> int:
    """Where a multiply can pick a lane, one load of the left operand serves several steps."""
    group = group_of(machine, left)
    steps = {"float32": 4, "float16": 8, "int16": 8, "int8": 4}.get(left, 1)
    whole = depth and depth[-1][1] == group and divides(steps, depth[-1][0])
    return steps if machine.multiplies_by_lane and whole else 1


def _fits(machine: Machine, left: str, rows: int, vectors: int) -> bool:
    """Whether the tile and its operands fit in the registers."""
    if machine.multiplies_by_lane:
        # LLVM may unroll the loop, and load two turns' worth of each row at once.
        return rows * vectors + 2 * rows + vectors + 2 <= machine.registers
    # Without a fused instruction, each product passes through a register on its way to the sum.
    fused = group_of(machine, left) == 4 or (left == "float32" and machine.vector_bytes > 16)
    return rows * vectors + vectors + (1 if fused else 2) <= machine.registers


def _pairs_fit(machine: Machine, rows: int, vectors: int) -> bool:
    return rows % 2 == 0 and rows * vectors + rows // 2 + 5 <= machine.registers


def evenly_spaced(rows: Axis, height: int) -> bool:
    """Whether every tile's rows are one stride apart. They are not where the last may have to be repeated."""
    return least(extent(rows)) >= height and (stride_of(rows) is not None or divides(height, rows[-1][0]))


def shapes(
    machine: Machine, left: str, rows: Axis, depth: Axis, width: int, lanes: int, in_pairs: bool = False
) -> list[tuple[int, int]]:
    """Every possible tile, as rows by vectors, the one expected to be fastest first.

    With `in_pairs`, they are for `multiply_pairs`.
    """
    count, vectors = max(typical(extent(rows)), 1), ceil(width / lanes)

    def cycles(shape: tuple[int, int]) -> float:
        height, breadth = shape
        loads = breadth + height / steps_per_load(machine, left, depth)
        # Two multiplies and two loads issue in a cycle, and a sum is ready again after four.
        step = max(height * breadth / 2, loads / 2, 4) + 0.1 * loads + 0.25
        if in_pairs:
            # Joining two rows takes the place of a multiply.
            step = max(height * (breadth + 0.5) / 2, 4) + 0.1 * (height + breadth) + 0.25
        # Columns that are computed twice are also stored twice in the file.
        padding = ceil(vectors / breadth) * breadth / vectors
        return ceil(count / height) * vectors / breadth * step * padding**2

    possible = [
        (height, breadth)
        for height in range(1, min(count, 14) + 1)
        for breadth in range(1, min(vectors, 8) + 1)
        if (_pairs_fit(machine, height, breadth) if in_pairs else _fits(machine, left, height, breadth))
        and (height <= machine.pointers or evenly_spaced(rows, height))
    ]
    return sorted(possible, key=cycles)


def multiply(
    code: TirWriter,
    left: tirx.Buffer,
    starts: Sequence[Size],
    depth: Axis,
    right: Callable[[Size, bool], list[Expr]],
    vectors: int,
    lanes: int,
) -> list[list[Expr]]:
    """The sums over `depth` of the rows of `left` at `starts`, times the vectors that `right` loads.

    `right` is given the step, and whether it is the first in the body of the loop.
    """
    dtype = str(left.dtype)
    group, steps = group_of(code.machine, dtype), steps_per_load(code.machine, dtype, depth)
    sums = [[code.register(number(0, sum_type(dtype), lanes)) for _ in range(vectors)] for _ in starts]
    with _along(code, depth, steps) as (step, along):

        def elements(start: Size) -> Expr:
            loaded = code.load(left, start + along, group * steps)
            return code.let(loaded if group == 1 else tirx.reinterpret(vector("int32", steps), loaded))

        held = [elements(start) for start in starts] if steps > 1 else []
        for lane in range(steps):
            weights = [code.let(_widen(value, dtype)) for value in right(step + lane, lane == 0)]
            for row, start in enumerate(starts):
                x = code.let(
                    tirx.Shuffle([held[row]], [lane] * lanes) if held else splat(elements(start), lanes)
                )
                for total, weight in zip(sums[row], weights, strict=True):
                    total.set(_accumulate(code.machine, dtype, total.value, x, weight))
    return [[total.value for total in row] for row in sums]


def multiply_pairs(
    code: TirWriter,
    left: tirx.Buffer,
    starts: Sequence[Size],
    depth: Axis,
    right: Callable[[Size, bool], list[Expr]],
    vectors: int,
) -> list[list[Expr]]:
    """As `multiply`, with the CPU's `matrix_dot`: two rows by two columns, two steps at a time.

    Each two steps of `right` must have been through `paired_columns`.
    """
    assert code.machine.matrix_dot
    pairs = list(zip(starts[::2], [*starts[1::2], starts[-1]], strict=False))
    zero = number(0, "int32", 4)
    sums = [[[code.register(zero) for _ in range(2)] for _ in range(vectors)] for _ in pairs]
    with _along(code, depth, 2) as (step, along):
        rows = [
            code.let(tirx.Shuffle([code.load(left, start + along, 8) for start in pair], list(range(16))))
            for pair in pairs
        ]
        for place, halves in enumerate(zip(right(step, True), right(step + 1, False), strict=True)):
            for half, weights in enumerate(map(code.let, halves)):
                for x, own in zip(rows, sums, strict=True):
                    total = own[place][half]
                    total.set(intrinsic(code.machine.matrix_dot, total.value, x, weights))
    return [
        [tirx.Shuffle([total.value for total in halves], row) for halves in own]
        for own in sums
        for row in ([0, 1, 4, 5], [2, 3, 6, 7])
    ][: len(starts)]


def paired_columns(code: TirWriter, first: Expr, second: Expr) -> list[Expr]:
    """Two steps of four columns, as the first two columns and the last two, each with both its steps."""
    words = [code.let(tirx.reinterpret("int32x4", step)) for step in (first, second)]
    return [tirx.reinterpret("int8x16", tirx.Shuffle(words, order)) for order in ([0, 4, 1, 5], [2, 6, 3, 7])]


@contextmanager
def _along(code: TirWriter, depth: Axis, steps: int) -> Iterator[tuple[Size, Size]]:
    """Loops that take `steps` of the depth at a time: the first of them, and where it is in a row."""
    if steps > 1:
        depth = (*depth[:-1], (depth[-1][0] // steps, depth[-1][1] * steps))
    with ExitStack() as loops:
        step: Size = 0
        along: Size = 0
        for place, (size, stride) in enumerate(depth):
            index = loops.enter_context(code.loop(size))
            step = code.index(step + index * steps * extent(depth[place + 1 :]))
            along = code.index(along + index * stride)
        yield step, along


def first_lanes(value: Expr, lanes: int) -> Expr:
    return tirx.Shuffle([value], list(range(lanes)))


def _widen(weights: Expr, left: str) -> Expr:
    return weights if left in ("int8", "uint8") else convert(weights, left)


def _accumulate(machine: Machine, dtype: str, total: Expr, x: Expr, weights: Expr) -> Expr:
    if dtype.startswith("float"):
        return maths.multiply_add(x, weights, total)
    if machine.dot.intrinsic is None:
        return tirx.Add(total, tirx.Mul(convert(x, "int32"), convert(weights, "int32")))
    x = tirx.reinterpret(vector(dtype, type_of(weights)[1]), x)
    if machine.dot.group == 2:
        return tirx.Add(total, tirx.call_llvm_pure_intrin(total.ty, machine.dot.intrinsic, x, weights))
    # vpdpbusd wants the unsigned operand first; sdot can pick a lane only of its last.
    return intrinsic(machine.dot.intrinsic, total, *((x, weights) if dtype == "uint8" else (weights, x)))
