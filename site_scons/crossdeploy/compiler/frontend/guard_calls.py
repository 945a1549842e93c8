"""Calls that stand for guards against data that ONNX calls an error. Each target makes kernels of them."""

from collections.abc import Sequence
from typing import Any

from tvm import relax

from crossdeploy.compiler.frontend.converters.operands import packed_function

INDEX, PLAIN_INDEX, DIVISOR, EQUAL, AT_MOST, AFFORDABLE, FULL = (
    f"crossdeploy.guard.{name}"
    for name in ("index", "plain_index", "divisor", "equal", "at_most", "affordable", "full")
)


def index_guard(indices: Any, sizes: Sequence[Any], wraps: bool) -> relax.Expr:
    """With `wraps`, a negative index counts from the end."""
    result = relax.TensorType(indices.ty.shape, "int64")
    name = INDEX if wraps else PLAIN_INDEX
    return relax.op.call_pure_packed(name, indices, relax.ShapeExpr(sizes), ty_args=result)


def divisor_guard(divisor: Any) -> relax.Expr:
    return relax.op.call_pure_packed(DIVISOR, divisor, ty_args=divisor.ty)


def guard_sizes(builder: relax.BlockBuilder, name: str, left: Any, right: Any) -> None:
    """Emit a guard of two sizes: EQUAL or AT_MOST. AFFORDABLE and FULL are AT_MOST with other messages."""
    result = relax.TensorType([1], "int32")
    call = builder.emit(relax.op.call_pure_packed(name, relax.ShapeExpr([left, right]), ty_args=result))
    builder.match_cast(call, result)  # nothing else reads it, and this keeps passes from removing it


def guard_name(value: relax.Expr) -> str:
    """Return nothing unless the expression calls a guard."""
    name = packed_function(value)
    return name if name.startswith("crossdeploy.guard.") else ""
