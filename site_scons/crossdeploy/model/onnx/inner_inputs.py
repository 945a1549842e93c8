"""Cuts a graph at its start: tensors that it computed become its inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import onnx


def start_at(model: onnx.ModelProto, names: Sequence[str]) -> None:
    """Add these inputs. The nodes that made them stay, for whatever else they make."""
    graph, types = model.graph, _types(model)
    own = {dim.dim_param for item in graph.input for dim in item.type.tensor_type.shape.dim}
    for name in names:
        # Nothing is known of what a custom operator makes, which may be the reason for the cut.
        kind = types.get(name) or onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
        for dim in kind.tensor_type.shape.dim:
            if dim.dim_param not in own and dim.dim_param.startswith("unk__"):
                dim.ClearField("dim_param")
        graph.input.append(onnx.helper.make_value_info(name, kind))
    for node in graph.node:
        node.output[:] = [f"{name}/unused" if name in names else name for name in node.output]
    for index in reversed(range(len(graph.value_info))):
        if graph.value_info[index].name in names:
            del graph.value_info[index]


def _types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    known = (*model.graph.value_info, *model.graph.output)
    return {item.name: item.type for item in known if item.type.WhichOneof("value")}
