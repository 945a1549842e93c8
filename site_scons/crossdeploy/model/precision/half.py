"""fp16: layers with weights, and the cheap operators between them. Inputs, outputs and the rest stay fp32.

Whatever sums many values, divides or exponentiates (softmax, norms, means) is left out: fp16 overflows there.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from crossdeploy.model.onnx.open_sizes import OpenSizes
from crossdeploy.model.onnx.reading import read_prepared
from crossdeploy.model.onnx.stored import array_of
from crossdeploy.model.onnx.writing import write_model
from crossdeploy.model.precision.layers import layer_name, pinned_layers, rebuilt, weighted_layers

# For each operator that may follow its operands into fp16, how many of its first operands are data.
_FOLLOWERS = {
    **dict.fromkeys(("Add", "Clip", "Concat", "Max", "Min", "PRelu"), None),
    **dict.fromkeys(("Flatten", "LeakyRelu", "MaxPool", "Relu", "Reshape", "Slice", "Squeeze"), 1),
    **dict.fromkeys(("Transpose", "Unsqueeze"), 1),
}
_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST_NORMAL = float(np.finfo(np.float16).tiny)


def to_half(model: onnx.ModelProto, float_layers: Collection[str]) -> onnx.ModelProto:
    weighted = {node.name for nodes in weighted_layers(model).values() for node in nodes}
    weights = {}
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            values = array_of(tensor)
            if not 0 < (largest := np.abs(values).max(initial=0)) < _SMALLEST_NORMAL and largest <= _LARGEST:
                weights[tensor.name] = numpy_helper.from_array(values.astype(np.float16), _half(tensor.name))
    constants = {tensor.name for tensor in model.graph.initializer}
    nodes: list[onnx.NodeProto] = []
    halves = set(weights)
    only_half: set[str] = set()

    def narrow(name: str) -> str:
        if name not in halves:
            nodes.append(helper.make_node("Cast", [name], [_half(name)], _half(name), to=TensorProto.FLOAT16))
            halves.add(name)
        return _half(name)

    def widen(name: str) -> None:
        if name in only_half:
            nodes.append(
                helper.make_node("Cast", [_half(name)], [name], f"{name}/fp32", to=TensorProto.FLOAT)
            )
            only_half.remove(name)

    made_half: set[str] = set()
    for node in map(copy.deepcopy, model.graph.node):
        count = 1 if node.op_type == "Gather" else _FOLLOWERS.get(node.op_type)
        data = set(filter(None, node.input[:count]))
        follows = node.op_type in _FOLLOWERS and not node.domain and data - constants <= made_half
        allowed = layer_name(node) not in float_layers and data & constants <= weights.keys()
        if allowed and (node.name in weighted or (follows and data & made_half)):
            node.input[:] = [narrow(name) if name in data else name for name in node.input]
            for known in (halves, only_half, made_half):
                known.add(node.output[0])
            node.output[0] = _half(node.output[0])
        else:
            for name in node.input:
                widen(name)
        nodes.append(node)
    for output in model.graph.output:
        widen(output.name)
    result = rebuilt(model, nodes, (*model.graph.initializer, *weights.values()))
    # Symbolic sizes are known only from what the file declares.
    for item in (*model.graph.value_info, *model.graph.output) if OpenSizes.of(model).symbols else ():
        if item.name in made_half:
            declared = result.graph.value_info.add(name=_half(item.name), type=item.type)
            declared.type.tensor_type.elem_type = TensorProto.FLOAT16
    return result


def _half(name: str) -> str:
    return f"{name}/fp16"


def write_half(out: Path, *, model: Path, keep_float: Sequence[str]) -> None:
    graph = read_prepared(model)
    result = to_half(graph, pinned_layers(graph, keep_float))
    write_model(result, out / "model.onnx")
