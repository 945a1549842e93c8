"""Finds the kernels that can run as one chain, and joins those that gain by it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from tvm import relax

from crossdeploy.compiler.codegen.kernel import KernelSpec
from crossdeploy.compiler.codegen.lowering import PlannedCall
from crossdeploy.compiler.cpu.kernels.chain import CpuChain, Stage
from crossdeploy.compiler.cpu.kernels.product import CpuProduct
from crossdeploy.compiler.cpu.kernels.window import CpuWindow
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Access
from crossdeploy.compiler.ir.views import View

Step: TypeAlias = PlannedCall | relax.Binding


def join_chains(steps: Sequence[Step], machine: Machine) -> list[Step]:
    reads = Counter(value for step in steps for value in _read_by(step))
    joined: list[Step] = []
    place = 0
    while place < len(steps):
        run = _handed_on(steps[place : place + 3], reads)
        options = [_joined(run[:count], machine) for count in range(2, len(run) + 1)]
        _, count, best = max(filter(None, options), key=lambda option: option[0], default=(0, 1, None))
        joined.append(best or steps[place])
        place += count
    return joined


def _read_by(step: Step) -> list[relax.Expr]:
    if isinstance(step, PlannedCall):
        return [value for value in (*step.values, step.into) if isinstance(value, relax.Var)]
    return list(relax.analysis.free_vars(step.value))


def _handed_on(steps: Sequence[Step], reads: Counter[relax.Expr]) -> list[PlannedCall]:
    """The first steps, as far as they are a product, a window and a product that only feed each other."""
    run: list[PlannedCall] = []
    for step, kind in zip(steps, (CpuProduct, CpuWindow, CpuProduct), strict=False):
        if not isinstance(step, PlannedCall) or not isinstance(step.kernel.work, kind) or step.kernel.symbols:
            break
        work = step.kernel.work
        if isinstance(work, CpuProduct) and not (work.packed and work.left.shape[0] == 1):
            break
        if run and not (step.values[0].same_as(run[-1].result) and _only_passes_on(run[-1], step, reads)):
            break
        run.append(step)
    return run


def _only_passes_on(source: PlannedCall, reader: PlannedCall, reads: Counter[relax.Expr]) -> bool:
    """Whether the reader takes the whole result, laid out plainly, and nothing else does."""
    formula, work = source.kernel.formula, reader.kernel.work
    plain = Access.of(formula.output.slot, View.dense((formula.rows, formula.width)), 1)
    if (
        reads[source.result] > 1
        or source.into is not None
        or source.kernel.padding
        or formula.output != plain
    ):
        return False
    if isinstance(work, CpuWindow):
        seen = Access.of(plain.slot, work.image, 1)
    else:
        assert isinstance(work, CpuProduct)
        seen = Access.of(plain.slot, work.left, 2)
    return seen == plain


def _joined(run: Sequence[PlannedCall], machine: Machine) -> tuple[float, int, PlannedCall] | None:
    """Return the cycles that it saves, how many launches it stands for, and the one launch."""
    kernels, last = [launch.kernel for launch in run], run[-1]
    stages = [Stage(k.work, k.tiling, k.formula, k.parameters[-1].element_type) for k in kernels]
    chain = CpuChain(tuple(stages))
    if not (tiling := next(chain.tilings(machine), None)):
        return None
    inputs = [*kernels[0].parameters[:-1], *(p for kernel in kernels[1:] for p in kernel.parameters[1:-1])]
    padding = tuple(replace(region, slot=len(inputs)) for region in last.kernel.padding)
    parameters = (*inputs, last.kernel.parameters[-1])
    launch = replace(
        last,
        kernel=KernelSpec(parameters, last.kernel.formula, chain, tiling, padding, last.kernel.fill),
        values=[*run[0].values, *(value for launch in run[1:] for value in launch.values[1:])],
        layers=[layer for launch in run for layer in launch.layers],
        weights=[weight for launch in run for weight in launch.weights],
    )
    return chain.saving(machine, tiling), len(run), launch
