"""Attention, and the other parts of transformers that ONNX Runtime's optimiser fuses."""

import numpy as np

from compiler.differential.drawing import Data


def _sizes(d):
    """Return the batch, the length, the number of heads and the size of each."""
    d.special = False
    return d.pick(1, 2), d.between(1, 4), d.pick(1, 2, 4), d.pick(2, 4, 6)


def _small(d, position, *shape):
    return d.finite(position, shape, -0.9, 0.9)


def attention(d):
    batch, length, heads, size = _sizes(d)
    groups, keys, past, width = d.pick(1, heads), d.between(1, 4), d.pick(0, 0, 2), d.pick(size, 3)
    d.types["T2"], d.types["U"] = d.dtype(), d.pick(d.dtype(), np.dtype(bool))
    shapes = [(batch, heads, length, size), (batch, groups, keys, size), (batch, groups, keys, width)]
    if d.chance():
        d.set(q_num_heads=heads, kv_num_heads=groups)
        shapes = [(b, n, h * s) for b, h, n, s in shapes]
    mask = d.finite(3, d.pick((length, past + keys), (batch, 1, length, past + keys)))
    mask.array[..., 0] = 1
    d.maybe("left_window_size", -1, 4)
    d.maybe("right_window_size", -1, 1)
    d.outputs = d.pick(3, 4) if past else 1
    d.maybe("qk_matmul_output_mode", 0, 3)
    caches = [(batch, groups, past, size), (batch, groups, past, width)] if past else []
    return [*(_small(d, 0, *shape) for shape in shapes), d.optional(mask), *caches]


