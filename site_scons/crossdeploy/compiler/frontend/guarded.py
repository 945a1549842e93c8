"""Converters for the operators that bad data could crash: those that index, and integer division.

Each passes its indices or its divisor through a guard, unless their range shows that there is no need.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax, te, tirx

from crossdeploy.compiler.frontend import guard_calls
from crossdeploy.compiler.frontend.converters.operands import is_constant, shape_of
from crossdeploy.compiler.frontend.value_ranges import Range
from crossdeploy.model.onnx.values import Unsupported

OPERATORS = ("Div", "Gather", "GatherElements", "GatherND", "Mod", "ScatterElements", "ScatterND")


def convert(
    builder: relax.BlockBuilder,
    kind: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    ranges: Sequence[Range | None],
) -> Any:
    if kind in ("Div", "Mod"):
        return _divide(builder, kind, inputs, attributes, ranges)
    data, axis, batch = inputs[0], attributes.get("axis", 0), attributes.get("batch_dims", 0)
    sizes = list(data.ty.shape.values)
    sizes = sizes[batch : batch + int(inputs[1].ty.shape.values[-1])] if "ND" in kind else [sizes[axis]]
    indices = valid_indices(builder, inputs[1], sizes, ranges[1])
    axis %= data.ty.ndim
    reduction = attributes.get("reduction", b"none").decode().replace("none", "update")
    if reduction != "update" and str(data.ty.dtype) == "bool":
        # As numbers, the sum of truth values is their maximum, and the product their minimum.
        numbers = [builder.emit(relax.op.astype(x, "uint8")) for x in (data, inputs[2])]
        as_extreme = {**attributes, "reduction": b"max" if reduction in ("add", "max") else b"min"}
        result = convert(builder, kind, [numbers[0], inputs[1], numbers[1]], as_extreme, ranges)
        return relax.op.astype(result, "bool")
    if kind == "Gather":
        return relax.op.take(data, indices, axis)
    if kind == "GatherND":
        return relax.op.gather_nd(data, indices, batch)
    if kind == "ScatterND":
        return relax.op.scatter_nd(data, indices, inputs[2], reduction)
    for other, (wanted, size) in enumerate(zip(indices.ty.shape.values, data.ty.shape.values, strict=True)):
        if (
            other != axis
            and all(isinstance(n, tirx.IntImm) for n in (wanted, size))
            and int(wanted) > int(size)
        ):
            raise Unsupported(f"its indices are larger than its data along axis {other}")
    if kind == "GatherElements":
        return relax.op.gather_elements(data, indices, axis)
    pairs = enumerate(zip(shape_of(indices), shape_of(data), strict=True))
    if all(
        other == axis or (isinstance(a, int) and isinstance(b, int) and a == b) for other, (a, b) in pairs
    ):
        return relax.op.scatter_elements(data, indices, inputs[2], axis, reduction)
    # TVM's ScatterElements takes the indices to be as large as the data along every other axis.
    return relax.op.scatter_nd(data, builder.emit_te(_coordinates, indices, axis), inputs[2], reduction)


def _coordinates(indices: te.Tensor, axis: int) -> te.Tensor:
    def coordinate(*index: Any) -> Any:
        *place, wanted = index
        result = indices[tuple(place)]
        for other, position in enumerate(place):
            if other != axis:
                result = tirx.Select(wanted == other, position.astype("int64"), result)
        return result

    return te.compute([*indices.shape, indices.ndim], coordinate)


def guard_operands(
    builder: relax.BlockBuilder, kind: str, inputs: Sequence[Any], ranges: Sequence[Range | None]
) -> list[Any]:
    """Return the operands, the third of which then says in which image each region lies."""
    if kind not in ("RoiAlign", "MaxRoiPool"):
        return list(inputs)
    image, boxes, batch = *inputs[:2], [inputs[0].ty.shape.values[0]]
    if kind == "RoiAlign":
        return [image, boxes, valid_indices(builder, inputs[2], batch, ranges[2], wraps=False)]
    owners = builder.emit_te(
        lambda rows: te.compute(rows.shape[:1], lambda i: rows[i, 0].astype("int64")),
        boxes,
        primfunc_name_hint="owners",
    )
    return [image, boxes, valid_indices(builder, owners, batch, None, wraps=False)]


def valid_indices(
    builder: relax.BlockBuilder, indices: Any, sizes: Sequence[Any], known: Range | None, wraps: bool = True
) -> Any:
    """Return int64 indices from 0 to below `sizes`, which is one size or one for each of the last axis."""
    fixed = [int(size) for size in sizes if isinstance(size, tirx.IntImm)]
    if len(sizes) == len(fixed) == 1 and (original := _unshifted(builder, indices, fixed[0])) is not None:
        return builder.emit(guard_calls.index_guard(original, sizes, wraps=False))
    if len(fixed) == len(sizes) and isinstance(indices, tvm.ir.GenericConst):
        array = indices.value.numpy().astype("int64")
        limits = np.array(fixed if fixed[1:] else fixed[0])
        if (outside := (array >= limits) | (array < -limits * wraps)).any():
            raise Unsupported(f"its index {array[outside].flat[0]} is out of range")
        return relax.const(np.where(array < 0, array + limits, array), "int64")
    if len(fixed) == len(sizes) and known and known[0] >= 0 and known[1] < min(fixed):
        return (
            indices if str(indices.ty.dtype) == "int64" else builder.emit(relax.op.astype(indices, "int64"))
        )
    return builder.emit(guard_calls.index_guard(indices, sizes, wraps))


def _unshifted(builder: relax.BlockBuilder, indices: Any, size: int) -> Any:
    """Return `x` if the indices are `where(x < 0, x - size, x)`, and None otherwise.

    That is how a rewrite forbids negative indices in ONNX. The error should quote the user's own index.
    """

    def operands(value: Any, operator: str) -> Sequence[Any]:
        call = builder.lookup_binding(value) if isinstance(value, relax.Var) else None
        return call.args if isinstance(call, relax.Call) and call.op == tvm.ir.Op.get(operator) else ()

    def applies(value: Any, operator: str, x: Any, number: int) -> bool:
        if not (pair := operands(value, operator)):
            return False
        return pair[0].same_as(x) and is_constant(pair[1]) and pair[1].value.numpy().tolist() == number

    if not (choice := operands(indices, "relax.where")):
        return None
    negative, shifted, x = choice
    matches = applies(negative, "relax.less", x, 0) and applies(shifted, "relax.subtract", x, size)
    return x if matches else None


def _divide(
    builder: relax.BlockBuilder,
    kind: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    ranges: Sequence[Range | None],
) -> Any:
    remainder = relax.op.mod if attributes.get("fmod") else relax.op.floor_mod
    operation = relax.op.divide if kind == "Div" else remainder
    (x, divisor), dtype = inputs, str(inputs[1].ty.dtype)
    if not ranges[0] or not ranges[1]:
        return operation(x, divisor)
    (low, high), constant = ranges[1], isinstance(divisor, tvm.ir.GenericConst)
    if constant and not divisor.value.numpy().all():
        raise Unsupported("it divides an integer by zero")
    if low <= 0 <= high and not constant:
        divisor = builder.emit(guard_calls.divisor_guard(divisor))
    if not (low <= -1 <= high and ranges[0][0] == np.iinfo(dtype).min):
        return operation(x, divisor)
    # The least integer over -1 does not fit, and x86 stops the program for it.
    negates = builder.emit(relax.op.equal(divisor, relax.const(-1, dtype)))
    result = operation(x, relax.op.where(negates, relax.const(1, dtype), divisor))
    return relax.op.where(negates, relax.op.negative(x), result) if kind == "Div" else result
