"""The step that passes or fails a model on what was measured, and says what to try."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from crossdeploy.backends.split.placement import placement_summary
from crossdeploy.core import terminal
from crossdeploy.core.child import call_in_child
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.model.accuracy.criteria import WEIGHT_BITS

_RANKING_SECONDS = 30


def judge(
    out: Path,
    *,
    measured: Sequence[Path],
    description: Path,
    ranking: Mapping[str, Any] | None,
    has_fp32: bool,
    place: str,
) -> None:
    described, lines = read_json(description), []
    name, precision = described["name"], described["precision"]
    subject = name if precision == "fp32" else f"{name} at {precision}"
    for found in filter(None, map(read_json, measured)):
        if found["missed"]:
            found["how"] = "\n    ".join([found["how"], *placement_summary(described)])
        if found["missed"] and precision == "fp32":
            cause = f"{name} fails the check {found['how']}:\n    {'; '.join(found['missed'])}"
            fix = advice(described["backend"], precision) + "\ncheck=0 builds it unchecked"
            raise UserError(cause, fix, place)
        if found["missed"]:
            raise _gate_failure(subject, precision, found, ranking, has_fp32, place)
        if "unchecked" in found:
            lines.append(f"unchecked: {subject}: {found['unchecked']}")
        else:
            lines.append(f"checked: {subject}: {found['summary']}; {found['how']}")
    write_json(out / "summary.json", list(dict.fromkeys(lines)))


def advice(backend: str, precision: str) -> str:
    """Return what to do about a wrong answer."""
    others = ["backend=cpu"] * (backend != "cpu") + ["precision=fp32"] * (precision != "fp32")
    lines = [
        f"try {' with '.join(others)}; if that fails too, please report it"
        if others
        else "cut the graph with 'outputs' to find the first layer that is wrong, and please report it",
        "if this error is acceptable, set 'min_cosine' or 'min_match' under 'accuracy' in the model file",
    ]
    return "\n".join(lines)


def _gate_failure(
    subject: str,
    precision: str,
    found: Mapping[str, Any],
    ranking: Mapping[str, Any] | None,
    has_fp32: bool,
    place: str,
) -> UserError:
    missed = "; ".join(found["missed"])
    details = found["how"] if missed == found["summary"] else f"{found['summary']}; {found['how']}"
    lines, worst = [f"{subject} fails the accuracy gate: {missed}", details], []
    if ranking:
        terminal.announce("failed", f"{subject}: {missed}")
        terminal.announce("rank", f"its layers, for up to {2 * _RANKING_SECONDS} s")
        function = "crossdeploy.model.precision.ranking:worst_layers_in_child"
        with contextlib.suppress(UserError):  # the verdict stands without it
            worst = call_in_child(function, seconds=_RANKING_SECONDS, **ranking)
    if worst:
        suspects = ", ".join(f"{_layers_text(layers)} ({loss:.2g})" for layers, loss in worst)
        lines.append(f"worst layers (1 - cosine): {suspects}")
    tries = ["precision=mixed, which finds the layers to keep in float"] if precision == "int8" else []
    tries += [f'keep_float: ["{layers[0]}"]' for layers, _ in worst[:1] if len(layers) == 1]
    if precision in WEIGHT_BITS:
        tries += ["precision=int8-weights" if WEIGHT_BITS[precision] < 8 else "precision=fp16"]
    elif precision != "fp16":
        tries += ["more calibration samples, or another 'calibration.method'", "precision=fp16"]
    elif not has_fp32:
        tries += ["backend=cpu, which has fp32"]
    tries += ["lower limits under 'accuracy', if this loss is acceptable"]
    return UserError("\n    ".join(lines), "\n".join(["try one of these:", *tries]), place)


def _layers_text(layers: Sequence[str]) -> str:
    return f"'{layers[0]}'" if len(layers) == 1 else f"the {len(layers)} from '{layers[0]}' to '{layers[-1]}'"
