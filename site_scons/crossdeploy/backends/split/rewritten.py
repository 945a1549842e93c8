"""A graph that was prepared for a vendor, as it would have been prepared for the CPU."""

from __future__ import annotations

import copy
from collections.abc import Collection
from pathlib import Path

import onnx

from crossdeploy.model.onnx.open_sizes import OpenSizes
from crossdeploy.model.onnx.random_operators import is_random
from crossdeploy.model.onnx.simplify import simplify
from crossdeploy.model.onnx.size_tensors import SIZE_NODE
from crossdeploy.model.onnx.writing import write_model
from crossdeploy.model.precision.layers import layer_name

# Rewriting makes convolutions and matrix products of these.
_WEIGHTED = {"ConvTranspose", "GRU", "LSTM"}


def rewritten(model: onnx.ModelProto, custom: Collection[str] = ()) -> onnx.ModelProto:
    """Each new node belongs to the layer of the one that it stands for."""
    if not OpenSizes.of(model).given:
        _forget_sizes(model)
    layers = {node.name: layer_name(node) for node in model.graph.node}
    # Preparing a random operator gives it a new stream, and the reference draws from the first.
    streams = {node.name: [*copy.deepcopy(node).attribute] for node in model.graph.node if is_random(node)}
    result = simplify(model, None, custom)
    for node in result.graph.node:
        if is_random(node):
            del node.attribute[:]
            node.attribute.extend(streams[node.doc_string])
        node.doc_string = layers.get(node.doc_string, node.doc_string)
    return result


def _forget_sizes(model: onnx.ModelProto) -> None:
    """Sizes that the data decides are worked out afresh. The nodes that compute them become ordinary."""
    OpenSizes().write_to(model)
    for item in (*model.graph.value_info, *model.graph.output):
        for dim in item.type.tensor_type.shape.dim:
            if dim.HasField("dim_param"):
                dim.ClearField("dim_param")
    for node in model.graph.node:
        node.name = node.name.replace(SIZE_NODE, "size")
        for names in (node.input, node.output):
            names[:] = [name.replace(SIZE_NODE, "size") for name in names]
    for item in (*model.graph.value_info, *model.graph.initializer):
        item.name = item.name.replace(SIZE_NODE, "size")


def write_rewritten(out: Path, *, model: Path) -> None:
    """Let the search for sensitive layers see them all. Stored ranges know a file by its bytes."""
    graph = onnx.load(model)
    hides_layers = any(node.op_type in _WEIGHTED for node in graph.graph.node)
    write_model(rewritten(graph) if hides_layers else graph, out / "model.onnx")
