"""Follows sizes that depend on the data through a graph's shape arithmetic.

Read back from a tensor, such a size would be a new unknown, and TVM could not tell that two tensors agree.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax, tirx

# Operators that take a shape, and which operand it is.
_TAKES_SHAPE = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1}
_MAX_RANK = 16
_RULES: dict[str, Callable[..., Any]] = {
    "Add": lambda attributes, a, b: np.add(a, b),
    "Cast": lambda attributes, x: x if attributes["to"] == onnx.TensorProto.INT64 else None,
    "Concat": lambda attributes, *parts: np.concatenate(parts),
    "Gather": lambda attributes, x, indices: np.take(x, indices.astype(int)),
    "Mul": lambda attributes, a, b: np.multiply(a, b),
    "Reshape": lambda attributes, x, shape: x.reshape(shape.astype(int)),
    "Slice": lambda attributes, x, start, stop, axes=None, step=(1,): x[start[0] : stop[0] : step[0]],
    "Squeeze": lambda attributes, x, axes=None: x.squeeze(),
    "Sub": lambda attributes, a, b: np.subtract(a, b),
    "Unsqueeze": lambda attributes, x, axes: x[None],
}


class Sizes:
    def __init__(self) -> None:
        self._known: dict[str, np.ndarray] = {}  # integers and TVM expressions, by tensor name

    def follow(self, node: onnx.NodeProto, inputs: list[Any], attributes: Mapping[str, Any]) -> None:
        result = None
        if node.op_type == "Shape" and (sizes := getattr(inputs[0].ty.shape, "values", None)):
            result = np.empty(len(sizes), object)
            for axis, size in enumerate(sizes):
                result[axis] = int(size) if isinstance(size, tirx.IntImm) else size
            result = result[attributes.get("start", 0) : attributes.get("end")]
        elif node.op_type in _RULES and any(name in self._known for name in node.input):
            operands = [
                self._known.get(name, _short(value)) for name, value in zip(node.input, inputs, strict=True)
            ]
            indexes = node.op_type in ("Gather", "Reshape", "Slice") and self._known.keys() & node.input[1:]
            if not indexes and all(operand is not None and operand.ndim <= 1 for operand in operands):
                result = _RULES[node.op_type](attributes, *operands)
        if result is not None:
            if not isinstance(result, np.ndarray):
                result, scalar = np.empty((), object), result
                result[()] = scalar
            self._known[node.output[0]] = result

    def substitute(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        """Return the operands, with a shape that was followed in the form that TVM can reason about."""
        index = _TAKES_SHAPE.get(node.op_type)
        if index is None or (sizes := self._known.get(node.input[index])) is None:
            return inputs
        return [relax.ShapeExpr(sizes.tolist()) if at == index else value for at, value in enumerate(inputs)]


def _short(value: Any) -> np.ndarray | None:
    if isinstance(value, tvm.ir.GenericConst) and str(value.ty.dtype) == "int64":
        array = value.value.numpy()
        return array.astype(object) if array.size <= _MAX_RANK else None
    return None
