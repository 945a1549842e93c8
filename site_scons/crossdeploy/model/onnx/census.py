"""Counts what a model holds and computes."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import onnx

from crossdeploy.core.sizes import symbols_of
from crossdeploy.model.onnx.builder import operator_name
from crossdeploy.model.onnx.open_sizes import OpenSizes
from crossdeploy.model.onnx.reading import all_nodes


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


def census_of_prepared(model: onnx.ModelProto, table: OpenSizes | None = None) -> dict[str, Any]:
    graph = model.graph
    shapes = typical_shapes(model, table)
    shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    total = 0
    for node in graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul", "MatMulInteger") and not node.domain:
            left, right, result = (shapes.get(name) or [0] for name in (*node.input[:2], node.output[0]))
            transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
            depth = math.prod(right[1:]) if node.op_type == "Conv" else left[0 if transposed else -1]
            total += math.prod(result) * depth
    return {
        "multiply_adds": total,
        "quantised": any(node.op_type == "QuantizeLinear" for node in graph.node),
        "outputs": graph_outputs(model),
    }


def graph_outputs(model: onnx.ModelProto) -> list[dict[str, Any]]:
    """Describe the outputs as far as ONNX knows them: one of unknown shape counts as a list of rows."""
    outputs = []
    for item in model.graph.output:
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
