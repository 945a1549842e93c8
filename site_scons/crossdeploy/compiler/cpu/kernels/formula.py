"""A formula as vector code."""

from collections.abc import Sequence

from crossdeploy.compiler.cpu.kernels import maths
from crossdeploy.compiler.cpu.kernels.code import Expr, TirWriter, convert, number, splat, type_of
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.views import offset, stride_of
from crossdeploy.core.sizes import Size, maximum, minimum

# A tile's worth of a formula that is longer than this is a loop, not unrolled code.
_UNROLLED_INSTRUCTIONS = 7


def widened(value: Expr) -> Expr:
    """Formulas compute in float32, but an integer sum stays exact until a float function takes it."""
    return value if type_of(value)[0] == "int32" else convert(value, "float32")


def evaluate(
    code: TirWriter, formula: Formula, last: int, known: dict[int, Expr], row: Size, column: Size, lanes: int
) -> Expr:
    """Add the steps up to `last` to `known`. What is the same in every column stays a scalar."""
    _add_steps(code, formula, last, known, row, column, lanes)
    return convert(known[last], "float32")


def _add_steps(
    code: TirWriter, formula: Formula, last: int, known: dict[int, Expr], row: Size, column: Size, lanes: int
) -> None:
    for index in formula.needs(last, known):
        step = formula.steps[index]
        if step.access:
            buffer, start = code.buffers[step.access.slot], step.access.start + offset(step.access.rows, row)
            value = code.load_along(buffer, start, step.access.columns, column, lanes)
            known[index] = code.let(widened(value))
        elif step.op == "scalar":
            known[index] = number(float.fromhex(step.scalar), "float32")
        elif step.op == "size":
            known[index] = code.let(convert(code.integer(step.size), "float32"))
        elif step.op == "copy":
            known[index] = known[step.args[0]]
        else:
            dtype = "int32" if step.op == "subtract_product" else "float32"
            widest = max(type_of(known[arg])[1] for arg in step.args)
            args = (splat(convert(known[arg], dtype), widest) for arg in step.args)
            known[index] = code.let(maths.VECTOR_FUNCTIONS[step.op](code, *args))


def write(
    code: TirWriter, formula: Formula, known: dict[int, Expr], row: Size, column: Size, lanes: int
) -> None:
    last = len(formula.steps) - 1
    _add_steps(code, formula, last, known, row, column, lanes)
    value, output = splat(known[last], lanes), formula.output
    start = output.start + offset(output.rows, row) + offset(output.columns, column)
    code.store(code.buffers[output.slot], start, value, stride_of(output.columns) or 1)


def write_anchor(code: TirWriter, formula: Formula, value: Expr, row: Size, column: Size) -> None:
    """Finish one vector of the anchor's result, which is the first step."""
    write(code, formula, {0: code.let(widened(value))}, row, column, type_of(value)[1])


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
    accesses = [formula.output, *(step.access for step in formula.steps if step.access)]
    simple = formula.cost <= _UNROLLED_INSTRUCTIONS and all(len(access.rows) < 2 for access in accesses)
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
    with code.loop(count) as index:
        current = code.index(row + index)
        for place, column in enumerate(columns):
            value = code.load(held, start + (index * len(columns) + place) * lanes, lanes)
            write_anchor(code, formula, value, current, column)
