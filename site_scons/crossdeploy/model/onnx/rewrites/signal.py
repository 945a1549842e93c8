"""Fourier transforms, as products with a constant matrix: the short ones of audio front ends suit that."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from crossdeploy.core.sizes import maximum
from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.values import Unsupported, Value

MAX_LENGTH = 2048


def _turns(length: int, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    if length > MAX_LENGTH:
        raise Unsupported(f"it is longer than {MAX_LENGTH} points")
    # Rounded, so that no last bit of this machine's libm shows, not even around zero.
    angles = [2 * math.pi * step / length for step in range(length)]
    cos, sin = (np.array([round(part(angle), 9) + 0.0 for angle in angles]) for part in (math.cos, math.sin))
    steps = np.outer(np.arange(rows), np.arange(columns)) % length
    return cos[steps], sin[steps]


def _transform(x: Value, length: int, onesided: bool, inverse: bool = False) -> Value:
    """Transform [..., points, 1 or 2] along its points."""
    *batch, points, parts = x.shape
    if not all(isinstance(size, int) for size in (points, parts, length)):
        raise Unsupported("the number of points in each transform must be fixed")
    if inverse and onesided:
        cos, sin = _turns(length, points, length)
        bins = np.arange(points)[:, None]
        weight = np.where((bins == 0) | (2 * bins == length), 1, 2) * (2 * bins <= length)
        matrix = np.stack([cos * weight, -sin * weight], 1)[..., None]
    else:
        cos, sin = _turns(length, points, length // 2 + 1 if onesided else length)
        sin = sin if inverse else -sin
        matrix = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], 1)
        matrix[length:] = 0
    matrix = matrix[:, :parts] / (length if inverse else 1)
    return (x.reshape(-1, points * parts) @ matrix.reshape(points * parts, -1)).reshape(
        *batch, *matrix.shape[2:]
    )


def _dft(call: Call) -> Any:
    x, length, axis = call.inputs(3)
    axis = (axis.array.item() if axis else call.get("axis", 1 if call.graph.opset < 20 else -2)) % x.rank
    onesided, inverse = call.get("onesided", 0), call.get("inverse", 0)
    natural = 2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis]
    result = _transform(x.move_axis(axis, -2), length.array.item() if length else natural, onesided, inverse)
    return result.move_axis(-2, axis)


def _stft(call: Call) -> Any:
    x, step, window, length = call.inputs(4)
    x = x.unsqueeze(2) if x.rank == 2 else x
    size = length.array.item() if length else window.shape[0]
    hop = step.array.item()
    if isinstance(x.shape[1], int):
        places = np.arange(0, x.shape[1] - size + 1, hop)[:, None] + np.arange(size)
    else:
        count = maximum(x.shape[1] - size + hop, 0) // hop
        places = (call.graph.count_up(count) * hop).unsqueeze(1) + np.arange(size)
    frames = x.take(places, 1)
    return _transform(frames * window.reshape(-1, 1) if window else frames, size, call.get("onesided", 1))


REWRITES: dict[str, Rewrite] = {"DFT": _dft, "STFT": _stft}
