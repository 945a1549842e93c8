"""Makes an ONNX graph round differently on every run, as another correct implementation of it would."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from crossdeploy.model.onnx.reading import all_nodes
from crossdeploy.model.onnx.runtime import open_session

# The most that a result moves, as a share of itself. These are some times what rounding does to a sum, so
# that a few runs tip over every near tie that real rounding could.
_SINGLE, _HALF = 1e-5, 2e-3
_HALF_SUM = 6e-3  # CPUs and GPUs that compute in fp16 also add up in it
_SUMS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
# These copy or pick values, so their results are as exact as their operands.
_EXACT = frozenset(
    """Abs Ceil CenterCropPad Clip Compress Concat DepthToSpace Dropout Expand Flatten Floor Gather
    GatherElements GatherND GlobalMaxPool Identity Max MaxPool MaxUnpool Min Neg OneHot Pad ReduceMax
    ReduceMin Relu Reshape ReverseSequence Round ScatterElements ScatterND SequenceAt Sign Slice SpaceToDepth
    Split Squeeze Tile TopK Transpose Trilu Unique Unsqueeze Where""".split()  # noqa: SIM905
)
# A whole number is as a rule exact: a count, a mask or a size. A mean of equal whole numbers need not be.
_MEANS = {"AveragePool", "GlobalAveragePool", "GridSample", "ReduceMean", "Resize", "Upsample"}
_TYPES = {
    "tensor(float)": TensorProto.FLOAT,
    "tensor(float16)": TensorProto.FLOAT16,
    "tensor(uint8)": TensorProto.UINT8,
    "tensor(int8)": TensorProto.INT8,
}
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def add_jitter(model: onnx.ModelProto) -> None:
    """Move every float input and every rounded result by a seeded random amount."""
    graph = model.graph
    types = _types_of_results(model) | {item.name: item.type.tensor_type.elem_type for item in graph.input}
    writer = _Writer(graph)
    varying = {item.name for item in graph.input}
    moved = {
        name: writer.moved(name, types[name], _amount(types[name], ""), f"{name}/moved")
        for name in sorted(varying)
        if types[name] in _FLOATS
    }
    for original in graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        readers = [node, *(inner for attribute in node.attribute for inner in all_nodes(attribute.g))]
        read = {name for reader in readers for name in reader.input}
        for reader in readers:
            reader.input[:] = [moved.get(name, name) for name in reader.input]
        # What is computed from constants and sizes alone may decide a shape.
        if node.op_type in ("Shape", "Size") or varying.isdisjoint(read):
            writer.nodes.append(node)
        else:
            varying.update(filter(None, node.output))
            writer.add(node, types)
    del graph.node[:]
    graph.node.extend(writer.nodes)


def _types_of_results(model: onnx.ModelProto) -> dict[str, int]:
    """ONNX's own inference stops at the first operator that only ONNX Runtime knows."""
    outputs = model.graph.output
    count, known = len(outputs), {"", *(item.name for item in outputs)}
    results = (name for node in model.graph.node for name in node.output if name not in known)
    outputs.extend(map(helper.make_empty_tensor_value_info, results))
    try:
        return {item.name: _TYPES.get(item.type, 0) for item in open_session(model).get_outputs()}
    finally:
        del outputs[count:]


def _amount(kind: int, operator: str) -> float:
    return _SINGLE if kind == TensorProto.FLOAT else _HALF_SUM if operator in _SUMS else _HALF


def _interpolates(node: onnx.NodeProto) -> bool:
    return any(item.name == "mode" and item.s != b"nearest" for item in node.attribute)


class _Writer:
    """Writes nodes that every opset from 7 has."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self.nodes: list[onnx.NodeProto] = []

    def add(self, node: onnx.NodeProto, types: Mapping[str, int]) -> None:
        resizes = node.op_type in ("Resize", "Upsample")
        widens = node.op_type in ("Cast", "CastLike") and types.get(node.output[0]) != TensorProto.FLOAT16
        if node.op_type in _EXACT or widens or (resizes and not _interpolates(node)):
            self.nodes.append(node)
        elif resizes and types.get(node.output[0]) in (TensorProto.UINT8, TensorProto.INT8):
            self._resize_integers(node, types[node.output[0]])
        else:
            rounded = [name for name in node.output if types.get(name) in _FLOATS]
            node.output[:] = [f"{name}/exact" if name in rounded else name for name in node.output]
            self.nodes.append(node)
            for name in rounded:
                amount = _amount(types[name], node.op_type)
                self.moved(f"{name}/exact", types[name], amount, name, whole_too=node.op_type in _MEANS)

    def moved(self, source: str, kind: int, amount: float, result: str, whole_too: bool = False) -> str:
        wide = self._op("Cast", source, to=TensorProto.FLOAT)
        # The logarithm of the factor, so that infinities stay what they are.
        change = self._random(wide, -amount, amount)
        if not whole_too:
            fractional = self._op(
                "Cast", self._op("Greater", wide, self._op("Floor", wide)), to=TensorProto.FLOAT
            )
            change = self._op("Mul", change, fractional)
        return self._op("Cast", self._op("Mul", wide, self._op("Exp", change)), to=kind, result=result)

    def _resize_integers(self, node: onnx.NodeProto, kind: int) -> None:
        """ONNX does not say how these are rounded, and implementations go up, down or to the nearest."""
        result, limits = node.output[0], np.iinfo(helper.tensor_dtype_to_np_dtype(kind))
        node.input[0], node.output[0] = (
            self._op("Cast", node.input[0], to=TensorProto.FLOAT),
            f"{result}/exact",
        )
        self.nodes.append(node)
        rounded = self._op("Floor", self._op("Add", node.output[0], self._random(node.output[0], -0.1, 1.1)))
        for operator, limit in (("Max", limits.min), ("Min", limits.max)):
            name = f"{result}/{operator}"
            self._graph.initializer.append(numpy_helper.from_array(np.array(limit, np.float32), name))
            rounded = self._op(operator, rounded, name)
        self._op("Cast", rounded, to=kind, result=result)

    def _random(self, like: str, low: float, high: float) -> str:
        return self._op(
            "RandomUniformLike", like, low=low, high=high, seed=float(len(self.nodes) * 7919 % 2**24)
        )

    def _op(self, operator: str, *inputs: str, result: str = "", **attributes: Any) -> str:
        result = result or f"jitter/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [result], **attributes))
        return result
