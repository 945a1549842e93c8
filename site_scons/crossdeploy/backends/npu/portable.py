"""Brings the prepared graph down to the opset of a vendor's compiler, in the spelling that exporters use."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossdeploy.core.errors import UserError
from crossdeploy.model.onnx.census import fixed_tensors
from crossdeploy.model.onnx.opsets import opsets_of
from crossdeploy.model.onnx.reading import all_nodes, attributes_of
from crossdeploy.model.precision.layers import layer_name, rebuilt

# RKNN and TI's ONNX Runtime read nothing newer.
NEWEST_OPSET = 19
ANY_OPSET = 0  # for tools that read the prepared model as it is
# These decide nothing for the types that the older opsets have.
_IDLE_ATTRIBUTES = ("saturate", "round_mode", "stash_type")
_SAMPLING_MODES = {b"linear": b"bilinear", b"cubic": b"bicubic"}


def too_new(node: onnx.NodeProto, opset: int) -> str:
    """Say why a standard operator cannot be written in this opset, if it cannot."""
    if node.op_type in _SPELLINGS:
        return ""
    if not onnx.defs.has(node.op_type, opset):
        return f"it is newer than opset {opset}"
    old, new = onnx.defs.get_schema(node.op_type, opset), onnx.defs.get_schema(node.op_type)
    for item in node.attribute:
        if item.name not in (*old.attributes, *_IDLE_ATTRIBUTES) and item.name in new.attributes:
            default = new.attributes[item.name].default_value
            usual = helper.get_attribute_value(default) if default.type else [1] * len(item.ints)
            if helper.get_attribute_value(item) != usual:
                return f"its attribute '{item.name}' is newer than opset {opset}"
    return ""


def portable(model: onnx.ModelProto, newest: int = NEWEST_OPSET) -> onnx.ModelProto:
    """Return the model as older tools read it, with every shape written out.

    ONNX's own converter has no way down for many operators that changed only in their types.
    """
    if newest == ANY_OPSET:
        return model
    graph = _Respelling(model)
    opset = min(graph.opset, newest)
    for node in all_nodes(model.graph) if graph.opset > opset else ():
        if problem := too_new(node, opset):
            cause = f"{node.op_type} at '{layer_name(node)}': {problem}, which the vendor's tools need"
            raise UserError(cause, f"export the model again with opset {opset}")
        if node.op_type not in _SPELLINGS:
            known = onnx.defs.get_schema(node.op_type, opset).attributes
            for item in [item for item in node.attribute if item.name not in known]:
                node.attribute.remove(item)
    for node in model.graph.node:
        graph.add(node)
    result = rebuilt(model, graph.nodes, [*model.graph.initializer, *graph.constants])
    del result.opset_import[:], result.metadata_props[:]
    result.opset_import.append(helper.make_opsetid("", opset))
    result.ir_version = helper.find_min_ir_version_for(result.opset_import)
    return onnx.shape_inference.infer_shapes(result)


class _Respelling:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.opset, self.tensors = opsets_of(model)[""], fixed_tensors(model)
        self.read = {name for node in all_nodes(model.graph) for name in node.input if name}
        self.read |= {item.name for item in model.graph.output}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._node = onnx.NodeProto()

    def add(self, node: onnx.NodeProto) -> None:
        self._node = node
        if spell := _SPELLINGS.get(node.op_type):
            spell(self, node)
        else:
            self.nodes.append(node)

    def constant(self, array: np.ndarray) -> str:
        self.constants.append(
            numpy_helper.from_array(array, f"{self._node.name}/{len(self.constants)}/value")
        )
        return self.constants[-1].name

    def step(self, operator: str, *operands: Any, into: str = "", **attributes: Any) -> str:
        """Add a node. An operand is a name, a list of indices, or a number of the first input's type."""
        name, inputs = f"{self._node.name}/{operator}{len(self.nodes)}", []
        for operand in operands:
            if not isinstance(operand, str):
                dtype = np.int64 if isinstance(operand, list) else self.tensors[self._node.input[0]].dtype
                operand = self.constant(np.asarray(operand, dtype))
            inputs.append(operand)
        layer = layer_name(self._node)
        self.nodes.append(helper.make_node(operator, inputs, [into or name], name, layer, **attributes))
        return into or name


