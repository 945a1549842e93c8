"""A back end's verdict on each node, and the one error that lists all that it refuses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json


@dataclass(frozen=True, kw_only=True)
class Verdict:
    layer: str  # the node's name in the original model
    operator: str
    problem: str  # empty if the back end takes it
    slow: str = ""  # why its layer has no fast kernel, if it has none
    drawback: str = ""  # why the CPU would do it better, though an accelerator takes it


def read_verdicts(file: Path) -> list[Verdict]:
    return [Verdict(**entry) for entry in read_json(file)]


def refuse_unsupported(verdicts: Iterable[Verdict], who: str, place: object) -> None:
    groups: dict[tuple[str, str], dict[str, None]] = {}
    for verdict in verdicts:
        if verdict.problem:
            groups.setdefault((verdict.operator, verdict.problem), {})[f"'{verdict.layer}'"] = None
    if groups:
        lines = [
            f"    {operator} at {', '.join(layers)}: {problem}"
            for (operator, problem), layers in sorted(groups.items())
        ]
        fix = (
            "cut the graph before them with 'outputs', export it without them, or name 'converters' for them"
        )
        raise UserError(f"{who} cannot compile these operators:\n" + "\n".join(lines), fix, place)


def check(out: Path, *, verdicts: Path, name: str, backend: str) -> None:
    """The step after which a model is known to be convertible."""
    refuse_unsupported(read_verdicts(verdicts), f"the {backend} back end", f"model {name}")
