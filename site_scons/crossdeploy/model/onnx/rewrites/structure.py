"""Nodes that vanish once shapes are fixed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.values import Unsupported, concatenate


def dense(sparse: onnx.SparseTensorProto) -> np.ndarray:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
    return array


def _constant(call: Call) -> Any:
    ((kind, value),) = call.attributes().items()
    if kind == "value":
        array = numpy_helper.to_array(value)
    elif kind == "sparse_value":
        array = dense(value)
    else:
        array = np.array(value, np.float32 if "float" in kind else np.int64 if "int" in kind else object)
    return call.graph.constant(array, call.node.output[0])


def _shape(call: Call) -> Any:
    dims = call.operands[0].dims
    if dims is None or None in (part := dims[call.get("start", 0) : call.get("end")]):
        return NotImplemented
    return call.graph.constant(np.array(part, np.int64))


def _size(call: Call) -> Any:
    x = call.operands[0]
    return call.graph.constant(np.int64(math.prod(x.shape))) if x.is_static else NotImplemented


def _cast(call: Call) -> Any:
    x = call.operands[0]
    same = x.dtype is not None and x.dtype == call.dtype("to")
    return x if same else NotImplemented


def _range(call: Call) -> Any:
    """The standard wants scalars, but exporters write lists of one."""
    if not any(operand.dims for operand in call.operands):
        return NotImplemented
    return call.graph.op("Range", *(operand.reshape() for operand in call.operands), **call.attributes())


def _concat(call: Call) -> Any:
    axis = call.get("axis")
    filled = [x for x in call.operands if not (x.dims and x.dims[axis] == 0)]
    return (
        concatenate(filled, axis)
        if filled and (len(filled) < len(call.operands) or not filled[1:])
        else NotImplemented
    )


def _eye_like(call: Call) -> Any:
    (x,) = call.operands
    return call.graph.constant(
        np.eye(x.shape[0], x.shape[1], call.get("k", 0), call.dtype("dtype") or x.dtype)
    )


def _dropout(call: Call) -> Any:
    x, ratio, training = call.inputs(3)
    if training and training.array.any() and (ratio is None or ratio.array.any()):
        raise Unsupported("it is in training mode, and so is random; export the model for inference")
    return (x, call.graph.constant(np.ones(x.shape, bool))) if call.wants(1) else x


REWRITES: dict[str, Rewrite] = {
    "Cast": _cast,
    "CastLike": lambda call: call.operands[0].cast(call.operands[1].dtype),
    "Concat": _concat,
    "Constant": _constant,
    "Dropout": _dropout,
    "EyeLike": _eye_like,
    "Identity": lambda call: call.operands[0],
    "Range": _range,
    "Shape": _shape,
    "Size": _size,
}
