"""Operators that treat each channel alone: depthwise convolution, pooling and reductions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.nodes import Node, NoKernel, Window
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.passes import quantisation
from crossdeploy.compiler.passes.products import float_weights
from crossdeploy.core.sizes import Size, fixed, greatest, least, maximum, product

_WIDEST = 32  # a row of taps is unrolled
_WORTH_A_ROW = 16  # elements: rows this long are reduced where they lie, on every thread


def fits(sliding: Sliding) -> bool:
    return len(sliding.taps) <= 2 and greatest(sliding.taps[-1]) <= _WIDEST


def is_wide_and_global(x: Node, sliding: Sliding) -> bool:
    """Whether a pool that is too wide for a window is just a reduction over space."""
    return (
        not fits(sliding)
        and sliding.taps == x.shape[2:]
        and set(sliding.positions) == {1}
        and not any(sliding.before)
    )


def _window(
    b: NodeBuilder,
    kind: Literal["weigh", "sum", "max"],
    x: Node,
    sliding: Sliding,
    dtype: str,
    weights: Node | None = None,
    zero: float = 0,
) -> Node:
    if not fits(sliding):
        raise NoKernel(f"its window has more than two axes, or is more than {_WIDEST} wide")
    if not isinstance(x.shape[1], int):
        raise NoKernel("the number of its channels is known only at run time")
    shape = (*x.shape[:2], *sliding.positions)
    x = b.along(x, 1)
    if len(sliding.taps) == 1:
        x = b.reshape(x, (*x.shape[:2], 1, x.shape[2]))
        sliding = Sliding(
            (1, *sliding.taps),
            (1, *sliding.strides),
            (1, *sliding.dilations),
            (0, *sliding.before),
            (1, *sliding.positions),
        )
    inputs = [x]
    if weights:
        inputs.append(b.permute(b.reshape(weights, (x.shape[1], product(sliding.taps))), [1, 0]))
    planes = (*x.shape[:2], *sliding.positions)
    return b.reshape(
        b.add(Window, inputs, planes, 1, dtype, kind=kind, sliding=sliding, zero=int(zero)), shape
    )


def depthwise(b: NodeBuilder, x: Node, weights: Node, sliding: Sliding) -> Node:
    quantised = quantisation.per_tensor(x)
    if quantised and (integers := quantisation.integer_weights(b, weights, list(range(1, len(x.shape))))):
        total = _window(b, "weigh", quantised.codes, sliding, "float32", integers.codes, quantised.zero)
        return b.apply(
            "multiply", total, b.weight(integers.scales.swapaxes(0, 1) * np.float32(quantised.scale))
        )
    return _window(b, "weigh", x, sliding, b.dtype, float_weights(b, weights))


def max_pool(b: NodeBuilder, x: Node, sliding: Sliding) -> Node:
    quantised = quantisation.per_tensor(x)
    if quantised and quantised.scale > 0:
        codes = _window(b, "max", quantised.codes, sliding, quantised.codes.dtype)
        return b.apply("dequantize", codes, quantised.zero, quantised.scale)
    return _window(b, "max", x, sliding, x.dtype)


def average_pool(b: NodeBuilder, x: Node, sliding: Sliding, counted_padding: Sequence[int] | None) -> Node:
    """`counted_padding` is the padding after each axis, or None if padding is left out of the count."""
    total = _window(b, "sum", x, sliding, "float32")
    counts = [_taps_counted(b, x, sliding, axis, counted_padding) for axis in range(len(sliding.taps))]
    # One axis at a time: a table for a whole large image would be many megabytes.
    for count in counts:
        total = b.wide.apply("divide", total, count) if isinstance(count, Node) else total
    uniform = product(count for count in counts if not isinstance(count, Node))
    return b.apply("divide", total, uniform)


def _taps_counted(
    b: NodeBuilder, x: Node, sliding: Sliding, axis: int, counted_padding: Sequence[int] | None
) -> Node | Size:
    """How many of the taps along an axis count, at each position. One size stands for all."""
    size, before = x.shape[2 + axis], sliding.before[axis]
    first, end = (0, size) if counted_padding is None else (-before, size + counted_padding[axis])
    if first == -before and greatest(sliding.spans[axis] - before - end) <= 0:
        return sliding.taps[axis]
    rank = len(sliding.taps)
    shape = [sliding.positions[axis] if other == axis else 1 for other in range(-2, rank)]
    if isinstance(size, int):
        starts = np.arange(fixed(sliding.positions[axis])) * sliding.strides[axis] - before
        taps = starts[:, None] + np.arange(fixed(sliding.taps[axis])) * sliding.dilations[axis]
        counts = np.maximum(((taps >= first) & (taps < fixed(end))).sum(axis=1), 1)
        return b.reshape(b.weight(counts.astype("float32")), shape)
    ones = b.copy(b.broadcast(b.number(1), (1, 1, end - first)), 1)
    one = slice(axis, axis + 1)
    along = Sliding(
        sliding.taps[one],
        sliding.strides[one],
        sliding.dilations[one],
        (before + first,),
        sliding.positions[one],
    )
    return b.reshape(b.wide.apply("maximum", _window(b, "sum", ones, along, "float32"), 1), shape)


def reduce(b: NodeBuilder, kind: Literal["sum", "max"], x: Node, axes: list[int]) -> Node:
    """The sum or max over `axes`, each of which is left with one element."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    reduced = [axis for axis in sorted(axes) if x.shape[axis] != 1]
    if not reduced:
        return x
    if reduced == [x.lane]:
        return b.reduce(kind, x)
    if kind == "max" and x.lane in reduced and least(x.width) >= _WORTH_A_ROW:
        return reduce(b, kind, b.reduce(kind, x), reduced)
    count = product(x.shape[axis] for axis in reduced)
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    if x.lane in reduced or x.width == 1 or not isinstance(x.width, int):
        rows = b.reshape(b.permute(x, kept + reduced), (product(shape), count))
        return b.reshape(b.reduce(kind, b.along(rows, 1)), shape)
    kept.remove(x.lane)
    columns = b.permute(x, [*kept, x.lane, *reduced])
    columns = b.reshape(columns, (product(x.shape[axis] for axis in kept), x.width, count, 1))
    result = _window(b, kind, columns, Sliding((count, 1), (1, 1), (1, 1), (0, 0), (1, 1)), "float32")
    order = [*kept, x.lane]
    result = b.reshape(result, [x.shape[axis] for axis in order])
    return b.reshape(b.permute(result, [order.index(axis) for axis in sorted(order)]), shape)


def mean(b: NodeBuilder, x: Node, axes: list[int]) -> Node:
    """The standard leaves the mean of nothing open, and ONNX Runtime makes it 0."""
    return b.wide.apply(
        "divide", reduce(b, "sum", x, axes), maximum(product(x.shape[axis] for axis in axes), 1)
    )
