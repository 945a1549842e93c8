"""Resize, where a size is known only at run time. The positions to read are then worked out by the graph."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from crossdeploy.core.sizes import Size, exact_quotient, maximum
from crossdeploy.model.onnx.builder import Call
from crossdeploy.model.onnx.open_sizes import size_array
from crossdeploy.model.onnx.values import NeedsConstant, Unsupported, Value

# With these, upsampling by a whole factor repeats each element.
_REPEATING = {("asymmetric", "floor"), ("tf_half_pixel_for_nn", "floor")} | {
    (transform, rounding)
    for transform in ("half_pixel", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}


def resize(call: Call) -> Any:
    x, mode = call.operands[0], call.get("mode", "nearest")
    transform = call.get("coordinate_transformation_mode", "half_pixel")
    plain = not call.get("antialias") and call.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if not plain or transform in ("tf_crop_and_resize", "half_pixel_symmetric") or mode == "cubic":
        if decided := [operand for operand in call.operands[1:] if operand and operand.inputs]:
            raise NeedsConstant(decided[0])
        raise Unsupported("with these attributes, it takes only sizes that are fixed when the model is built")
    changes = _changes(call)
    shape = [changes[axis][0] if axis in changes else size for axis, size in enumerate(x.shape)]
    whole = all(isinstance(scale, float) and scale % 1 == 0 for _, scale in changes.values())
    repeats = mode == "nearest" and (transform, call.get("nearest_mode", "round_prefer_floor")) in _REPEATING
    if changes and whole and x.rank == 4 and x.is_float and min(changes) >= 2:
        if repeats:
            common: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return call.graph.sized("Resize", [x, None, None, size_array(shape)], shape, mode=mode, **common)
        if mode == "linear" and transform == "half_pixel":
            return call.graph.sized("Resize", [x, None, None, size_array(shape)], shape, mode=mode)
    result = x if mode == "nearest" or x.is_float else x.cast(np.float32)
    for axis, (size, scale) in changes.items():
        result = _interpolate(
            call, result, axis, _positions(call, x.shape[axis], size, scale, transform), scale
        )
    return result.cast(x.dtype)


def _changes(call: Call) -> dict[int, tuple[Size, float | Value]]:
    """Return the new size and the scale of each axis that changes."""
    x, _, scales, sizes = call.inputs(4)
    graph, changes = call.graph, {}
    for index, axis in enumerate(axis % x.rank for axis in call.get("axes", range(x.rank))):
        before = x.shape[axis]
        scale: float | Value
        if sizes and sizes.size:
            after = graph.sizes.read(sizes)[index]
            factor = exact_quotient(after, before)
            wide = graph.sizes_value(after, np.float32)
            scale = float(factor) if isinstance(factor, int) else wide / graph.sizes_value(before, np.float32)
        else:
            scale = float(scales.array[index])
            ratio = Fraction(scale)
            if ratio.denominator <= 64:
                after = before * ratio.numerator // ratio.denominator
            else:  # the product is rounded to float32 first, which can carry it up to a whole number
                (after,) = graph.sizes.read((graph.sizes_value(before, np.float32) * scale).apply("Floor"))
        if after != before or scale != 1:
            changes[axis] = after, scale
    return changes


def _positions(call: Call, before: Size, after: Size, scale: float | Value, transform: str) -> Value:
    index = call.graph.count_up(after).cast(np.float32)
    if transform == "asymmetric":
        return index / scale
    if transform == "align_corners":
        return index * (before - 1) / maximum(after - 1, 1)
    if transform == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    centred = (index + 0.5) / scale - 0.5
    several = call.graph.sizes_value(after).apply("Greater", 1)
    return centred.where(several, 0) if transform == "pytorch_half_pixel" else centred


def _interpolate(call: Call, x: Value, axis: int, positions: Value, scale: float | Value) -> Value:
    def take(places: Value) -> Value:
        return x.take(places.cast(np.int64).apply("Min", x.shape[axis] - 1).apply("Max", 0), axis)

    if call.get("mode", "nearest") == "linear":
        low = positions.apply("Floor")
        share = (positions - low).cast(x.dtype).reshape(-1, *[1] * (x.rank - 1 - axis))
        return take(low) * (1 - share) + take(low + 1) * share
    rounding = call.get("nearest_mode", "round_prefer_floor")
    if rounding == "ceil_if_shrinking":
        rounding = "ceil" if isinstance(scale, float) and scale < 1 else "floor"
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    return take((positions + shift).apply("Ceil" if rounding in ("ceil", "round_prefer_floor") else "Floor"))
