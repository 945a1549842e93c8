"""Operators that only move elements, as slices, gathers and selections with indices worked out here."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.values import Value


def _along(values: Any, axis: int, rank: int) -> Any:
    return values.reshape(*[1] * axis, -1, *[1] * (rank - 1 - axis))


def _in_range(values: Value, count: int) -> Value:
    """Return the values, by way of a look-up that is an error unless they are from 0 to below `count`."""
    negative = values.apply("Less", 0)
    return values.graph.constant(np.arange(count)).take((values - count).where(negative, values))


def _pad(call: Call) -> Any:
    x, pads, fill, axes = call.inputs(4)
    mode = call.get("mode", "constant")
    if pads is None:  # the form before opset 11
        amounts = call.graph.constant(np.array(call.get("pads"), np.int64))
        return x.apply("Pad", amounts, call.get("value", 0), mode=mode)
    if fill and fill.constant is not None and x.dtype is not None and fill.dtype != x.dtype:
        return x.apply(
            "Pad", pads, fill.cast(x.dtype), axes, mode=mode
        )  # as ONNX's converter leaves that form
    if axes and axes.dtype == np.int32 and pads.constant is None:
        # The node may be kept, and ONNX's shape inference reads its axes only as int64.
        return x.apply("Pad", pads, fill, axes.cast(np.int64), mode=mode)
    constant_fill = fill is None or (fill.constant is not None and not fill.rank)
    if mode == "constant" and not axes and constant_fill and (pads.array >= 0).all():
        return NotImplemented
    for axis, before, after in zip(
        axes.array if axes else range(x.rank), *pads.array.reshape(2, -1), strict=True
    ):
        if before or after:
            axis %= x.rank
            size = x.shape[axis]
            if mode == "constant":
                places = np.arange(-before, size + after)
                inside = _along((places >= 0) & (places < size), axis, x.rank)
                filler = fill.reshape() if fill and fill.shape != (0,) else 0
                x = x.take(places.clip(0, size - 1), axis).where(inside, filler)
            else:
                kept = np.arange(max(-before, 0), size - max(-after, 0))
                x = x.take(np.pad(kept, (max(before, 0), max(after, 0)), mode), axis)
    return x


def _split(call: Call) -> Any:
    x, sizes = call.inputs(2)
    axis, count = call.get("axis", 0), len(call.node.output)
    if x.dims is None or (size := x.dims[axis]) is None:
        return NotImplemented
    edges = [0, *itertools.accumulate(call.graph.sizes.read(sizes) if sizes else [-(-size // count)] * count)]
    return tuple(x.slice(axis, edges[index], edges[index + 1]) for index in range(count))


def _space_to_depth(call: Call) -> Any:
    if call.get("mode") != "CRD":
        return NotImplemented
    (batch, channels, height, width), size = call.operands[0].shape, call.get("blocksize")
    blocks = call.operands[0].reshape(batch, channels, height // size, size, width // size, size)
    depth = -1 if batch * height * width else channels * size * size  # no size follows from no elements
    return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(batch, depth, height // size, width // size)


def _trilu(call: Call) -> Any:
    x, k = call.inputs(2)
    rows, columns = map(call.graph.count_up, x.shape[-2:])
    diagonal = columns - rows.reshape(x.shape[-2], 1) if rows.size != 0 else columns
    comparison = "GreaterOrEqual" if call.get("upper", 1) else "LessOrEqual"
    return x.where(diagonal.apply(comparison, k.reshape() if k else 0), 0)


def _one_hot(call: Call) -> Any:
    indices, depth, values = call.operands
    count, axis = int(depth.array.item()), call.get("axis", -1) % (indices.rank + 1)
    indices, classes = (
        indices.cast(np.int64).unsqueeze(axis),
        _along(np.arange(count), axis, indices.rank + 1),
    )
    hot = indices.apply("Equal", classes).apply("Or", indices.apply("Equal", classes - count))
    return values.take(1).where(hot, values.take(0))


def _reverse_sequence(call: Call) -> Any:
    x, lengths = call.operands
    time_axis = call.get("time_axis", 0)
    time = _along(np.arange(x.shape[time_axis]), time_axis, x.rank)
    lengths = _along(_in_range(lengths, x.shape[time_axis] + 1), call.get("batch_axis", 1), x.rank)
    source = (lengths - 1 - time).where(lengths.apply("Greater", time), time)
    return x.apply("GatherElements", source.expand(*x.shape), axis=time_axis)


def _compress(call: Call) -> Any:
    x, condition = call.operands
    axis = call.get("axis")
    return (x.reshape(-1) if axis is None else x).take(condition.apply("NonZero").take(0), axis or 0)


def _extract_features(call: Call) -> Any:
    x, indices = call.operands
    return (x.unsqueeze(0) if x.rank == 1 else x).take(indices.reshape(-1), -1)


def _scatter(call: Call) -> Any:
    data, _, updates = call.operands
    return data if 0 in (updates.dims or ()) else NotImplemented


def _tensor_scatter(call: Call) -> Any:
    cache, update, starts = call.inputs(3)
    axis = call.get("axis", -2) % cache.rank
    size, fresh = cache.shape[axis], update.shape[axis]
    offsets: Value = call.graph.constant(_along(np.arange(size), axis, cache.rank))
    if starts and call.get("mode") != "circular":
        starts = _in_range(starts, size - fresh + 1)
    offsets = offsets - _along(starts, 0, cache.rank) if starts else offsets
    offsets = offsets.apply("Mod", size) if call.get("mode") == "circular" else offsets
    source = offsets.apply("Clip", 0, fresh - 1)
    written = update.apply("GatherElements", source.expand(*cache.shape), axis=axis)
    return written.where(source.apply("Equal", offsets), cache)


REWRITES: dict[str, Rewrite] = {
    "Compress": _compress,
    "OneHot": _one_hot,
    "Pad": _pad,
    "ReverseSequence": _reverse_sequence,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "TensorScatter": _tensor_scatter,
    "Trilu": _trilu,
    "ai.onnx.ml.ArrayFeatureExtractor": _extract_features,
}
