"""Counts what a model holds and computes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from crossdeploy.core.sizes import symbols_of
from crossdeploy.model.onnx import blocks
from crossdeploy.model.onnx.builder import operator_name
from crossdeploy.model.onnx.open_sizes import OpenSizes
from crossdeploy.model.onnx.reading import all_nodes
from crossdeploy.model.onnx.state import state_of
from crossdeploy.model.onnx.stored import array_of


def census_of_original(model: onnx.ModelProto) -> dict[str, Any]:
    nodes = list(all_nodes(model.graph))
    tensors = [*model.graph.initializer]
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        tensors += [attribute.t, *attribute.g.initializer]
    # Small integer constants are shapes and axes.
    weights = [t for t in tensors if t.data_type not in (0, onnx.TensorProto.INT64, onnx.TensorProto.BOOL)]
    operators = Counter(map(operator_name, nodes))
    return {"parameters": sum(math.prod(tensor.dims) for tensor in weights), "operators": operators}


def typical_shapes(model: onnx.ModelProto, table: OpenSizes | None = None) -> dict[str, list[int]]:
    graph, table = model.graph, table or OpenSizes.of(model)
    return {
        item.name: table.typical_shape(item.type) for item in (*graph.input, *graph.value_info, *graph.output)
    }


@dataclass(frozen=True)
class FixedTensor:
    shape: tuple[int, ...]
    dtype: np.dtype
    weight: onnx.TensorProto | None = None

    def value(self) -> np.ndarray | None:
        return None if self.weight is None else array_of(self.weight)


def fixed_shape(declared: onnx.TypeProto) -> list[int] | None:
    """Return None unless every size is known when the model is built."""
    tensor = declared.tensor_type
    fixed = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
    return [dim.dim_value for dim in tensor.shape.dim] if fixed else None


def fixed_tensors(model: onnx.ModelProto) -> dict[str, FixedTensor]:
    """Return the tensors whose types and shapes are known when the model is built."""
    graph, dtype_of, found = model.graph, onnx.helper.tensor_dtype_to_np_dtype, {}
    for item in (*graph.input, *graph.value_info, *graph.output):
        if (shape := fixed_shape(item.type)) is not None:
            found[item.name] = FixedTensor(tuple(shape), dtype_of(item.type.tensor_type.elem_type))
    return found | {t.name: FixedTensor(tuple(t.dims), dtype_of(t.data_type), t) for t in graph.initializer}


def multiply_adds(node: onnx.NodeProto, shapes: Mapping[str, list[int]]) -> int:
    def shape(name: str) -> list[int]:
        return shapes.get(name) or [0]

    if node.domain:
        is_product = node.op_type == blocks.PRODUCT
        return math.prod(shape(node.output[0])) * shape(node.input[0])[-1] if is_product else 0
    if node.op_type == "ConvTranspose":
        return math.prod(shape(node.input[0])) * math.prod(shape(node.input[1])[1:])
    if node.op_type in ("LSTM", "GRU"):
        return math.prod(shape(node.input[0])[:2]) * sum(math.prod(shape(name)) for name in node.input[1:3])
    if node.op_type not in ("Conv", "ConvInteger", "Gemm", "MatMul", "MatMulInteger"):
        return 0
    left, right, result = map(shape, (*node.input[:2], node.output[0]))
    transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
    return math.prod(result) * (
        math.prod(right[1:]) if "Conv" in node.op_type else left[0 if transposed else -1]
    )


def _rounds_activations(node: onnx.NodeProto) -> bool:
    levels = (item.i for item in node.attribute if item.name == "accuracy_level")
    return node.op_type == "QuantizeLinear" or blocks.EIGHT_BIT_ACTIVATIONS in levels


def census_of_prepared(model: onnx.ModelProto, table: OpenSizes | None = None) -> dict[str, Any]:
    graph = model.graph
    shapes = typical_shapes(model, table)
    shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    return {
        "multiply_adds": sum(multiply_adds(node, shapes) for node in graph.node),
        "quantised": any(map(_rounds_activations, graph.node)),
        "outputs": graph_outputs(model),
    }


def graph_outputs(model: onnx.ModelProto) -> list[dict[str, Any]]:
    """Describe the outputs as far as ONNX knows them: one of unknown shape counts as a list of rows."""
    outputs = []
    for item in model.graph.output[: len(model.graph.output) - len(state_of(model))]:
        tensor = item.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT)
        outputs.append(
            {"name": item.name, "shape": shape if tensor.HasField("shape") else [-1], "dtype": dtype.name}
            | data_axes(model, item)
        )
    return outputs


def data_axes(model: onnx.ModelProto, output: onnx.ValueInfoProto) -> dict[str, list[int]]:
    """Where inputs are open, say which of an output's axes do not simply follow from their sizes."""
    table = OpenSizes.of(model)
    if not table.given or (dims := table.dims(output.type)) is None:
        return {}
    follows = [size is not None and table.given >= {s.name for s in symbols_of(size)} for size in dims]
    return {"data_axes": [axis for axis, known in enumerate(follows) if not known]}
