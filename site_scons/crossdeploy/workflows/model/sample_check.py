"""The steps that compare a compiled model with the reference on the bundle's sample.

Each leaves measured.json: a `summary`, `how` it was measured and what was `missed`; or why it is `unchecked`.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from crossdeploy.config.model import Function
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import write_json
from crossdeploy.model.accuracy.agreement import judge_outputs
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.accuracy.criteria import Criteria
from crossdeploy.workflows.model.board_code import BoardCode, Staged, reason, watched_after


def check_bundle(
    out: Path,
    *,
    criteria: Mapping[str, Any],
    staged: Mapping[str, Any],
    stand_in: Mapping[str, Any] | None,
    kernels: str,
) -> list[Path]:
    """Run the board's own code if this machine can, and else `stand_in`: the graph, compiled for it."""
    rules, bundle = Criteria(**criteria), Staged(**staged)
    if problem := rules.no_reference():
        write_no_reference(out, problem)
        return []
    inputs = sorted(rules.sample.glob("*.npy"), key=lambda file: int(file.stem))
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        try:
            code = BoardCode(bundle)
            code.write_outputs(inputs, Path(scratch))
        except Unavailable as error:
            if stand_in:
                _run_stand_in(Path(scratch), bundle.name, rules.sample, **stand_in)
                _judge(out, rules, Path(scratch), f"{kernels} built for this machine ({reason(error)})")
            else:
                _unchecked(out, f"the board's code cannot run here ({reason(error)}); {error.fix}")
            return watched_after(error, rules.signature.file)
        _judge(out, rules, Path(scratch), f"the board's own code on {code.where}")
        return []


def check_simulated(out: Path, *, criteria: Mapping[str, Any], answers: Path, simulator: str) -> None:
    rules = Criteria(**criteria)
    if problem := rules.no_reference():
        write_no_reference(out, problem)
    else:
        _judge(out, rules, answers, simulator)


def _run_stand_in(
    outputs: Path,
    name: str,
    sample: Path,
    *,
    graph: Path,
    converters: Mapping[str, Function],
    passes: Sequence[Function],
) -> None:
    from crossdeploy.backends.cpu.in_process import compile_here

    run, _ = compile_here(name, graph, converters, passes)
    save_arrays(outputs, run(load_arrays(sample)))


def _judge(out: Path, criteria: Criteria, outputs: Path, code: str) -> None:
    agreement = judge_outputs(criteria, outputs)
    sample = "the sample" if criteria.precision == "fp32" else "the bundle's sample alone"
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
