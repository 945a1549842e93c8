"""Matrix products, and the convolutions that are products of a view of their input."""

from dataclasses import replace

import numpy as np

from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.nodes import Convolution, MatrixProduct, Node, NoKernel, Patches, Weight
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.ir.views import Shape
from crossdeploy.compiler.passes import quantisation, winograd
from crossdeploy.compiler.passes.quantisation import IntegerWeights, Quantised
from crossdeploy.core import sizes
from crossdeploy.core.sizes import Size, fixed, maximum, product

# An image with fewer channels than this is cheaper to read plane by plane than to transpose.
_FEW_CHANNELS = 5


def float_weights(b: NodeBuilder, weights: Node) -> Node:
    """Weights in a type that a kernel can load cheaply. Narrow ones stay narrow in the file."""
    if isinstance(weights, Weight) and b.dtype == "float16":
        return b.weight(weights.array.astype("float16"), weights.name)
    if weights.dtype == b.dtype or (isinstance(weights, Weight) and b.traits.half_conversion):
        return weights
    return b.copy(weights, dtype=b.dtype)


def _right_side(b: NodeBuilder, weights: Node) -> Node:
    packed = isinstance(weights, Weight) and weights.dtype == "float16" and b.traits.packs_halves
    return weights if packed else float_weights(b, weights)


def _float_input(b: NodeBuilder, x: Node) -> Node:
    return x if x.dtype == b.dtype else b.copy(x, dtype=b.dtype)


def matrix_product(b: NodeBuilder, left: Node, right: Node, dtype: str = "") -> Node:
    batch = sizes.broadcast(left.shape[:-2], right.shape[:-2])
    if batch is None or left.shape[-1] != right.shape[-2]:
        raise NoKernel("the sizes of its operands may differ")
    shape = (*batch, left.shape[-2], right.shape[-1])
    dtype = dtype or ("float32" if right.dtype == "int8" else "")
    return b.add(MatrixProduct, [left, right], shape, len(shape) - 1, dtype)


def _integer_product(b: NodeBuilder, left: Quantised, weights: IntegerWeights) -> Node:
    total = matrix_product(b, left.codes, weights.codes)
    if left.zero:
        excess = weights.codes.array.sum(axis=-2, keepdims=True, dtype="int64") * int(left.zero)
        total = b.wide.apply("subtract", total, b.weight(excess.astype("float32")))
    return b.apply("multiply", total, b.weight(weights.scales * np.float32(left.scale)))


def matmul(b: NodeBuilder, left: Node, right: Node) -> Node:
    """NumPy's matmul, but the result keeps the axes of one element that vectors are given."""
    if len(right.shape) == 1:
        right = b.reshape(right, (right.size, 1))
    if product(right.shape[:-2]) == 1:
        left = b.reshape(left, (product(left.shape[:-1]), left.shape[-1]))
        right = b.reshape(right, right.shape[-2:])
    rank = max(len(left.shape), len(right.shape))
    left, right = (b.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in (left, right))
    quantised = quantisation.per_tensor(left)
    if quantised and (weights := quantisation.integer_weights(b, right, [-2])):
        return _integer_product(b, quantisation.for_dot(b, quantised), weights)
    return matrix_product(b, _float_input(b, left), _right_side(b, right))


def convolution(b: NodeBuilder, x: Node, weights: Node, sliding: Sliding, groups: int) -> Node:
    """`x` is [batch, channel, *space] and `weights` [filter, channel of the group, *taps]."""
    if groups == 1 and (result := winograd.convolution(b, x, weights, sliding)):
        return result
    in_place = b.traits.convolves_in_place and not quantisation.per_tensor(x)
    result = (_in_place if in_place else _of_patches)(b, x, weights, sliding, groups)
    return as_image(b, result, x.shape[0], sliding)


def as_image(b: NodeBuilder, result: Node, batch: Size, sliding: Sliding) -> Node:
    """From [group, pixel, filter] to [batch, filter, *space]."""
    filters, space = result.shape[0] * result.shape[2], len(sliding.taps)
    result = b.reshape(b.permute(result, [1, 0, 2]), (batch, *sliding.positions, filters))
    return b.permute(result, [0, space + 1, *range(1, space + 1)])


