"""The steps that show a model to another package's back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from crossdeploy.core import plugins
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.model.onnx.builder import operator_name
from crossdeploy.model.onnx.census import graph_outputs
from crossdeploy.model.operators import Verdict
from crossdeploy.model.precision.layers import layer_name


def survey(out: Path, *, model: Path, operators: Sequence[str] | None) -> None:
    def verdict(node: onnx.NodeProto) -> Verdict:
        taken = operators is None or operator_name(node) in operators
        return Verdict(
            layer=layer_name(node),
            operator=operator_name(node),
            problem="" if taken else "it has no such operator",
        )

    write_json(out / "operators.json", [vars(verdict(node)) for node in onnx.load(model).graph.node])


def generate(
    out: Path,
    *,
    backend: str,
    version: Sequence[str],
    model: Path,
    inputs: Path,
    board: Mapping[str, Any],
    facts: Mapping[str, Any],
    place: Path,
) -> None:
    """`version` starts with the package's, and only goes into the step's signature."""
    outputs: list[dict[str, Any]] = [
        item | {"position": n} for n, item in enumerate(graph_outputs(onnx.load(model)))
    ]
    if open_ended := [item["name"] for item in outputs if -1 in item["shape"]]:
        cause = f"the shape of output '{open_ended[0]}' depends on the data, and {backend} needs it fixed"
        raise UserError(cause, "cut the graph earlier with 'outputs'", place)
    (out / "sources").mkdir()
    try:
        plugins.load(plugins.BACKENDS, backend).generate(model, out / "sources", board)
    except ValueError as error:
        raise UserError(
            str(error), f"see what {version[0]} supports in its manual, or use backend=cpu", place
        ) from None
    if not any(out.glob("sources/*.c")):
        fix = "make generate() write a .c file into the folder that it is given, or update that package"
        raise UserError("generate() wrote no C file", fix, version[0])
    described = {"inputs": read_json(inputs), "outputs": outputs, "engine": {"file": f"{facts['name']}.so"}}
    write_json(out / "description.json", {**facts, **described, "plugin": version[0]})
