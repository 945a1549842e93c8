"""What runs where, for people. Nothing heavy is imported here.

A split, in split.json and in a model's description, is for one choice of `sizes`. It has `inputs` and
`parts`. A part has its `backend`, its `share` of the multiply-adds, its `layers`, and the `causes` of its
being on the CPU.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy.input_shapes import sizes_text
from crossdeploy.model.operators import read_verdicts, refuse_unsupported

Split = Mapping[str, Any]
_CAUSES_SHOWN = 4


def is_divided(split: Split) -> bool:
    return any(part["backend"] == "cpu" for part in split["parts"])


def is_whole(folders: Sequence[Path]) -> bool:
    """Say whether the model has one size, and all of it runs on the accelerator."""
    return len(folders) == 1 and not is_divided(read_json(folders[0] / "split.json"))


def placement_lines(split: Split) -> list[str]:
    """Return a line for each part, and under it what keeps it on the CPU."""
    lines = []
    for part in split["parts"]:
        layers, causes = part["layers"], part["causes"]
        if len(layers) > 1:
            span = f"{len(layers)} layers, from '{layers[0]}' to '{layers[-1]}'"
        else:
            span = f"'{layers[0]}'" if layers else "outputs that no layer computes"
        lines.append(f"on {part['backend']}, {part['share']:.1f}% of the multiply-adds: {span}")
        lines += [f"  {c['operator']} at '{c['layer']}': {c['reason']}" for c in causes[:_CAUSES_SHOWN]]
        lines += [f"  and {len(causes) - _CAUSES_SHOWN} more"] if len(causes) > _CAUSES_SHOWN else []
    return lines


def placement_summary(description: Mapping[str, Any]) -> list[str]:
    """Return what to say of a compiled model: nothing, unless it is split at one of its sizes."""
    if not (split := next(filter(is_divided, description.get("splits", ())), None)):
        return []
    return ["\n    ".join([f"split: {description['name']}{at_sizes(split)}:", *placement_lines(split)])]


def refuse_too_little(split: Split, name: str, backend: str, min_accelerated: float, place: object) -> None:
    shares = [part["share"] for part in split["parts"] if part["backend"] != "cpu"]
    if not is_divided(split) or (shares and min_accelerated < 100 and sum(shares) >= min_accelerated):
        return
    fix = "replace those operators, cut them off with 'outputs', or use backend=cpu"
    if not shares:
        cause = f"none of {name} would run on {backend}{at_sizes(split)}"
    elif min_accelerated == 100:
        cause = f"some of {name} would run on the CPU{at_sizes(split)}, which 'min_accelerated: 100' forbids"
    else:
        cause = (
            f"only {sum(shares):.1f}% of {name}'s multiply-adds would run on {backend}{at_sizes(split)}, "
            f"and 'min_accelerated' is {min_accelerated:g}"
        )
    fix += "; or lower 'min_accelerated' in the model file" if shares else ""
    raise UserError("\n    ".join([f"{cause}:", *placement_lines(split)]), fix, place)


def check(
    out: Path, *, splits: Sequence[Path], name: str, backend: str, min_accelerated: float, place: str
) -> None:
    """The step after which a model is known to be convertible, and to be worth the accelerator."""
    for folder in splits:
        refuse_unsupported(
            read_verdicts(folder / "operators.json"), f"the {backend} back end", f"model {name}"
        )
        refuse_too_little(read_json(folder / "split.json"), name, backend, min_accelerated, place)


def at_sizes(split: Split) -> str:
    return f" at {sizes_text(split['sizes'])}" if split["sizes"] else ""
