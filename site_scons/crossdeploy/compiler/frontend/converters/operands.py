"""What converters ask of their operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from crossdeploy.model.onnx.values import Unsupported

Attributes = Mapping[str, Any]
# Returns one result or several. Ours may return NotImplemented, to leave the node to TVM's converter.
Converter = Callable[[relax.BlockBuilder, list[Any], Attributes], Any]


def dtype_of(x: Any) -> str:
    return str(x.ty.dtype)


def is_float(x: Any) -> bool:
    return "float" in dtype_of(x)


def shape_of(x: Any) -> list[Any]:
    """Return integers, and TVM's expressions for the sizes that depend on the data."""
    return [int(size) if isinstance(size, tirx.IntImm) else size for size in x.ty.shape.values]


def is_static(x: Any) -> bool:
    return all(isinstance(size, int) for size in shape_of(x))


def is_constant(x: Any) -> bool:
    return isinstance(x, tvm.ir.GenericConst)


def packed_function(value: relax.Expr) -> str:
    """Return the name of the external function that an expression calls, or nothing."""
    packed = isinstance(value, relax.Call) and value.op.same_as(tvm.ir.Op.get("relax.call_pure_packed"))
    return value.args[0].global_symbol if packed and isinstance(value.args[0], relax.ExternFunc) else ""


def suits_our_kernels(x: Any) -> bool:
    """Work on any other tensor is left to TVM's loops."""
    return dtype_of(x) in ("float32", "float16")


def number(value: float, like: Any) -> Any:
    # Given a NumPy array, `relax.const` would narrow 64 bits to 32.
    return relax.const(tvm.runtime.tensor(np.array(value).astype(dtype_of(like))))


def known(inputs: list[Any], position: int, meaning: str) -> list[Any] | None:
    """Return the numbers of an operand that must be constant, or None if it is left out."""
    if position >= len(inputs) or inputs[position] is None:
        return None
    if not is_constant(inputs[position]):
        raise Unsupported(f"its {meaning} must be known when the model is built, and depends on the data")
    return inputs[position].value.numpy().ravel().tolist()
