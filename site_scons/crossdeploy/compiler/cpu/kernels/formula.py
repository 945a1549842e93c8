"""A formula as vector code."""

import math
from collections.abc import Sequence

import numpy as np
from tvm import tirx

from crossdeploy.compiler.cpu.kernels import maths
from crossdeploy.compiler.cpu.kernels.code import Expr, TirWriter, convert, number, splat, tile_start, type_of
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.views import offset, stride_of
from crossdeploy.core.sizes import Size, ceil_divide, least, maximum, minimum

# A tile's worth of a formula that is longer than this is a loop, not unrolled code.
_UNROLLED_INSTRUCTIONS = 7
# Each instruction of a longer one waits for the last, so this many vectors go through it side by side.
_SIDE_BY_SIDE = 4
_LINE_BYTES = 64

Place = tuple[Size, Size]  # the row and the column of a vector


def side_by_side(code: TirWriter, formula: Formula) -> int:
    """How many vectors to take through a formula at once."""
    return _SIDE_BY_SIDE if formula.cost > _UNROLLED_INSTRUCTIONS and code.machine.vector_bytes > 4 else 1


def widened(value: Expr) -> Expr:
    """Formulas compute in float32, but an integer sum stays exact until a float function takes it."""
    return value if type_of(value)[0] == "int32" else convert(value, "float32")


def evaluate(
    code: TirWriter, formula: Formula, last: int, known: dict[int, Expr], row: Size, column: Size, lanes: int
) -> Expr:
    """Add the steps up to `last` to `known`. What is the same in every column stays a scalar."""
    _add_steps(code, formula, last, known, [(row, column)], lanes)
    return convert(known[last], "float32")


def _joined(values: Sequence[Expr], lanes: int) -> Expr:
    """One long vector, which LLVM will take a register at a time at each step."""
    if len(values) == 1:
        return values[0]
    return tirx.Shuffle([splat(value, lanes) for value in values], list(range(len(values) * lanes)))


def _add_steps(
    code: TirWriter, formula: Formula, last: int, known: dict[int, Expr], places: Sequence[Place], lanes: int
) -> None:
    for index in formula.needs(last, known):
        step = formula.steps[index]
        if access := step.access:
            buffer = code.buffers[access.slot]
            values = [
                code.load_along(
                    buffer, access.start + offset(access.rows, row), access.columns, column, lanes
                )
                for row, column in places
            ]
            known[index] = code.let(_joined([widened(value) for value in values], lanes))
        elif step.op == "scalar":
            known[index] = number(float.fromhex(step.scalar), "float32")
        elif step.op == "size":
            known[index] = code.let(convert(code.integer(step.size), "float32"))
        elif step.op == "copy" or _adds_nothing(formula, index):
            known[index] = known[step.args[0]]
        else:
            dtype = "int32" if step.op == "subtract_product" else "float32"
            widest = max(type_of(known[arg])[1] for arg in step.args)
            args = (splat(convert(known[arg], dtype), widest) for arg in step.args)
            known[index] = code.let(maths.VECTOR_FUNCTIONS[step.op](code, *args))


def _adds_nothing(formula: Formula, index: int) -> bool:
    """Whether a step adds a zero point of 0 to a rounded number, which is never -0."""
    step, args = formula.steps[index], [formula.steps[arg] for arg in formula.steps[index].args]
    return (
        step.op == "add"
        and args[0].op == "round_small"
        and args[1].op == "scalar"
        and not float.fromhex(args[1].scalar)
    )


def write(
    code: TirWriter, formula: Formula, known: dict[int, Expr], row: Size, column: Size, lanes: int
) -> None:
    _write_places(code, formula, known, [(row, column)], lanes)


def _write_places(
    code: TirWriter, formula: Formula, known: dict[int, Expr], places: Sequence[Place], lanes: int
) -> None:
    last, output = len(formula.steps) - 1, formula.output
    _add_steps(code, formula, last, known, places, lanes)
    values = splat(known[last], lanes * len(places))
    for index, (row, column) in enumerate(places):
        own = list(range(index * lanes, (index + 1) * lanes))
        value = tirx.Shuffle([values], own) if len(places) > 1 else values
        start = output.start + offset(output.rows, row) + offset(output.columns, column)
        code.store(code.buffers[output.slot], start, value, stride_of(output.columns) or 1)


def write_anchor(code: TirWriter, formula: Formula, value: Expr, row: Size, column: Size) -> None:
    """Finish one vector of the anchor's result, which is the first step."""
    write(code, formula, {0: code.let(widened(value))}, row, column, type_of(value)[1])


def prefetch_tile(
    code: TirWriter, formula: Formula, count: Size, row: Size, columns: Sequence[Size], lanes: int
) -> None:
    """Ask for what `write_tile` will read and write. Its rows are too far apart for a CPU to foresee that."""
    accesses = [
        access
        for access in formula.accesses
        if code.is_large(code.buffers[access.slot]) and access.rows and stride_of(access.columns) == 1
    ]
    if not accesses:
        return
    with code.loop(count) as index:
        for access in accesses:
            buffer, start = code.buffers[access.slot], access.start + offset(access.rows, row + index)
            in_a_line = max(_LINE_BYTES // (lanes * np.dtype(str(buffer.dtype)).itemsize), 1)
            for column in dict.fromkeys([*columns[::in_a_line], columns[-1]]):
                code.prefetch(buffer, start + column)


def write_tile(
    code: TirWriter,
    formula: Formula,
    tile: Sequence[Sequence[Expr]],
    count: Size,
    row: Size,
    columns: Sequence[Size],
) -> None:
    """Finish `count` rows of the anchor's result, each with a vector at every one of `columns`.

    If the tile has more rows than that, they repeat the last.
    """
    simple = formula.cost <= _UNROLLED_INSTRUCTIONS and all(
        len(access.rows) < 2 for access in formula.accesses
    )
    if simple or len(tile) == 1:
        for index, values in enumerate(tile):
            current = code.index(row + minimum(index, maximum(count - 1, 0)))
            for value, column in zip(values, columns, strict=True):
                write_anchor(code, formula, value, current, column)
        return
    dtype, lanes = type_of(tile[0][0])
    held = code.scratch(dtype, len(tile) * len(columns) * lanes)
    for index, value in enumerate(value for values in tile for value in values):
        code.store(held, index * lanes, value)
    write_held(code, formula, held, 0, count, lanes, row, columns)


def write_held(
    code: TirWriter,
    formula: Formula,
    held: Expr,
    start: Size,
    count: Size,
    lanes: int,
    row: Size,
    columns: Sequence[Size],
) -> None:
    """As `write_tile`, for `count` rows that lie in `held` from `start` on."""
    most = side_by_side(code, formula) if lanes > 1 else 1
    together = max(min(most // len(columns), least(count)), 1)
    together = math.ceil(count / math.ceil(count / together)) if isinstance(count, int) else together
    with code.loop(ceil_divide(count, together)) as index:
        first = code.index(tile_start(index, together, count))
        rows = [code.index(row + first + n) for n in range(together)]
        places = [(each, column) for each in rows for column in columns]
        size = math.ceil(len(places) / math.ceil(len(places) / most))
        for place in range(0, len(places), size):
            own = places[place : place + size]
            value = code.load(held, start + (first * len(columns) + place) * lanes, len(own) * lanes)
            _write_places(code, formula, {0: code.let(widened(value))}, own, lanes)
