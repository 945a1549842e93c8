"""Asks Qualcomm's compiler which nodes it takes. That depends on the chip, the precision and the shapes."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from crossdeploy.backends.npu.qnn.quantize import float_tensors, quantized
from crossdeploy.backends.npu.sdk import Sdk, TimeLimit
from crossdeploy.backends.npu.survey import Survey
from crossdeploy.backends.npu.tool import Tool
from crossdeploy.core.files import read_json, write_json
from crossdeploy.model.onnx.writing import write_model

_MOST_SETTINGS = 8  # elements in a constant that is a setting, and no weight


def survey(
    out: Path,
    *,
    subject: Mapping[str, Any],
    sdk: Sdk | None,
    options: Mapping[str, Any],
    quantises: bool,
    log: Path,
    limit: TimeLimit,
) -> None:
    found = Survey(subject)
    log.write_bytes(b"")

    def compiles(groups: Sequence[Sequence[onnx.NodeProto]]) -> list[bool]:
        assert sdk
        with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
            folder, probes = Path(scratch), [f"{number}.onnx" for number in range(len(groups))]
            for name, nodes in zip(probes, groups, strict=True):
                model = _alone(found, nodes)
                if quantises:
                    model = quantized(
                        model, dict.fromkeys(float_tensors(model), (-1, 1)), options["per_channel"]
                    )
                write_model(model, folder / name)
            write_json(folder / "request.json", {"provider": options["provider"], "probes": probes})
            tool = Tool(name=sdk.name, backend="qnn", folder=folder, log=log, seconds=limit.seconds)
            tool.run([*sdk.argv, options["worker"]], sdk.env, alarms="(?!)")
            return read_json(folder / "compiled.json")

    taken = [node for node, problem in zip(found.nodes, found.problems, strict=True) if not problem]
    if sdk and taken and not compiles([taken])[0]:
        kinds = {_kind(found, node): [node] for node in taken}
        passed = dict(zip(kinds, compiles(list(kinds.values())), strict=True))
        chip = f"a Hexagon v{options['provider']['htp_arch']}"
        refusal = f"Qualcomm's compiler does not take it for {chip} at {'int8' if quantises else 'fp16'}"
        found.ask(lambda each: "" if passed[_kind(found, each.node)] else refusal)
    found.write(out)


def _kind(found: Survey, node: onnx.NodeProto) -> str:
    """Nodes of one kind differ only in their names and weights."""
    facts: list[object] = [node.op_type, *node.attribute]
    for tensor in map(found.tensors.get, (*node.input, *node.output)):
        is_setting = tensor and math.prod(tensor.shape) <= _MOST_SETTINGS
        facts.append(
            tensor and (tensor.shape, tensor.dtype, not tensor.weight, is_setting and tensor.value())
        )
    return repr(facts)


def _alone(found: Survey, nodes: Sequence[onnx.NodeProto]) -> onnx.ModelProto:
    """Return a model of just these nodes."""
    read = dict.fromkeys(name for node in nodes for name in node.input if name)
    made = dict.fromkeys(name for node in nodes for name in node.output if name)
    weights = {name: weight for name in read if (weight := found.tensors[name].weight)}

    def described(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
        tensors = ((name, found.tensors[name]) for name in names)
        return [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(t.dtype), t.shape)
            for n, t in tensors
        ]

    graph = helper.make_graph(
        nodes,
        "probe",
        described([name for name in read if name not in made and name not in weights]),
        described([name for name in made if name not in read]),
        list(weights.values()),
        value_info=described([name for name in made if name in read]),
    )
    standard = [item for item in found.model.opset_import if not item.domain]
    return helper.make_model(graph, opset_imports=standard, ir_version=found.model.ir_version)
