"""The steps that compare a compiled model with the reference on the bundle's sample.

Each leaves measured.json: a `summary`, `how` it was measured and what was `missed`; or why it is `unchecked`.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crossdeploy.config.model import Function
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.model.accuracy.agreement import judge_outputs
from crossdeploy.model.accuracy.arrays import array_files, save_arrays
from crossdeploy.model.accuracy.criteria import Agreement, Criteria, worst_variant
from crossdeploy.model.accuracy.size_trials import Runner, SizeTrials, Trial
from crossdeploy.workflows.model.board_code import BoardCode, Staged, reason, watched_after


def check_bundle(
    out: Path,
    *,
    criteria: Mapping[str, Any],
    staged: Mapping[str, Any],
    stand_in: Mapping[str, Any] | None,
    kernels: str,
    size_trials: Mapping[str, Any] | None = None,
    sizes_only: bool = False,
) -> list[Path]:
    """Run the board's own code if this machine can, and else `stand_in`: the graph, compiled for it.

    With `sizes_only`, the sample is left out, because held-out data is the better judge of a precision.
    """
    rules, bundle = Criteria(**criteria), Staged(**staged)
    if problem := rules.no_reference():
        write_no_reference(out, problem)
        return []

    def measure(run: Runner, affordable: Callable[[Trial], bool]) -> Agreement:
        agreement = None if sizes_only else _on_sample(rules, run)
        if size_trials:
            agreement = SizeTrials(**size_trials).judge(rules, run, agreement, affordable)
        assert agreement
        return agreement

    inputs = "made-up inputs" if sizes_only else ""
    try:
        code = BoardCode(bundle)
        first = measure(code.write_outputs, code.affords)
        variants, which = code.for_each_variant(lambda each: measure(each.write_outputs, each.affords))
        where = f"the board's own code on {code.where}{which}"
        _write(out, rules, worst_variant(first, variants), where, inputs)
    except Unavailable as error:
        if stand_in:
            where = f"{kernels} built for this machine ({reason(error)})"
            _write(out, rules, measure(_stand_in(bundle.name, **stand_in), lambda _: True), where, inputs)
        else:
            _unchecked(out, f"the board's code cannot run here ({reason(error)}); {error.fix}")
        return watched_after(error, rules.signature.file)
    return []


def check_simulated(
    out: Path,
    *,
    criteria: Mapping[str, Any],
    answers: Path,
    simulator: str,
    size_trials: Mapping[str, Any] | None,
    sizes_only: bool,
) -> None:
    """Judge what a simulator answered while the model was compiled."""
    rules = Criteria(**criteria)
    if problem := rules.no_reference():
        write_no_reference(out, problem)
        return

    def recall(inputs: Sequence[Path], outputs: Path) -> None:
        shutil.copytree(answers / "sizes" / inputs[0].parent.name, outputs, dirs_exist_ok=True)

    agreement = None if sizes_only else judge_outputs(rules, answers / "sample")
    if size_trials:
        agreement = SizeTrials(**size_trials).judge(rules, recall, agreement, lambda _: True)
    assert agreement
    if sizes_only and not agreement.passed:
        # Made-up inputs may lie outside the ranges that the vendor calibrated.
        _unchecked(out, f"on made-up inputs {agreement.summary}; give 'accuracy.data' samples of that size")
    else:
        _write(out, rules, agreement, simulator, "made-up inputs" if sizes_only else "")


def _stand_in(
    name: str, *, graph: Path, converters: Mapping[str, Function], passes: Sequence[Function]
) -> Runner:
    from crossdeploy.backends.cpu.in_process import compile_here

    run, _ = compile_here(name, graph, converters, passes)
    return lambda inputs, outputs: save_arrays(outputs, run([np.load(file) for file in inputs]))


def _on_sample(criteria: Criteria, run: Runner) -> Agreement:
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        run(array_files(criteria.sample), Path(scratch))
        return judge_outputs(criteria, Path(scratch))


def _write(out: Path, criteria: Criteria, agreement: Agreement, code: str, inputs: str = "") -> None:
    sample = inputs or ("the sample" if criteria.precision == "fp32" else "the bundle's sample alone")
    if not inputs and (steps := read_json(criteria.facts).get("sample_steps", 1)) > 1:
        sample += f", in {steps} steps"
    measured = {
        "summary": agreement.summary,
        "how": f"against {criteria.reference} on {sample}, with {code}",
        "missed": [] if agreement.passed else [agreement.summary],
    }
    write_json(out / "measured.json", measured)


def write_no_reference(out: Path, problem: UserError) -> None:
    _unchecked(out, " ".join(f"{problem.cause}; {problem.fix}".split()))


def _unchecked(out: Path, why: str) -> None:
    write_json(out / "measured.json", {"unchecked": why, "missed": []})
