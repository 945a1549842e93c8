"""What `scons compare` prints: one model at every precision, side by side."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.request import Request
from crossdeploy.core import terminal
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import read_json
from crossdeploy.core.steps import Built, Step
from crossdeploy.device.connect import open_device
from crossdeploy.device.runner import Run, run_model
from crossdeploy.provision.store import Store
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.device.deploy import trial_copy
from crossdeploy.workflows.model.accuracy import compare_outputs, plan_measurement
from crossdeploy.workflows.model.perplexity import plan_perplexity

_REPEATS = 20


@dataclass(frozen=True)
class Candidate:
    """A bundle that is staged and measured, but never published: it may well fail its gate."""

    bundle: BundlePlan
    measured: Built | None  # None at fp32
    perplexity: Built | None

    @property
    def steps(self) -> list[Step]:
        results = (self.bundle.runnable, self.measured or self.bundle.models[0].reference, self.perplexity)
        return [result.step for result in results if result]


def plan_candidate(bundle: BundlePlan, store: Store) -> Candidate:
    (model,) = bundle.models
    reduced = model.precision != "fp32"
    measured = plan_measurement(model, bundle.board, bundle.runnable, store) if reduced else None
    return Candidate(bundle, measured, plan_perplexity(model) if reduced else None)


def comparison(
    candidates: Mapping[str, Candidate | UserError],
    failures: Mapping[Path, UserError],
    request: Request,
    store: Store,
) -> tuple[str, bool]:
    """Return the table, and whether every precision is in it."""
    rows = [("precision", "size", "latency", "gate", "agreement with the original")]
    notes: dict[str, None] = {}
    complete = True
    for precision, candidate in candidates.items():
        errors = (
            [candidate]
            if isinstance(candidate, UserError)
            else [failures.get(s.folder) for s in candidate.steps]
        )
        if error := next(filter(None, errors), None):
            rows.append((precision, "-", "-", "-", f"not built: {error.cause.splitlines()[0]}"))
            notes[f"fix: {error.fix}"] = None
            complete = False
        elif isinstance(candidate, Candidate):
            row, note = _row(candidate, request, store)
            rows.append((precision, *row))
            notes |= dict.fromkeys(note)
    return "\n".join([terminal.table([*rows]), *notes]), complete


def _row(candidate: Candidate, request: Request, store: Store) -> tuple[tuple[str, str, str, str], list[str]]:
    bundle, (plan,) = candidate.bundle, candidate.bundle.models
    size = (bundle.runnable.path / f"models/{plan.model.name}.so").stat().st_size
    if plan.compiled.shipped:
        size += sum(file.stat().st_size for file in plan.compiled.shipped.path.rglob("*"))
    latency, gate, agreement, notes = "-", "-", "not run", [plan.model.notice]
    try:
        device = open_device(request.device, bundle.board, store)
        notes.append(
            f"No latency, as {device.name} is an emulator: name the board with device="
            if device.emulated
            else f"Latency: the median of {_REPEATS} runs on {device.name}"
        )
        with tempfile.TemporaryDirectory(prefix="crossdeploy-") as outputs:
            timed = not device.emulated
            run = Run(
                model=plan.model.name,
                outputs=Path(outputs),
                repeat=_REPEATS if timed else 1,
                warmup=2 * timed,
            )
            if timed or not candidate.measured:
                report = run_model(device, trial_copy(bundle, device, bundle.runnable.path), run)
                latency = f"{report['median_ms']:.3g} ms" if timed else "-"
            if not candidate.measured:
                result = compare_outputs(plan, Path(outputs))
                gate, agreement = "passes" if result.passed else "FAILS", f"{result.summary} (on the sample)"
    except Unavailable as error:
        notes.append(f"No latency: {error.cause}")
    if candidate.measured:
        measured = read_json(candidate.measured.path)
        if "unchecked" in measured:
            notes.append(f"No agreement: {measured['unchecked']}")
        else:
            gate, agreement = "FAILS" if measured["missed"] else "passes", measured["summary"]
            notes.append(f"Agreement: {measured['how']}")
    if perplexity := candidate.perplexity and read_json(candidate.perplexity.path):
        gate, agreement = "FAILS" if perplexity["missed"] else gate, f"{perplexity['summary']}, {agreement}"
    return (terminal.size_text(size), latency, gate, agreement), list(filter(None, notes))
