"""The step that makes a .rknn file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossdeploy.backends.npu.sdk import Sdk
from crossdeploy.backends.npu.work import Work, working

# The toolkit prints "Unkown op target" as an error for models that are sound. An operator with no lowering
# still runs in the simulator, but the board would want a custom implementation of it.
_ALARMS = r"^E (?!RKNN: .*Unkown op target)|No lowering found"
_MOST_FUSED = 4


def convert(out: Path, *, order: Mapping[str, Any], sdk: Sdk, options: Mapping[str, Any]) -> None:
    with working(order, sdk) as work:
        work.ask_worker(sdk, options["worker"], _ALARMS, config=options["config"], wide=_wide_tensors(work))
        work.finish(out, work.made("model.rknn"), "rknn")


def _wide_tensors(work: Work) -> list[list[str]]:
    """Return the tensors on both sides of each wide layer, each with what fusing may put in its place."""
    nodes = work.model.graph.node
    made = {name for node in nodes for name in node.output}
    following = {name: node.output[0] for node in nodes for name in node.input}
    choices = [[node.input[0]] for node in work.wide if node.input[0] in made]
    for node in work.wide:
        choices.append([node.output[0]])
        while choices[-1][-1] in following and len(choices[-1]) < _MOST_FUSED:
            choices[-1].append(following[choices[-1][-1]])
    return choices
