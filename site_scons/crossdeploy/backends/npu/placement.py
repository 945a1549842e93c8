"""Which nodes a vendor's compiler gave to the accelerator, and which it left to the CPU."""

from __future__ import annotations

from pathlib import Path

from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json

_LINES_SHOWN = 12


def placement_name(model: str) -> str:
    """The file is a list of {layer, operator, accelerated, reason}."""
    return f"{model}.placement.json"


def check_placement(out: Path, *, shipped: Path, name: str, min_share: float, place: str) -> None:
    """The step that reports the nodes which fell back, and fails if they are too many."""
    if not (file := shipped / placement_name(name)).exists():
        return
    nodes = read_json(file)
    left = [node for node in nodes if not node["accelerated"]]
    share = 100 * (len(nodes) - len(left)) / len(nodes)
    lines = [f"{len(nodes) - len(left)} of {name}'s {len(nodes)} nodes ({share:.0f}%) run on the accelerator"]
    lines += [f"    on Arm: {n['operator']} at '{n['layer']}': {n['reason']}" for n in left[:_LINES_SHOWN]]
    if len(left) > _LINES_SHOWN:
        lines.append(f"    and {len(left) - _LINES_SHOWN} more, which models/{file.name} lists")
    if share < min_share:
        fix = (
            f"replace those operators, cut them off with 'outputs', or lower 'tidl.min_share' ({min_share:g})"
        )
        raise UserError("only " + "\n".join(lines), fix, place)
    terminal.announce("place", "\n".join(lines))
