"""Resize. The two common forms stay; every other becomes weighted gathers, one axis at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.values import Value

_ROUNDING: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    index: int
    before: int
    after: int
    scale: float
    start: float
    end: float


def _resize(call: Call) -> Any:
    x = call.operands[0]
    transform = call.get("coordinate_transformation_mode", "half_pixel")
    axes = [a for a in resized_axes(call) if (a.before, a.scale, a.start, a.end) != (a.after, 1, 0, 1)]
    if axes and (common := _common_form(call, x, axes, transform)):
        shape = list(x.shape)
        for axis in axes:
            shape[axis.index] = axis.after
        sizes = call.operands[3] if len(call.operands) > 3 else None
        if call.attributes() == common and sizes and not any(call.operands[1:3]):
            return NotImplemented
        return call.graph.op("Resize", x, None, None, np.array(shape, np.int64), **common)
    result = x if call.get("mode", "nearest") == "nearest" or x.dtype.kind == "f" else x.cast(np.float32)
    for axis in axes:
        result = _interpolate(call, result, axis, _positions(axis, transform))
    for axis in axes if transform == "tf_crop_and_resize" else ():
        positions = _along(_positions(axis, transform), axis, x)
        result = result.where(
            (positions >= 0) & (positions <= axis.before - 1), call.get("extrapolation_value", 0)
        )
    return result.cast(x.dtype)


def resized_axes(call: Call) -> list[_Axis]:
    x, roi, scales, sizes = call.inputs(4)
    indices = [axis % x.rank for axis in call.get("axes", range(x.rank))]
    before = np.array([x.shape[index] for index in indices])
    if sizes and sizes.array.size:
        after, factors = sizes.array, sizes.array / before
        if (policy := call.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            factors = np.full(len(before), factors.min() if policy == "not_larger" else factors.max())
            after = np.floor(factors * before + 0.5)
    else:
        factors = scales.array
        after = np.floor(factors * before.astype(np.float32))
    crops = call.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    starts, ends = roi.array.reshape(2, -1) if crops else ([0] * len(before), [1] * len(before))
    rows = zip(indices, before, after, factors, starts, ends, strict=True)
    return [_Axis(index, int(old), int(new), *map(float, rest)) for index, old, new, *rest in rows]


def _common_form(call: Call, x: Value, axes: list[_Axis], transform: str) -> dict[str, Any]:
    """Return the attributes of an upsampling by whole factors, which every back end has, if this is one."""
    whole = all(a.index >= 2 and a.after % a.before == 0 and a.scale == a.after // a.before for a in axes)
    if x.rank != 4 or x.dtype.kind != "f" or not whole or transform == "tf_crop_and_resize":
        return {}
    if call.get("mode", "nearest") == "nearest":
        picked = [_nearest(call, axis, _positions(axis, transform)) for axis in axes]
        if all((p == np.arange(a.after) // a.scale).all() for p, a in zip(picked, axes, strict=True)):
            return {
                "mode": "nearest",
                "coordinate_transformation_mode": "asymmetric",
                "nearest_mode": "floor",
            }
    elif call.get("mode") == "linear" and transform in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        return {"mode": "linear", "coordinate_transformation_mode": transform.removeprefix("pytorch_")}
    return {}


def _positions(axis: _Axis, transform: str) -> np.ndarray:
    """Return where each output lies in the input. ONNX Runtime computes this in fp32, so ties follow that."""
    index, last = np.arange(axis.after, dtype=np.float32), axis.before - 1
    if transform == "asymmetric":
        return index / axis.scale
    if transform == "align_corners":
        return index * last / max(axis.after - 1, 1)
    if transform == "tf_crop_and_resize":
        if axis.after == 1:
            return index + (axis.start + axis.end) * last / 2
        return axis.start * last + index * (axis.end - axis.start) * last / (axis.after - 1)
    if transform == "tf_half_pixel_for_nn":
        return (index + 0.5) / axis.scale
    if transform == "pytorch_half_pixel" and axis.after == 1:
        return index
    centred = (index + 0.5) / axis.scale - 0.5
    if transform == "half_pixel_symmetric":
        return centred + (axis.before - axis.after / axis.scale) / 2
    return centred


def _nearest(call: Call, axis: _Axis, positions: np.ndarray) -> np.ndarray:
    mode = call.get("nearest_mode", "round_prefer_floor")
    if mode == "ceil_if_shrinking":  # our name for what opset 10 does
        mode = "ceil" if axis.scale < 1 else "floor"
    return _ROUNDING[mode](positions).clip(0, axis.before - 1)


def _along(values: np.ndarray, axis: _Axis, x: Value) -> np.ndarray:
    return values.reshape(-1, *[1] * (x.rank - 1 - axis.index))


def _interpolate(call: Call, x: Value, axis: _Axis, positions: np.ndarray) -> Value:
    mode, last = call.get("mode", "nearest"), axis.before - 1
    if mode == "nearest":
        return x.take(_nearest(call, axis, positions), axis.index)
    stretch = min(axis.scale, 1) if call.get("antialias") else 1
    reach = math.ceil((1 if mode == "linear" else 2) / stretch)
    taps = np.floor(positions).astype(np.float64) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.abs(taps - positions) * stretch
    if mode == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        a = call.get("cubic_coeff_a", -0.75)
        weights = np.where(
            d <= 1, ((a + 2) * d - a - 3) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a * (d < 2)
        )
    if call.get("exclude_outside"):
        weights *= (taps >= 0) & (taps <= last)
    total = sum(weights[1:], weights[0])
    weights /= np.where(total, total, 1)
    terms = [
        x.take(tap.clip(0, last), axis.index) * _along(w, axis, x)
        for tap, w in zip(taps, weights, strict=True)
    ]
    return sum(terms[1:], terms[0])


def _affine_grid(call: Call) -> Any:
    """The standard's own steps for this fail on a batch of one."""
    theta, sizes = call.operands[0], call.operands[1].array[2:].tolist()
    if call.get("align_corners"):
        ticks = [np.arange(size) * 2 / max(size - 1, 1) - 1 for size in sizes]
    else:
        ticks = [(np.arange(size) * 2 + 1) / size - 1 for size in sizes]
    grid = theta.take([len(sizes)], 2).reshape(-1, *[1] * len(sizes), len(sizes))
    for axis, positions in enumerate(ticks):
        slope = theta.take([len(sizes) - 1 - axis], 2).reshape(-1, *[1] * len(sizes), len(sizes))
        grid = grid + slope * positions.reshape(-1, *[1] * (len(sizes) - axis))
    return grid


REWRITES: dict[str, Rewrite] = {"AffineGrid": _affine_grid, "Resize": _resize}
