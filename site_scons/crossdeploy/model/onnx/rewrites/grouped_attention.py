"""ONNX Runtime's GroupQueryAttention, in the form that exporters give attention over a cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from crossdeploy.core.sizes import Size, maximum
from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.rewrites.transformers import once, rotated, split_heads
from crossdeploy.model.onnx.values import NeedsConstant, Unsupported, Value, concatenate

_KNOWN_OPERANDS = 12


def _group_query_attention(call: Call) -> Any:
    query, key, value, past_key, past_value, ends, total, cosines, sines, positions, bias, sink = call.inputs(
        _KNOWN_OPERANDS
    )
    if call.operands[_KNOWN_OPERANDS:] or call.get("sliding_window_cache") or call.wants(3):
        raise Unsupported("it quantises, normalises or evicts its cache, or returns its scores")
    graph, heads, groups = call.graph, call.get("num_heads"), call.get("kv_num_heads")
    if key:
        query, key, value = split_heads(query, heads), split_heads(key, groups), split_heads(value, groups)
    else:
        packed, edges = split_heads(query, heads + 2 * groups), np.cumsum([0, heads, groups, groups]).tolist()
        query, key, value = (packed.slice(1, edges[part], edges[part + 1]) for part in range(3))
    (batch, _, length, size), kept = query.shape, past_key.shape[2] if past_key else 0
    # Where each sequence's last token is. A first prompt may be padded after that.
    last = once(call, lambda: ends.cast(np.int64).reshape(batch, 1), "last", ends)
    appends = kept == 0 or (batch == 1 and not isinstance(kept, int))
    first = once(call, lambda: _first(last, length, kept, appends), "first", last, length, kept)
    places = once(call, lambda: first + graph.count_up(length).reshape(1, length), "places", first)
    if call.get("do_rotary"):
        given = (
            once(call, lambda: _given(positions, total), "given", positions, total) if positions else places
        )
        query, key = (
            rotated(call, x, given, (cosines, sines), call.get("rotary_interleaved")) for x in (query, key)
        )
    if appends:
        key, value = (
            concatenate([old, new], 2) if old else new for old, new in ((past_key, key), (past_value, value))
        )
    else:
        if total.contents is None:
            raise NeedsConstant(total)
        room = maximum(graph.sizes.read(total)[0], kept)
        key, value = _written(past_key, key, first, room), _written(past_value, value, first, room)

    scores = (
        query @ _for_each_head(key, heads).transpose(0, 1, 3, 2) * (call.get("scale") or 1 / math.sqrt(size))
    )
    if cap := call.get("softcap"):
        scores = (scores / cap).apply("Tanh") * cap
    if bias:
        spare = key.shape[2] - bias.shape[3]
        scores = scores + (bias.pad([0] * 4, [0, 0, 0, spare]) if spare != 0 else bias)
    mask = (
        places,
        last,
        key.shape[2],
        call.get("causal", 1),
        call.get("local_window_size", -1),
        scores.dtype,
    )
    scores = scores + once(call, lambda: _mask(*mask), "mask", *mask)
    result = _weights(call, scores, sink) @ _for_each_head(value, heads)
    return result.transpose(0, 2, 1, 3).reshape(batch, length, heads * size), key, value


def _first(last: Value, length: Size, kept: Size, appends: bool) -> Value:
    """Return where each sequence's new tokens start."""
    if kept == 0:
        return last.graph.constant(np.zeros((1, 1), np.int64))
    first = (last + 1 - length).apply("Max", 0)
    if not appends:
        return first
    # They must follow all that are kept. If they do not, this index is out of range, and the run fails.
    return first + last.graph.constant(np.zeros(1, np.int64)).take((first - kept).apply("Abs"))


def _given(positions: Value, total: Value) -> Value:
    """A first prompt counts on from its first position, whatever the others say."""
    length, positions = positions.shape[1], positions.cast(np.int64)
    counted = positions.take(0).take(0) + positions.graph.count_up(length)
    return counted.where(total.cast(np.int64).reshape().apply("Equal", length), positions)


def _written(past: Value, new: Value, first: Value, room: Size) -> Value:
    """Put each sequence's new rows after those that it has so far. The rest is zero."""
    (batch, groups, length, size), graph = new.shape, new.graph
    after = (graph.count_up(room).reshape(1, room) - first).reshape(batch, 1, room, 1)
    rows = after.apply("Max", 0).apply("Min", length - 1).expand(batch, groups, room, size)
    fresh = graph.op("GatherElements", new, rows, axis=2).where(after.apply("Less", length), 0)
    return past.pad([0] * 4, [0, 0, room - past.shape[2], 0]).where(after.apply("Less", 0), fresh)


def _for_each_head(x: Value, heads: int) -> Value:
    batch, groups, length, size = x.shape
    return (
        x.unsqueeze(2)
        .expand(batch, groups, heads // groups, length, size)
        .reshape(batch, heads, length, size)
    )


def _mask(places: Value, last: Value, total: Size, causal: int, window: int, dtype: Any) -> Value:
    keys, newest = last.graph.count_up(total), last.reshape(last.shape[0], 1, 1, 1)
    if causal:
        newest = places.reshape(places.shape[0], 1, places.shape[1], 1).apply("Min", newest)
    unseen = keys.apply("Greater", newest)
    if window >= 0:
        unseen = unseen.apply("Or", keys.apply("LessOrEqual", newest - window))
    return last.graph.constant(np.array(-np.inf, dtype)).where(unseen, 0)


def _weights(call: Call, scores: Value, sink: Value | None) -> Value:
    if not sink and call.get("smooth_softmax", -1) != 1:
        return scores.apply("Softmax", axis=-1)
    # As if there were one more key, with this score and a value of zero.
    extra = sink.reshape(1, -1, 1, 1) if sink else call.graph.constant(np.zeros((), scores.dtype))
    top = scores.reduce("ReduceMax", [3], keep=True).apply("Max", extra)
    powers = (scores - top).apply("Exp")
    return powers / (powers.reduce("ReduceSum", [3], keep=True) + (extra - top).apply("Exp"))


REWRITES: dict[str, Rewrite] = {"com.microsoft.GroupQueryAttention": _group_query_attention}