def filter_matrices(b: NodeBuilder, weights: Node, groups: int, planar: bool) -> Node:
    """Return [group, depth, filter]. The depth has channels innermost, unless `planar`."""
    filters, taps = weights.shape[0] // groups, list(range(3, len(weights.shape) + 1))
    depth = product(weights.shape[1:])
    weights = b.reshape(weights, (groups, filters, *weights.shape[1:]))
    return b.reshape(
        b.permute(weights, [0, *([2, *taps] if planar else [*taps, 2]), 1]), (groups, depth, filters)
    )


def _in_place(b: NodeBuilder, x: Node, weights: Node, sliding: Sliding, groups: int) -> Node:
    x = _float_input(b, x)
    x = x if fixed(x.shape[1]) < _FEW_CHANNELS else b.along(x, 1)
    weights = float_weights(b, filter_matrices(b, weights, groups, planar=False))
    shape = (groups, x.shape[0] * product(sliding.positions), weights.shape[2])
    return b.add(Convolution, [x, weights], shape, 2, sliding=sliding)


def _of_patches(b: NodeBuilder, x: Node, weights: Node, sliding: Sliding, groups: int) -> Node:
    space = len(sliding.taps)
    quantised = quantisation.per_tensor(x)
    if quantised and not quantisation.integer_weights(b, weights, list(range(1, space + 2))):
        quantised = None
    planar = not quantised and x.lane != 1 and fixed(x.shape[1]) < _FEW_CHANNELS
    if quantised:
        quantised = quantisation.for_dot(b, quantised)
    x = quantised.codes if quantised else _float_input(b, x)
    x = patch_rows(b, x, sliding, groups, quantised.zero if quantised else 0.0, planar)
    weights = filter_matrices(b, weights, groups, planar)
    if quantised and (integers := quantisation.integer_weights(b, weights, [1])):
        return _integer_product(b, replace(quantised, codes=x), integers)
    return matrix_product(b, x, _right_side(b, weights))


def patch_rows(b: NodeBuilder, x: Node, sliding: Sliding, groups: int, fill: float, planar: bool) -> Node:
    """Return [group, pixel, depth]. The depth runs through the image in the order that it has in memory."""
    batch, channels, space = x.shape[0], x.shape[1] // groups, len(sliding.taps)
    x = _patches(b, x if planar else b.along(x, 1), sliding, fill)
    taps = list(range(3 + space, 3 + 2 * space))
    x = b.reshape(x, (batch, groups, channels, *x.shape[2:]))
    x = b.permute(x, [1, 0, *range(3, 3 + space), *([2, *taps] if planar else [*taps, 2])])
    return b.reshape(x, (groups, batch * product(sliding.positions), channels * product(sliding.taps)))


def padded_shape(x: Node, sliding: Sliding) -> Shape:
    axes = zip(sliding.spans, x.shape[2:], sliding.before, strict=True)
    return (*x.shape[:2], *(maximum(span, size + before) for span, size, before in axes))


def _patches(b: NodeBuilder, x: Node, sliding: Sliding, fill: float) -> Node:
    if (padded := padded_shape(x, sliding)) != x.shape:
        x = b.pad(x, (0, 0, *sliding.before), padded, fill)
    shape = (*x.shape[:2], *sliding.positions, *sliding.taps)
    return b.add(Patches, [x], shape, x.lane, x.dtype, sliding=sliding)


def transposed_convolution(b: NodeBuilder, x: Node, weights: Node, sliding: Sliding, groups: int) -> Node:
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
    before = tuple((fixed(taps) - 1) * dilation - padding for taps, dilation, padding in axes)
    if min(before) < 0:
        raise NoKernel("its padding is wider than its filter")
    ends = (
        start + (count - 1) * step + 1
        for start, count, step in zip(before, size, sliding.strides, strict=True)
    )
    shape = (batch, channels, *map(maximum, dense.spans, ends))
    x = b.pad(b.along(x, 1), (0, 0, *before), shape, 0.0, (1, 1, *sliding.strides))
    for axis, taps in enumerate(sliding.taps, 2):
        weights = b.slice(weights, axis, taps - 1, taps, -1)
    weights = b.reshape(weights, (groups, channels // groups, *weights.shape[1:]))
    weights = b.permute(weights, [0, 2, 1, *range(3, 3 + space)])
    return convolution(b, x, b.reshape(weights, (filters, channels // groups, *sliding.taps)), dense, groups)
