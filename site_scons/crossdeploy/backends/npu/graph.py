"""What vendors' compilers can be given: checks the prepared graph, and brings it down to their opset."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from crossdeploy.core.errors import UserError, raise_all
from crossdeploy.core.files import write_json
from crossdeploy.core.locations import shown
from crossdeploy.model.onnx.builder import operator_name
from crossdeploy.model.onnx.census import graph_outputs
from crossdeploy.model.onnx.runtime import reason
from crossdeploy.model.onnx.simplify import opsets_of
from crossdeploy.model.operators import Verdict
from crossdeploy.model.precision.layers import layer_name

# RKNN and TI's ONNX Runtime read nothing newer.
NEWEST_OPSET = 19
_NEWEST_IR = 9


def survey(
    out: Path,
    *,
    model: Path,
    backend: str,
    input_types: Sequence[str],
    output_types: Sequence[str],
    place: Path,
) -> None:
    """Only the vendor's compiler knows all that it takes. This refuses what is sure to fail there."""
    graph = onnx.load(model)
    verdicts = [
        Verdict(layer=layer_name(node), operator=operator_name(node), problem=_problem(node))
        for node in graph.graph.node
    ]
    # After an unknown operator, no shape is known.
    if not any(verdict.problem for verdict in verdicts):
        causes = _misfits(graph, backend, input_types, output_types)
        raise_all([UserError(cause, fix, shown(place)) for cause, fix in causes])
    write_json(out / "operators.json", list(map(vars, verdicts)))


def _misfits(
    model: onnx.ModelProto, backend: str, input_types: Sequence[str], output_types: Sequence[str]
) -> Iterator[tuple[str, str]]:
    if any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        yield f"the model is quantised already, and {backend} does that itself", "give the float model"
    for item in model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(item.type.tensor_type.elem_type).name
        if input_types and dtype not in input_types:
            cause = f"input '{item.name}' is {dtype}, which {backend} does not take"
            yield cause, f"export the model with one of: {', '.join(input_types)}"
    fix = "cut the graph earlier with 'outputs', and do the rest in your program"
    for output in graph_outputs(model):
        if -1 in output["shape"]:
            yield f"the shape of output '{output['name']}' depends on the data, and an NPU's cannot", fix
        elif output_types and output["dtype"] not in output_types:
            yield f"output '{output['name']}' is {output['dtype']}, which {backend} does not give", fix


def _problem(node: onnx.NodeProto) -> str:
    if node.domain not in ("", "ai.onnx"):
        return "it is no standard operator, and 'converters' serve TVM alone"
    if node.op_type != "Gelu" and not onnx.defs.has(node.op_type, NEWEST_OPSET):
        return f"it is newer than opset {NEWEST_OPSET}; export the model with that opset"
    return ""


def portable(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model as older tools read it, with every shape written out."""
    if (opset := opsets_of(model)[""]) > NEWEST_OPSET:
        _spell_out_gelu(model.graph)
        layers = {node.name: node.doc_string for node in model.graph.node}
        try:
            model = onnx.version_converter.convert_version(model, NEWEST_OPSET)
        except Exception as error:
            cause = (
                f"the model has opset {opset}, and cannot be brought down to {NEWEST_OPSET}: {reason(error)}"
            )
            raise UserError(cause, f"export it again with opset {NEWEST_OPSET}") from None
        for node in model.graph.node:
            node.doc_string = layers.get(node.name, "")
    model.ir_version = min(model.ir_version, _NEWEST_IR)
    del model.metadata_props[:]
    return onnx.shape_inference.infer_shapes(model)


def _spell_out_gelu(graph: onnx.GraphProto) -> None:
    """Gelu came with opset 20. Before that, exporters wrote it in steps, which vendors' tools recognise."""
    types = {
        item.name: item.type.tensor_type.elem_type
        for item in (*graph.input, *graph.value_info, *graph.output)
    }
    for index in reversed(range(len(graph.node))):
        if (node := graph.node[index]).op_type == "Gelu":
            steps = _gelu_steps(node, graph, onnx.helper.tensor_dtype_to_np_dtype(types[node.input[0]]))
            del graph.node[index]
            for step in reversed(steps):
                graph.node.insert(index, step)


def _gelu_steps(node: onnx.NodeProto, graph: onnx.GraphProto, dtype: np.dtype) -> list[onnx.NodeProto]:
    steps: list[onnx.NodeProto] = []

    def step(operator: str, *inputs: str, constant: float | None = None) -> str:
        name = f"{node.output[0]}/gelu{len(steps)}"
        if constant is not None:
            inputs += (f"{name}/constant",)
            graph.initializer.append(onnx.numpy_helper.from_array(np.array(constant, dtype), inputs[-1]))
        steps.append(onnx.helper.make_node(operator, inputs, [name], name, layer_name(node)))
        return name

    x = node.input[0]
    if any(attribute.s == b"tanh" for attribute in node.attribute):
        inner = step("Add", x, step("Mul", step("Pow", x, constant=3), constant=0.044715))
        curve = step("Tanh", step("Mul", inner, constant=math.sqrt(2 / math.pi)))
    else:
        curve = step("Erf", step("Div", x, constant=math.sqrt(2)))
    step("Mul", step("Mul", x, step("Add", curve, constant=1)), constant=0.5)
    steps[-1].output[0] = node.output[0]
    return steps
