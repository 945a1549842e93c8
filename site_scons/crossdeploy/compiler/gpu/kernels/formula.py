"""The elementwise part of a kernel. Memory is read four floats at a time, and arithmetic is on scalars."""

from collections.abc import Mapping

from crossdeploy.compiler.gpu.kernels.code import SourceWriter, number
from crossdeploy.compiler.gpu.kernels.index import below, in_vectors, spell
from crossdeploy.compiler.ir.formula import Access, Formula
from crossdeploy.compiler.ir.functions import FUNCTIONS
from crossdeploy.compiler.ir.views import View, extent
from crossdeploy.core.sizes import Size, fixed

# For each step, its value in each lane, or just one if that is the same in all.
Known = Mapping[int, list[str]]

# The start and the step of each kind of reduction.
FOLDS = {"sum": (number(0), "{} + {}".format), "max": (number(float("-inf")), "f_maximum({}, {})".format)}


def _view(access: Access) -> View:
    return View((access.rows, access.columns), access.start)


def evaluate(
    code: SourceWriter, formula: Formula, last: int, known: Known, row: Size, column: Size, lanes: int
) -> list[str]:
    """The value of a step in each lane. `column` counts runs of `lanes`."""
    values = dict(known)
    for index in formula.needs(last, list(known)):
        step = formula.steps[index]
        if step.access:
            values[index] = code.read(step.access.slot, _view(step.access), [row, column], lanes)
        elif step.op == "scalar":
            values[index] = [number(float.fromhex(step.scalar))]
        else:
            operands = [values[arg] for arg in step.args]
            values[index] = [
                code.let("float", FUNCTIONS[step.op].source.format(*(x[lane % len(x)] for x in operands)))
                for lane in range(max(map(len, operands)))
            ]
    return values[last] * (lanes // len(values[last]))


def write(code: SourceWriter, formula: Formula, known: Known, row: Size, column: Size, lanes: int) -> None:
    values = evaluate(code, formula, len(formula.steps) - 1, known, row, column, lanes)
    slot, view = formula.output.slot, _view(formula.output)
    if lanes == 4 and (vectors := in_vectors(view)):
        code.store_vector(slot, spell(vectors.address([row, column])), code.cast("vec4", *values))
        return
    width = fixed(extent(formula.output.columns))
    for lane, value in enumerate(values[:width]):
        place = column * lanes + lane
        with code.when(below(place, width) if width % lanes else ""):
            code.store(
                slot, spell(view.address([row, place])), code.cast(code.value_type(code.dtype(slot)), value)
            )