def rotary(d):
    batch, length, heads, size = _sizes(d)
    turned = d.maybe("rotary_embedding_dim", 0, 2) or size
    x = d.pick((batch, heads, length, size), (batch, length, heads * size))
    d.set(num_heads=heads)
    if d.schema.domain:
        d.set(scale=None)
        positions = d.finite(1, d.pick((1,), (batch, length)), 0, 4)
        return [x, positions, (9, turned // 2), (9, turned // 2)]
    if d.chance():
        return [x, (batch, length, turned // 2), (batch, length, turned // 2)]
    return [x, (9, turned // 2), (9, turned // 2), d.finite(3, (batch, length), 0, 8)]


def linear_attention(d):
    batch, length, heads, size = _sizes(d)
    groups, d.outputs = d.pick(1, heads), 2
    d.types["S"] = d.dtype()
    d.set(q_num_heads=heads, kv_num_heads=groups)
    rule = d.maybe("update_rule", "linear", "gated", "delta", default="gated_delta")
    return [
        *(_small(d, 0, batch, length, width) for width in (heads * size, groups * size, groups * 3)),
        d.optional(_small(d, 0, batch, groups, size, 3)),
        d.finite(0, (batch, length, groups * d.pick(1, size)), -1, 0) if "gated" in rule else None,
        d.finite(0, (batch, length, d.pick(1, groups)), 0, 1) if "delta" in rule else None,
    ]


def _mask(d, batch, length, total):
    """Return one of ONNX Runtime's forms of mask. Each row keeps its first key."""
    ends = np.array(d.between(1, total, batch), np.int32)
    rows = (d.random.random((batch, length, total)) < 0.6).astype(np.int32)
    rows[..., 0] = 1
    return d.optional(Data(d.pick(ends, np.concatenate([ends, ends * 0]), rows[:, 0], rows)))


def fused_attention(d):
    batch, length, heads, size = _sizes(d)
    past, features = d.pick(0, 0, 2), d.size()
    widths = [heads * size] * 3
    if not past:
        widths = d.maybe("qkv_hidden_sizes", None, [heads * size, heads * size, heads * 3], default=widths)
    d.set(num_heads=heads)
    d.maybe("mask_filter_value", -1e4, -2.0)
    d.outputs = 2 if past else 1
    return [
        _small(d, 0, batch, length, features),
        _small(d, 0, features, sum(widths)),
        _small(d, 0, sum(widths)),
        _mask(d, batch, length, past + length),
        _small(d, 0, 2, batch, heads, past, size) if past else None,
        None if past else d.optional(_small(d, 0, d.pick(1, batch), d.pick(1, heads), length, length)),
    ]


def quantised_attention(d):
    batch, length, heads, size = _sizes(d)
    features, width = d.size(), 3 * heads * size
    d.set(num_heads=heads)
    each = d.pick((), (width,))
    return [
        d.finite(0, (batch, length, features), 0, 60),
        d.finite(1, (features, width), -60, 60),
        _small(d, 2, width),
        0.02,
        d.finite(4, each, 0.01, 0.02).array,
        _mask(d, batch, length, length),
        d.optional(d.finite(0, (), 0, 60)),
        d.optional(d.finite(1, each, -9, 9).array),
    ]


def multi_head_attention(d):
    batch, length, heads, size = _sizes(d)
    past, width = d.pick(0, 0, 2), heads * size
    keys = length if d.maybe("unidirectional") or past else d.between(1, 4)
    d.set(num_heads=heads)
    d.outputs = 3 if past else 1
    split = not past and not d.attributes["unidirectional"] and d.chance(0.25)
    mask = _mask(d, batch, length, past + keys)
    return [
        _small(d, 0, batch, length, width),
        *(_small(d, 0, *((batch, heads, keys, size) if split else (batch, keys, width))) for _ in "kv"),
        None if split else d.optional(_small(d, 0, 3 * width)),
        mask if mask and mask.array.shape != (2 * batch,) else None,
        d.optional(_small(d, 0, d.pick(1, batch), heads, length, past + keys)),
        *(_small(d, 0, batch, heads, past, size) for _ in "kv" if past),
    ]


def group_query_attention(d):
    (batch, length, heads, _), size = _sizes(d), 16
    groups, past = d.pick(1, heads), d.pick(0, 3) if batch == 1 or length == 1 else 0
    d.attributes.clear()
    d.set(num_heads=heads, kv_num_heads=groups)
    d.maybe("local_window_size", 2)
    d.maybe("softcap", 1.5)
    d.types["T_CACHE"], d.outputs = d.dtype(), 3
    return [
        *(_small(d, 0, batch, length, count * size) for count in (heads, groups, groups)),
        *(_small(d, 0, batch, groups, past, size) if past else None for _ in "kv"),
        Data(np.full(batch, past + length - 1, np.int32)),
        np.array(past + length, np.int32),
        *((_small(d, 0, 8, size // 2) for _ in "cs") if d.maybe("do_rotary", 1) else ()),
    ]


def skip_norm(d):
    shape = d.shape(2, 3, sizes=(2, 3, 8, 19))
    d.special, d.outputs = False, d.pick(1, 4)
    d.unused = (1, 2)  # the statistics, which ONNX Runtime keeps for training
    skip = d.pick(shape, shape[1:], (1, *shape[1:])) if len(shape) == 3 else shape
    return [shape, skip, shape[-1:], d.optional(shape[-1:]), d.optional(shape[-1:])]


def embed_norm(d):
    batch, length, _, width = _sizes(d)
    tokens, segments = (batch, length), d.chance()
    d.outputs = d.pick(2, 3)
    mask = np.arange(length) < np.array(d.between(1, length, batch))[:, None]
    return [
        d.finite(0, tokens, 0, 8),
        d.finite(0, tokens, 0, 1) if segments else None,
        (9, width),
        (6, width),
        (2, width) if segments else None,
        (width,),
        (width,),
        d.optional(Data(mask.astype(np.int32))),
        d.optional(d.finite(0, d.pick(tokens, (1, length)), 0, 5)),
    ]


RECIPES = {
    "Attention": attention,
    "LinearAttention": linear_attention,
    "RotaryEmbedding ms.RotaryEmbedding": rotary,
    "ms.Attention": fused_attention,
    "ms.EmbedLayerNormalization": embed_norm,
    "ms.GroupQueryAttention": group_query_attention,
    "ms.MultiHeadAttention": multi_head_attention,
    "ms.QAttention": quantised_attention,
    "ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization": skip_norm,
}
