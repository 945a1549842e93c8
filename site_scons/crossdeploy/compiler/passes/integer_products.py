"""MatMulInteger and ConvInteger, whose zero points may be known only at run time. The sums are exact."""

import math

import numpy as np

from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.nodes import Node, NoKernel, Weight
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.passes import products, quantisation, windows
from crossdeploy.core.sizes import Size, fixed, greatest, product

# The longest sums that float32 holds exactly: of bytes times bytes, times half bytes, and alone.
_BYTE_PRODUCTS, _NIBBLE_PRODUCTS, _BYTES = (2**24 // 255 // most for most in (255, 16, 1))


def _less(b: NodeBuilder, total: Node, first: Node | float, second: Node | float) -> Node:
    if 0 in (x.scalar if isinstance(x, Node) else x for x in (first, second)):
        return total
    return b.apply("subtract_product", total, first, second, dtype="int32")


def _require_short(depth: Size, most: int) -> None:
    if greatest(depth) > most:
        raise NoKernel(f"its sums have more than {most:,} terms")


def _signed(b: NodeBuilder, codes: Weight, zeros: np.ndarray) -> tuple[Weight, np.ndarray]:
    """Return the weights as int8, around zero if they then still fit."""
    wide, zeros = codes.array.astype("int16"), zeros.astype("int16")
    centred = wide - zeros
    shift = (
        zeros if centred.min() >= -128 and centred.max() <= 127 else np.int16(128 * (codes.dtype == "uint8"))
    )
    return b.weight((wide - shift).astype("int8"), codes.name), zeros - shift


def _exact(b: NodeBuilder, left: Node, zero: Node, codes: Weight, zeros: np.ndarray) -> Node:
    """The sum of (left - zero) * (codes - zeros), in terms of the plain sums of each side and of both."""
    _require_short(depth := left.shape[-1], _BYTES)
    codes, zeros = _signed(b, codes, zeros)
    column_sums = b.weight(codes.array.sum(axis=-2, keepdims=True, dtype="int32"))
    total = _less(b, products.matrix_product(b, left, codes, "int32"), zero, column_sums)
    if not zeros.any():
        return total
    ones = b.weight(np.ones((*codes.array.shape[:-1], 1), "int8"))
    row_sums = _less(b, products.matrix_product(b, left, ones, "int32"), zero, fixed(depth))
    return _less(b, total, row_sums, b.weight(zeros.astype("int32")))


def _in_float(b: NodeBuilder, left: Node, right: Node) -> Node:
    """Of two tensors that are known only at run time. Long sums take each half of a byte by itself."""
    if greatest(left.shape[-1]) <= _BYTE_PRODUCTS:
        return products.matmul(b, left, right)
    _require_short(left.shape[-1], _NIBBLE_PRODUCTS)
    high = b.apply("round_small", b.apply("multiply", right, 1 / 16))
    low = b.apply("subtract", right, b.apply("multiply", high, 16))
    return _less(b, products.matmul(b, left, low), products.matmul(b, left, high), -16)


def matmul(b: NodeBuilder, left: Node, zero: Node, right: Node, right_zero: Node) -> Node:
    if len(right.shape) == 1:
        right = b.reshape(right, (right.size, 1))
    if not (isinstance(right, Weight) and isinstance(right_zero, Weight) and zero.size == 1):
        zero = b.reshape(zero, (zero.size, 1)) if len(zero.shape) == 1 and zero.size != 1 else zero
        return _in_float(b, b.apply("subtract", left, zero), b.apply("subtract", right, right_zero))
    left, zero = quantisation.as_stored(b, left, b.reshape(zero, (1,)))
    if product(right.shape[:-2]) == 1:
        left = b.reshape(left, (product(left.shape[:-1]), left.shape[-1]))
    rank = 2 if product(right.shape[:-2]) == 1 else max(len(left.shape), len(right.shape))
    codes, zeros = (x.array.reshape((*[1] * rank, *x.array.shape)[-rank:]) for x in (right, right_zero))
    left = b.reshape(left, (1,) * (rank - len(left.shape)) + left.shape)
    return _exact(b, left, zero, b.weight(codes, right.name), zeros)


def convolution(
    b: NodeBuilder, x: Node, zero: Node, weights: Weight, weights_zero: Weight, sliding: Sliding, groups: int
) -> Node:
    x, zero = quantisation.as_stored(b, x, b.reshape(zero, (1,)))
    filters, taps = len(weights.array), math.prod(weights.array.shape[2:])
    zeros = np.broadcast_to(weights_zero.array.ravel(), filters)
    if 1 < groups == x.shape[1] == filters and windows.fits(sliding) and taps <= _BYTE_PRODUCTS:
        centred = weights.array.astype("int16") - zeros.reshape(-1, *[1] * (len(x.shape) - 1))
        halves = b.weight(centred.astype("float16"), weights.name)
        return windows.depthwise(b, b.apply("subtract", x, zero), halves, sliding)
    x = b.along(x, 1)
    if zero.scalar is None and (shape := products.padded_shape(x, sliding)) != x.shape:
        # Padding is a constant, so it is put in while the zero point is taken out.
        around_zero = b.apply("subtract", x, zero, dtype="int16")
        x = b.apply("add", b.pad(around_zero, (0, 0, *sliding.before), shape, 0), zero, dtype=x.dtype)
        sliding = Sliding(
            sliding.taps, sliding.strides, sliding.dilations, (0,) * len(shape[2:]), sliding.positions
        )
    rows = products.patch_rows(b, x, sliding, groups, zero.scalar or 0, planar=False)
    codes = products.filter_matrices(b, weights, groups, planar=False)
    assert isinstance(codes, Weight)
    return products.as_image(
        b, _exact(b, rows, zero, codes, zeros.reshape(groups, 1, -1)), x.shape[0], sliding
    )
