"""Kernels with no anchor: elementwise work, and reductions of rows such as softmax and layer norm."""

from math import ceil

from crossdeploy.compiler.gpu.kernels.code import SourceWriter, power_of_two_below
from crossdeploy.compiler.gpu.kernels.formula import FOLDS, evaluate, write
from crossdeploy.compiler.gpu.kernels.index import below
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.views import extent
from crossdeploy.core.sizes import fixed, minimum

_NEIGHBOURS = 8  # work-items that read side by side, at least
_LONGEST_LOOP = 256


def emit(code: SourceWriter, formula: Formula) -> None:
    lanes = 1 if formula.width % 4 else 4
    if formula.reduces:
        _reduce(code, formula, lanes)
        return
    columns, threads = fixed(formula.width) // lanes, min(code.gpu.threads, 128)
    count = fixed(formula.rows) * columns
    group, item = code.launch(ceil(count / threads), threads)
    index = code.index(group * threads + item)
    with code.when(below(index, count)):
        row, column = code.digits(index, fixed(formula.rows), columns)
        write(code, formula, {}, row, column, lanes)


def _reduce(code: SourceWriter, formula: Formula, lanes: int) -> None:
    """A team of work-items shares each row, and passes over it once for each reduction."""
    rows, columns = fixed(formula.rows), fixed(formula.width) // lanes
    wanted = max(code.gpu.parallelism / rows, _NEIGHBOURS, columns / _LONGEST_LOOP)
    team = power_of_two_below(min(wanted, columns, code.gpu.threads))
    teams = max(min(code.gpu.threads, 64) // team, 1)
    group, item = code.launch(ceil(rows / teams), teams * team)
    place, member = code.digits(item, teams, team)
    unclamped = code.index(group * teams + place)
    row = code.index(minimum(unclamped, rows - 1))

    known: dict[int, list[str]] = {}
    for index, step in enumerate(formula.steps):
        if step.reduces:
            start, fold = FOLDS[step.op.removeprefix("row_")]
            total = code.let("float", start)
            with code.loop(columns, member, team) as column:
                for value in evaluate(code, formula, step.args[0], known, row, column, lanes):
                    code.line(f"{total} = {fold(total, value)};")
            known[index] = [code.combine(total, fold, place * team, member, team, 1)]
    if extent(formula.output.columns) == 1:
        columns = lanes = 1
    with code.when(below(unclamped, rows)), code.loop(columns, member, team) as column:
        write(code, formula, known, row, column, lanes)
