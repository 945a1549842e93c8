"""Matrix products, and the convolutions that are products of a view of their input."""

from dataclasses import replace
from math import prod

import numpy as np

from crossdeploy.compiler.ir.nodes import Builder, Node, Unsupported
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.passes import quantisation, winograd

# An image with fewer channels than this is cheaper to read plane by plane than to transpose.
FEW_CHANNELS = 5


def float_weights(b: Builder, weights: Node) -> Node:
    """Weights in a type that a kernel can load cheaply. Narrow ones stay narrow in the file."""
    if weights.op == "constant" and b.dtype == "float16":
        return b.constant(weights.detail.astype("float16"))
    if weights.dtype == b.dtype or (weights.op == "constant" and b.machine.half_conversion):
        return weights
    return b.copy(weights, dtype=b.dtype)


def _product(b: Builder, left: Node, right: Node) -> Node:
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    dtype = "float32" if right.dtype == "int8" else b.dtype
    return b.node("product", [left, right], shape, len(shape) - 1, dtype=dtype)


def _integer_product(
    b: Builder, left: quantisation.Quantised, weights: np.ndarray, scales: np.ndarray
) -> Node:
    total = _product(b, left.codes, b.constant(weights))
    if left.zero:
        excess = weights.sum(axis=-2, keepdims=True, dtype="int64") * int(left.zero)
        total = b.apply("subtract", total, b.constant(excess.astype("float32")), dtype="float32")
    return b.apply("multiply", total, b.constant(scales * np.float32(left.scale)))


def float_input(b: Builder, x: Node) -> Node:
    return x if x.dtype == b.dtype else b.copy(x, dtype=b.dtype)


def matmul(b: Builder, left: Node, right: Node) -> Node:
    """NumPy's matmul, but the result keeps the axes of one element that vectors are given."""
    if len(right.shape) == 1:
        right = b.reshape(right, (right.size, 1))
    if prod(right.shape[:-2]) == 1:
        left = b.reshape(left, (left.size // left.shape[-1], left.shape[-1]))
        right = b.reshape(right, right.shape[-2:])
    rank = max(len(left.shape), len(right.shape))
    left, right = (b.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in (left, right))
    quantised = quantisation.per_tensor(left)
    if quantised and (weights := quantisation.integer_weights(right, [-2])):
        return _integer_product(b, quantisation.for_dot(b, quantised), *weights)
    return _product(b, float_input(b, left), float_weights(b, right))


def convolution(b: Builder, x: Node, weights: Node, sliding: Sliding, groups: int) -> Node:
    """`x` is [batch, channel, *space] and `weights` [filter, channel of the group, *taps]."""
    batch, filters, space = x.shape[0], weights.shape[0], len(sliding.taps)
    if groups == 1 and (result := winograd.convolution(b, x, weights, sliding)):
        return result
    quantised = quantisation.per_tensor(x)
    if quantised and not quantisation.integer_weights(weights, list(range(1, space + 2))):
        quantised = None
    planar = not quantised and x.lane != 1 and x.shape[1] < FEW_CHANNELS
    if quantised:
        quantised = quantisation.for_dot(b, quantised)
    x = quantised.codes if quantised else float_input(b, x)
    x = _patches(b, x if planar else b.along(x, 1), sliding, quantised.zero if quantised else 0.0)

    # The depth of the product runs through the input in the order that it has in memory.
    def depth(channel: int, first_tap: int) -> list[int]:
        taps = list(range(first_tap, first_tap + space))
        return [channel, *taps] if planar else [*taps, channel]

    x = b.reshape(x, (batch, groups, weights.shape[1], *x.shape[2:]))
    x = b.permute(x, [1, 0, *range(3, 3 + space), *depth(2, 3 + space)])
    x = b.reshape(x, (groups, batch * prod(sliding.positions), prod(weights.shape[1:])))
    weights = b.reshape(weights, (groups, filters // groups, *weights.shape[1:]))
    weights = b.permute(weights, [0, *depth(2, 3), 1])
    weights = b.reshape(weights, (groups, x.shape[2], filters // groups))
    if quantised and (integers := quantisation.integer_weights(weights, [1])):
        result = _integer_product(b, replace(quantised, codes=x), *integers)
    else:
        result = _product(b, x, float_weights(b, weights))
    result = b.reshape(b.permute(result, [1, 0, 2]), (batch, *sliding.positions, filters))
    return b.permute(result, [0, space + 1, *range(1, space + 1)])


def _patches(b: Builder, x: Node, sliding: Sliding, fill: float) -> Node:
    axes = zip(sliding.spans, x.shape[2:], sliding.before, strict=True)
    padded = (*x.shape[:2], *(max(span, size + before) for span, size, before in axes))
    if padded != x.shape:
        x = b.pad(x, (0, 0, *sliding.before), padded, fill)
    shape = (*x.shape[:2], *sliding.positions, *sliding.taps)
    return b.node("patches", [x], shape, x.lane, (sliding.strides, sliding.dilations), x.dtype)


def transposed_convolution(b: Builder, x: Node, weights: Node, sliding: Sliding, groups: int) -> Node:
    """`weights` is [channel, filter of the group, *taps], and `sliding.positions` the output's size."""
    batch, channels, *size = x.shape
    space, ones = len(size), (1,) * len(size)
    filters = weights.shape[1] * groups
    tiled = tuple(count * taps for count, taps in zip(size, sliding.taps, strict=True))
    plain = groups == 1 and sliding.dilations == ones and not any(sliding.before)
    if plain and sliding.taps == sliding.strides and sliding.positions == tiled:
        # No two inputs reach the same output: one product gives every tap, and a view interleaves them.
        weights = b.permute(weights, [*range(2, 2 + space), 1, 0])
        weights = b.reshape(weights, (weights.size // channels, channels, *ones))
        result = convolution(b, x, weights, Sliding(ones, ones, ones, (0,) * space, tuple(size)), 1)
        result = b.permute(result, [0, *range(2, 2 + space), 1])
        result = b.reshape(result, (batch, *size, *sliding.taps, filters))
        pairs = [axis for position in range(1, space + 1) for axis in (position, position + space)]
        return b.reshape(b.permute(result, [0, 2 * space + 1, *pairs]), (batch, filters, *tiled))

    # Otherwise it is a convolution, with mirrored weights, of the input spread out with zeros.
    dense = replace(sliding, strides=ones, before=(0,) * space)
    axes = zip(sliding.taps, sliding.dilations, sliding.before, strict=True)
    before = tuple((taps - 1) * dilation - padding for taps, dilation, padding in axes)
    if min(before) < 0:
        raise Unsupported
    ends = (
        start + (count - 1) * step + 1
        for start, count, step in zip(before, size, sliding.strides, strict=True)
    )
    shape = (batch, channels, *(max(pair) for pair in zip(dense.spans, ends, strict=True)))
    x = b.pad(b.along(x, 1), (0, 0, *before), shape, 0.0, (1, 1, *sliding.strides))
    weights = b.slice(weights, [slice(None)] * 2 + [slice(None, None, -1)] * space)
    weights = b.reshape(weights, (groups, channels // groups, *weights.shape[1:]))
    weights = b.permute(weights, [0, 2, 1, *range(3, 3 + space)])
    return convolution(b, x, b.reshape(weights, (filters, channels // groups, *sliding.taps)), dense, groups)
