"""The step that says which nodes a GPU cannot take, or takes badly."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from crossdeploy.compiler.frontend import loading
from crossdeploy.config.model import Function
from crossdeploy.core.files import write_json
from crossdeploy.model.onnx.dataflow import Dataflow
from crossdeploy.model.onnx.random_operators import is_random
from crossdeploy.model.onnx.reading import read_prepared
from crossdeploy.model.operators import read_verdicts

_SERIAL = ("CumSum", "NonZero", "Scatter", "ScatterElements", "ScatterND", "TopK")
_FEW = 2048  # elements, which one work-item gets through in less time than a wait for the GPU takes


def survey(
    out: Path, *, model: Path, converters: Mapping[str, Function], passes: Sequence[Function]
) -> list[Path]:
    watched = loading.survey(out, model=model, converters=converters, passes=passes)
    flow = Dataflow(read_prepared(model))
    verdicts = [
        verdict
        if verdict.problem or verdict.operator in converters
        else dataclasses.replace(verdict, problem=_problem(flow, at), drawback=_drawback(flow, at))
        for at, verdict in enumerate(read_verdicts(out / "operators.json"))
    ]
    write_json(out / "operators.json", list(map(vars, verdicts)))
    return watched


def _problem(flow: Dataflow, at: int) -> str:
    node = flow.nodes[at]
    if "float64" in map(flow.dtype, (*node.input, *node.output)):
        return "it works on float64, which phones' GPUs lack"
    if is_random(node):
        return "it draws random numbers, which only the CPU does"
    return "only the CPU runs a loop whose length is decided at run time" if node.op_type == "Loop" else ""


def _drawback(flow: Dataflow, at: int) -> str:
    node = flow.nodes[at]
    walked = node.input[-1] if node.op_type.startswith("Scatter") else next(iter(node.input), "")
    if node.op_type == "NonMaxSuppression" or (
        node.op_type in _SERIAL and math.prod(flow.shape(walked) or ()) > _FEW
    ):
        return "a GPU would run it in one work-item"
    return ""
