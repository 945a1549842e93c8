"""Plans the check that every model must pass before its bundle is published. Below fp32 it is the gate."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

from crossdeploy.backends.protocol import Simulation
from crossdeploy.config.board import Board
from crossdeploy.config.request import Request
from crossdeploy.core.errors import UserError
from crossdeploy.core.execution import with_paths
from crossdeploy.core.files import read_json
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Step, variant_name
from crossdeploy.model.accuracy.criteria import WEIGHT_BITS, Agreement, Criteria
from crossdeploy.model.accuracy.size_trials import Runner, SizeTrials
from crossdeploy.provision.store import Store
from crossdeploy.workflows.model.perplexity import plan_perplexity
from crossdeploy.workflows.model.plan import ModelPlan

_MOST_EMULATED_BY_VERIFY = 25e9  # multiply-adds at one size: some minutes


def plan_check(
    plan: ModelPlan, board: Board, staged_bundle: Built, request: Request, store: Store
) -> Built | None:
    """Plan the step that fails unless the compiled model is right. It leaves lines for the summary."""
    model, reduced = plan.model, plan.reduced
    if plan.precision == "fp32" and not request.check:
        return None
    measured = [plan_measurement(plan, board, staged_bundle, store)]
    if plan.precision == "fp32" and reduced.held_out:
        measured.insert(0, _plan_on_sample(plan, board, staged_bundle, store))
    elif plan.size_trials and reduced.held_out and plan.simulation:
        measured.append(_plan_simulated_samples(plan, plan.simulation, sizes_only=True))
    elif plan.size_trials and reduced.held_out:
        measured.append(_plan_on_sample(plan, board, staged_bundle, store, sizes_only=True))
    measured += filter(None, [plan_perplexity(plan)])
    ranking = {
        "precision": plan.precision,
        "prepared": plan.prepared,
        "graph": reduced.graph,
        "ranges": reduced.ranges,
        "per_channel": model.calibration.per_channel,
        "inputs": plan.job.inputs,
        "held_out": reduced.held_out,
        "sample": plan.sample,
    }
    step = Step(
        verb="check" if plan.precision == "fp32" else "gate",
        subject=f"{model.name} at {plan.precision} for {board.name}",
        folder=measured[0].step.folder.with_name(f"{measured[0].step.folder.name}-judged"),
        function="crossdeploy.workflows.model.verdict:judge",
        arguments={
            "measured": measured,
            "description": plan.objects / "description.json",
            "ranking": ranking if reduced.graph is not plan.prepared else None,
            "has_fp32": "fp32" in plan.backend.precisions,
            "place": shown(model.file),
        },
        cacheable=False,
        after=plan.compiled.checks,
    )
    return step / "summary.json"


def check_summary(name: str, check: Built | None) -> list[str]:
    return read_json(check.path) if check else [f"unchecked: {name}: check=0 was given"]


def criteria_of(plan: ModelPlan) -> Criteria:
    fields: Any = with_paths(_criteria(plan))
    return Criteria(**fields)


def compare_outputs(plan: ModelPlan, actual: Path) -> Agreement:
    """Judge a folder of outputs for the bundle's sample, once the plan's reference is built."""
    from crossdeploy.model.accuracy.agreement import judge_outputs

    criteria = criteria_of(plan)
    if problem := criteria.no_reference():
        raise UserError(problem.cause, problem.fix, shown(plan.model.file))
    return judge_outputs(criteria, actual)


def compare_at_sizes(plan: ModelPlan, run: Runner, on_sample: Agreement, emulated: bool = False) -> Agreement:
    """Add to the verdict on the sample one on the other sizes, if the model has any."""
    from crossdeploy.workflows.model.board_code import emulated_work  # slow to load, and seldom needed

    if not plan.size_trials:
        return on_sample
    simulated = plan.simulation and plan.simulation.answers / "sizes"
    fields: Any = with_paths(plan.size_trials | {"simulated": simulated})
    return SizeTrials(**fields).judge(
        criteria_of(plan),
        run,
        on_sample,
        lambda trial: not emulated or emulated_work(trial) <= _MOST_EMULATED_BY_VERIFY,
    )


def plan_measurement(plan: ModelPlan, board: Board, staged_bundle: Built, store: Store) -> Built:
    """Plan measured.json, on held-out data if there is any. No limit makes these steps fail."""
    if plan.simulation:
        return _plan_simulated(plan, plan.simulation)
    if plan.reduced.held_out:
        return _plan_on_data(plan, board, staged_bundle, store)
    return _plan_on_sample(plan, board, staged_bundle, store)


def _plan_on_sample(
    plan: ModelPlan, board: Board, staged_bundle: Built, store: Store, sizes_only: bool = False
) -> Built:
    return _measure(
        plan,
        f"built for {board.name}",
        staged_bundle.step.folder.with_name(f"sample-{plan.model.name}"),
        "crossdeploy.workflows.model.sample_check:check_bundle",
        criteria=_criteria(plan),
        staged=_staged(plan, board, staged_bundle, store),
        stand_in=_stand_in(plan) if plan.backend.stand_in else None,
        kernels=plan.backend.stand_in,
        size_trials=plan.size_trials,
        sizes_only=sizes_only,
    )


def _plan_on_data(plan: ModelPlan, board: Board, staged_bundle: Built, store: Store) -> Built:
    reduced, folder = plan.reduced, staged_bundle.step.folder.with_name(f"measure-{plan.model.name}")
    on_board = {
        "trial": _trial(plan),
        "staged": _staged(plan, board, staged_bundle, store),
        "description": plan.objects / "description.json",
    }
    if board.cpu.name == "native" and not plan.backend.needs_driver:
        function = "crossdeploy.workflows.model.accuracy_runs:measure_bundle"
        return _measure(plan, "on its data", folder, function, **on_board, stand_in=_stand_in(plan))
    here = _measure(
        plan,
        "built for this machine",
        plan.job.folder
        / f"measure-{plan.precision}-{variant_name(reduced.held_out, reduced.graph.step.folder.name)}",
        "crossdeploy.workflows.model.accuracy_runs:measure_here",
        trial=_trial(plan),
        **_stand_in(plan),
    )
    if plan.precision == "fp32":
        return here  # the sample shows the board's own code, by stricter rules
    function = "crossdeploy.workflows.model.accuracy_runs:spot_check"
    return _measure(
        plan, f"built for {board.name}", folder, function, **on_board, measured_here=here.step / ""
    )


def _plan_simulated(plan: ModelPlan, simulation: Simulation) -> Built:
    if not plan.reduced.held_out:
        return _plan_simulated_samples(plan, simulation)
    folder = simulation.answers.step.folder
    return _measure(
        plan,
        f"in {simulation.name}",
        folder.with_name(f"{folder.name}-measured"),
        "crossdeploy.workflows.model.accuracy_runs:measure_simulated",
        trial=_trial(plan),
        answers=simulation.answers,
        description=plan.objects / "description.json",
        simulator=simulation.name,
    )


def _plan_simulated_samples(plan: ModelPlan, simulation: Simulation, sizes_only: bool = False) -> Built:
    folder = simulation.answers.step.folder
    return _measure(
        plan,
        f"in {simulation.name}",
        folder.with_name(f"{folder.name}-samples"),
        "crossdeploy.workflows.model.sample_check:check_simulated",
        criteria=_criteria(plan) | {"simulated": None},
        answers=simulation.answers,
        simulator=simulation.name,
        size_trials=plan.size_trials,
        sizes_only=sizes_only,
    )


def _measure(plan: ModelPlan, where: str, folder: Path, function: str, **arguments: object) -> Built:
    step = Step(
        verb="measure",
        subject=f"{plan.model.name} at {plan.precision}, {where}",
        folder=folder,
        function=function,
        arguments=arguments,
        in_child=True,
        after=(plan.checked,),
    )
    return step / "measured.json"


def _original(plan: ModelPlan) -> dict[str, Any]:
    return {
        "precision": plan.precision,
        "limits": plan.model.accuracy.limits,
        "facts": plan.facts,
        "original": plan.original.onnx,
        "side_files": plan.original.side_files,
        "signature": plan.model.signature,
    }


def _criteria(plan: ModelPlan) -> dict[str, Any]:
    """Return the fields of `Criteria`."""
    return _original(plan) | {
        "description": plan.objects / "description.json",
        "sample": plan.sample,
        "expected": plan.reference,
        "reference": plan.reference_name,
        # What a simulator answered tells a hard sample from a faulty board.
        "simulated": plan.simulation.answers / "sample" if plan.simulation else plan.reduced.simulated,
        "perplexity": plan_perplexity(plan) if plan.precision in WEIGHT_BITS else None,
    }


def _trial(plan: ModelPlan) -> dict[str, Any]:
    """Return the fields of `Trial`."""
    return _original(plan) | {
        "name": plan.model.name,
        "labels": plan.model.accuracy.labels,
        "held_out": plan.reduced.held_out,
        "inputs": plan.job.inputs,
    }


def _staged(plan: ModelPlan, board: Board, staged_bundle: Built, store: Store) -> dict[str, Any]:
    """Return the fields of `Staged`."""
    parts = ("bin/model_run", "libexec/model_run", "lib", f"models/{plan.model.name}.so")
    return {
        "name": plan.model.name,
        "board": dataclasses.replace(board, device=""),
        "needs_driver": plan.backend.needs_driver,
        "emulable": plan.backend.emulable,
        "facts": plan.facts,
        "description": plan.objects / "description.json",
        "parts": {part: staged_bundle / part for part in parts},
        "store": store,
    }


def _stand_in(plan: ModelPlan) -> dict[str, Any]:
    return {"graph": plan.reduced.graph, "converters": plan.model.converters, "passes": plan.model.passes}