def _gelu(graph: _Respelling, node: onnx.NodeProto) -> None:
    step, x = graph.step, node.input[0]
    if attributes_of(node).get("approximate") == b"tanh":
        inner = step("Add", x, step("Mul", step("Pow", x, 3), 0.044715))
        curve = step("Tanh", step("Mul", inner, math.sqrt(2 / math.pi)))
    else:
        curve = step("Erf", step("Div", x, math.sqrt(2)))
    step("Mul", step("Mul", x, step("Add", curve, 1)), 0.5, into=node.output[0])


def _mish(graph: _Respelling, node: onnx.NodeProto) -> None:
    x = node.input[0]
    graph.step("Mul", x, graph.step("Tanh", graph.step("Softplus", x)), into=node.output[0])


def _group_normalization(graph: _Respelling, node: onnx.NodeProto) -> None:
    step, (x, gain, offset), settings = graph.step, node.input, attributes_of(node)
    shape, groups = list(graph.tensors[x].shape), settings["num_groups"]
    rows, epsilon = step("Reshape", x, [shape[0], groups, -1]), settings.get("epsilon", 1e-5)
    normal = step("InstanceNormalization", rows, np.ones(groups), np.zeros(groups), epsilon=epsilon)
    column = [-1] + [1] * (len(shape) - 2)
    factor, term = (
        step("Reshape", name, column)
        if (known := graph.tensors[name].value()) is None
        else known.reshape(column)
        for name in (gain, offset)
    )
    step("Add", step("Mul", step("Reshape", normal, shape), factor), term, into=node.output[0])


def _grid_sample(graph: _Respelling, node: onnx.NodeProto) -> None:
    for item in node.attribute:
        if item.name == "mode":
            item.s = _SAMPLING_MODES.get(item.s, item.s)
    graph.nodes.append(node)


def _layer_normalization(graph: _Respelling, node: onnx.NodeProto) -> None:
    """RKNN does not know its defaults."""
    given = attributes_of(node)
    defaults = {"axis": -1, "epsilon": 1e-5}
    node.attribute.extend(helper.make_attribute(*pair) for pair in defaults.items() if pair[0] not in given)
    graph.nodes.append(node)


def _resize(graph: _Respelling, node: onnx.NodeProto) -> None:
    """TIDL up to 10.1 reads scales, and not sizes."""
    x, result = graph.tensors.get(node.input[0]), graph.tensors.get(node.output[0])
    if x and result and len(node.input) == 4 and not np.remainder(result.shape, x.shape).any():
        node.input[2:] = [graph.constant(np.divide(result.shape, x.shape).astype(np.float32))]
    graph.nodes.append(node)


def _recurrence(graph: _Respelling, node: onnx.NodeProto) -> None:
    """RKNN wants every result named, and the sequence read. The last state is also in the sequence."""
    names = [*node.output, "", ""][: 3 if node.op_type == "LSTM" else 2]
    node.output[:] = [name or f"{node.name}/result{index}" for index, name in enumerate(names)]
    graph.nodes.append(node)
    sequence, last = node.output[:2]
    if graph.read & set(node.output) != {last}:
        return
    node.output[1] = f"{last}/unread"
    direction, steps = attributes_of(node).get("direction", b""), graph.tensors[node.input[0]].shape[0]
    times = {b"reverse": [0], b"bidirectional": [steps - 1, 0]}.get(direction, [steps - 1])
    ends = [graph.step("Slice", sequence, [t, way], [t + 1, way + 1], [0, 1]) for way, t in enumerate(times)]
    joined = graph.step("Concat", *ends, axis=1) if ends[1:] else ends[0]
    graph.step("Reshape", joined, list(graph.tensors[last].shape), into=last)


_SPELLINGS: dict[str, Callable[[_Respelling, onnx.NodeProto], None]] = {
    "GRU": _recurrence,
    "Gelu": _gelu,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_normalization,
    "LSTM": _recurrence,
    "LayerNormalization": _layer_normalization,
    "Mish": _mish,
    "Resize": _resize,
}
