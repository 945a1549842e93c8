"""The parts of transformers that ONNX Runtime's optimiser fuses, taken apart again."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crossdeploy.core.sizes import Size
from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.values import Unsupported, Value, concatenate, stack


def once(call: Call, make: Callable[[], Value], *key: object) -> Value:
    """Every layer of a decoder works out the same positions and mask. With open sizes, do that only once."""
    if all(x.is_static for x in call.operands if x):
        return make()
    name = " ".join(["crossdeploy.once", *(x.name if isinstance(x, Value) else str(x) for x in key)])
    if name not in call.scope:
        call.scope[name] = make()
    value: Value = call.scope[name]
    return value


def split_heads(x: Value, heads: int) -> Value:
    """Return [batch, heads, length, size]."""
    return x if x.rank == 4 else x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def _visible(mask: Value, batch: int, total: int) -> Value:
    """Return which keys a mask lets through, in a shape that broadcasts over the scores."""
    if mask.rank in (2, 3):
        return mask.apply("Greater", 0).reshape(mask.shape[0], 1, -1, mask.shape[-1])
    if mask.shape not in ((batch,), (2 * batch,)):
        raise Unsupported(f"its mask has the shape {list(mask.shape)}")
    # Where each sequence ends, and then perhaps where each starts.
    bounds = mask.reshape(-1, batch, 1, 1, 1)
    positions = np.arange(total) if isinstance(total, int) else mask.graph.count_up(total).cast(mask.dtype)
    visible = bounds.take(0).apply("Greater", positions)
    if bounds.shape[0] == 2:
        visible = visible.apply("And", bounds.take(1).apply("LessOrEqual", positions))
    return visible


def _future(call: Call, length: Size, total: Size, dtype: Any) -> Any:
    """Return minus infinity for each key that comes after its query."""
    if isinstance(length, int) and isinstance(total, int):
        return np.where(np.arange(total) > np.arange(total - length, total)[:, None], -np.inf, 0)

    def make() -> Value:
        places = (call.graph.count_up(length) + (total - length)).reshape(length, 1)
        later = call.graph.count_up(total).apply("Greater", places)
        return call.graph.constant(np.array(-np.inf, dtype)).where(later, 0)

    return once(call, make, "future", length, total, dtype)


def _attend(
    call: Call, query: Value, key: Value, value: Value, mask: Value | None, bias: Value | None
) -> Value:
    batch, _, length, size = query.shape
    total = key.shape[2]
    scores = query @ key.transpose(0, 1, 3, 2) * (call.get("scale") or 1 / math.sqrt(size))
    if bias:
        scores = scores + bias
    if mask:
        zero = call.graph.constant(np.zeros((), scores.dtype))
        scores = scores + zero.where(_visible(mask, batch, total), call.get("mask_filter_value", -10000))
    if call.get("unidirectional"):
        scores = scores + _future(call, length, total, scores.dtype)
    return (scores.apply("Softmax", axis=-1) @ value).transpose(0, 2, 1, 3).reshape(batch, length, -1)


def _self_attention(
    call: Call, x: Value, weights: Value, offsets: Value | None, mask: Any, past: Any, bias: Any
) -> Any:
    if call.get("do_rotary") or call.get("past_present_share_buffer"):
        raise Unsupported("it has rotary positions, or shares one buffer between its past and its present")
    edges = np.cumsum([0, *(call.get("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3)])
    projected = x @ weights + offsets if offsets else x @ weights
    query, key, value = (
        split_heads(projected.slice(2, edges[part], edges[part + 1]), call.get("num_heads"))
        for part in range(3)
    )
    if past:
        key, value = concatenate([past.take(0), key], 2), concatenate([past.take(1), value], 2)
    result = _attend(call, query, key, value, mask, bias)
    return (result, stack([key, value], 0)) if call.wants(1) else result


def _attention(call: Call) -> Any:
    return _self_attention(call, *call.inputs(6))


def _quantised_attention(call: Call) -> Any:
    x, weights, offsets, x_scale, w_scale, mask, x_zero, w_zero, past = call.inputs(9)
    x = x.apply("DequantizeLinear", x_scale, x_zero)
    return _self_attention(
        call, x, weights.apply("DequantizeLinear", w_scale, w_zero), offsets, mask, past, None
    )


def _multi_head_attention(call: Call) -> Any:
    query, key, value, offsets, mask, bias, past_key, past_value = call.inputs(8)
    if not value or len(call.operands) > 8 or call.wants(3):
        raise Unsupported("it has packed operands or a shared cache, or returns its scores")
    if offsets:
        # Keys and values that are split into heads already have had their offsets added.
        width = query.shape[2]
        query = query + offsets.slice(0, 0, width)
        if key.rank == 3:
            key = key + offsets.slice(0, width, 2 * width)
            value = value + offsets.slice(0, 2 * width, offsets.shape[0])
    query, key, value = (split_heads(x, call.get("num_heads")) for x in (query, key, value))
    if past_key:
        key, value = concatenate([past_key, key], 2), concatenate([past_value, value], 2)
    return _attend(call, query, key, value, mask, bias), key, value


def _rotary_embedding(call: Call) -> Any:
    x, positions, cosines, sines = call.operands
    if call.get("is_packed_batching"):
        raise Unsupported("its batch is packed")
    heads = (
        split_heads(x, call.get("num_heads") or x.shape[2] // (2 * cosines.shape[1])) if x.rank == 3 else x
    )
    if positions.rank < 2:  # the position of the first token
        positions = positions.reshape(1, 1) + call.graph.count_up(heads.shape[2])
    result = rotated(call, heads, positions, (cosines, sines), call.get("interleaved"))
    return result.transpose(0, 2, 1, 3).reshape(*x.shape) if x.rank == 3 else result


def rotated(
    call: Call, heads: Value, positions: Value, tables: tuple[Value, Value], interleaved: bool
) -> Value:
    """`heads` is [batch, heads, length, size], and `positions` [batch, length]."""
    half, size = tables[0].shape[1], heads.shape[3]
    cos, sin = (once(call, partial(table.take, positions), table, positions).unsqueeze(1) for table in tables)
    if interleaved:
        real, imaginary = heads.slice(3, 0, 2 * half, 2), heads.slice(3, 1, 2 * half, 2)
    else:
        real, imaginary = heads.slice(3, 0, half), heads.slice(3, half, 2 * half)
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    turned = stack(parts, 4 if interleaved else 3).reshape(*heads.shape[:3], 2 * half)
    return concatenate([turned, heads.slice(3, 2 * half, size)], 3)


def _normalised(x: Value, gain: Value, axis: int, epsilon: float, centred: bool) -> tuple[Value, Value]:
    """Return the result, and the inverse of the spread."""
    wide, axes = (x if x.dtype == np.float64 else x.cast(np.float32)), range(axis % x.rank, x.rank)
    if centred:
        wide = wide - wide.reduce("ReduceMean", axes, keep=True)
    spread = ((wide * wide).reduce("ReduceMean", axes, keep=True) + epsilon).apply("Sqrt")
    return (wide / spread).cast(gain.dtype) * gain, spread.apply("Reciprocal")


def _root_mean_square_norm(call: Call) -> Any:
    x, gain = call.operands
    result, inverse = _normalised(x, gain, call.get("axis", -1), call.get("epsilon", 1e-5), centred=False)
    return result, inverse.cast(np.float32)


def _skip_norm(call: Call) -> Any:
    centred = call.node.op_type == "SkipLayerNormalization"
    if centred:
        x, skip, gain, offset, bias = call.inputs(5)
    else:
        (x, skip, gain, bias), offset = call.inputs(4), None
    if call.wants(1) or call.wants(2):
        raise Unsupported("it returns its statistics, which are for training")
    if offset and bias and len(call.node.output) == 1 and x.dtype != np.float64:
        return NotImplemented
    total = x + skip + bias if bias else x + skip
    result, _ = _normalised(total, gain, -1, call.get("epsilon", 1e-12), centred)
    return result + offset if offset else result, None, None, total


def _embedding_norm(call: Call) -> Any:
    tokens, segments, words, places, kinds, gain, offset, mask, positions = call.inputs(9)
    batch, length = tokens.shape
    total = words.take(tokens) + places.take(positions or np.arange(length))
    if segments:
        total = total + kinds.take(segments)
    result, _ = _normalised(total, gain, -1, call.get("epsilon", 1e-12), centred=True)
    if mask:
        lengths = mask.apply("Equal", 1).cast(np.int32).reduce("ReduceSum", [1])
    else:
        lengths = call.graph.constant(np.zeros(batch, np.int32))
    return result + offset, lengths, total


REWRITES: dict[str, Rewrite] = {
    "SimplifiedLayerNormalization": _root_mean_square_norm,
    "com.microsoft.Attention": _attention,
    "com.microsoft.EmbedLayerNormalization": _embedding_norm,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.QAttention": _quantised_attention,
    "com.microsoft.RotaryEmbedding": _rotary_embedding,
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
}
