"""TFLite's features that tf2onnx lacks: those that we remove first, and those that we can only name.

Runs in TensorFlow's environment.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_STATEFUL = {"ASSIGN_VARIABLE", "READ_VARIABLE", "VAR_HANDLE"}
_RARE_TYPES = {"bfloat16", "complex64", "complex128", "int2", "int4", "uint4", "variant"}


def read(file: Path) -> Any:
    try:
        return flatbuffer_utils.read_model(str(file))
    except Exception:
        cause = "this is not a TFLite model, or it is cut short or damaged"
        raise UserError(cause, "export or download it again", shown(file)) from None


def plain_copy(file: Path, folder: Path) -> Path:
    """Return a file whose weights are dense and inside the graph: the same one, if they are."""
    model = read(file)
    stored = schema.Model.GetRootAs(file.read_bytes())
    outside = any(stored.Buffers(index).Offset() > 1 for index in range(stored.BuffersLength()))
    sparse = [tensor for graph in model.subgraphs for tensor in graph.tensors if tensor.sparsity]
    if not sparse and not outside:
        return file
    for tensor in sparse:
        buffer = schema.BufferT()
        buffer.data = _dense(tensor, np.frombuffer(bytes(model.buffers[tensor.buffer].data), np.uint8))
        model.buffers.append(buffer)
        tensor.buffer, tensor.sparsity = len(model.buffers) - 1, None
    for graph in model.subgraphs:
        for operator in [item for item in graph.operators if _name(model, item) == "DENSIFY"]:
            graph.tensors[operator.outputs[0]].buffer = graph.tensors[operator.inputs[0]].buffer
            graph.operators.remove(operator)
    flatbuffer_utils.write_model(model, str(folder / "plain.tflite"))
    return folder / "plain.tflite"


def _dense(tensor: Any, data: np.ndarray) -> np.ndarray:
    """The values are the leaves of a tree with a level for each axis, and then for each axis of a block."""
    layout, rank = tensor.sparsity, len(tensor.shape)
    order = list(layout.traversalOrder)
    paths = np.zeros((1, 0), np.int64)
    for level in layout.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            children, steps = level.denseSize, np.tile(np.arange(level.denseSize), len(paths))
        else:
            children, steps = (
                np.diff(np.array(level.arraySegments.values, np.int64)),
                level.arrayIndices.values,
            )
        paths = np.column_stack([paths.repeat(children, 0), np.array(steps, np.int64)])
    places = [paths[:, order.index(axis)] for axis in range(rank)]
    for block, axis in enumerate([] if layout.blockMap is None else layout.blockMap):
        level = order.index(rank + block)
        places[axis] = places[axis] * layout.dimMetadata[level].denseSize + paths[:, level]
    width = np.dtype(_TYPES[tensor.type]).itemsize
    dense = np.zeros((math.prod(tensor.shape), width), np.uint8)
    dense[np.ravel_multi_index(places, tensor.shape)] = data[: len(paths) * width].reshape(-1, width)
    return dense.ravel()


def _name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return code.customCode.decode() if code.customCode else _OPERATORS.get(number, f"number {number}")


def refusal(file: Path) -> UserError:
    """Say why the export failed, from what the model holds."""
    from tf2onnx.handler import tf_op

    model = read(file)
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    operators = {_name(model, operator) for graph in model.subgraphs for operator in graph.operators or ()}
    convertible = {
        name.removeprefix("TFL_") for names in tf_op.get_opsets()["com.google.tensorflow"] for name in names
    }
    missing = sorted(name for name in operators - convertible - {"DENSIFY"} if not name.startswith("Flex"))
    fix = "build from the Keras model or SavedModel that it was converted from"
    if operators & _STATEFUL or any(tensor.isVariable for tensor in tensors):
        users = ", ".join(name for name in missing if name != "CALL_ONCE")
        cause = f"this model keeps variables from one run to the next ({users}), which cannot be exported"
        fix = f"convert it with its state as inputs and outputs, or {fix}"
    elif rare := sorted({_TYPES.get(tensor.type, "unknown") for tensor in tensors} & _RARE_TYPES):
        cause = f"this model has tensors of {' and '.join(rare)}, which cannot be exported"
    elif missing:
        cause = f"this model has operators that cannot be exported: {', '.join(missing)}"
    else:
        cause = f"this model cannot be exported to ONNX; its operators are {', '.join(sorted(operators))}"
    return UserError(cause, fix, shown(file))
