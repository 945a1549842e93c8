"""Operators that treat each channel alone: depthwise convolution, pooling and reductions."""

from math import prod

import numpy as np

from crossdeploy.compiler.ir.nodes import Builder, Node, Unsupported
from crossdeploy.compiler.ir.sliding import Shape, Sliding
from crossdeploy.compiler.passes import quantisation
from crossdeploy.compiler.passes.products import float_weights

_WIDEST = 32  # a row of taps is unrolled


def fits(sliding: Sliding) -> bool:
    return len(sliding.taps) <= 2 and sliding.taps[-1] <= _WIDEST


def _window(
    b: Builder, kind: str, x: Node, sliding: Sliding, dtype: str, weights: Node | None = None, zero: float = 0
) -> Node:
    if not fits(sliding):
        raise Unsupported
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
        inputs.append(b.permute(b.reshape(weights, (x.shape[1], prod(sliding.taps))), [1, 0]))
    result = b.node("window", inputs, (*x.shape[:2], *sliding.positions), 1, (kind, sliding, zero), dtype)
    return b.reshape(result, shape)


def depthwise(b: Builder, x: Node, weights: Node, sliding: Sliding) -> Node:
    quantised = quantisation.per_tensor(x)
    if quantised and (integers := quantisation.integer_weights(weights, list(range(1, len(x.shape))))):
        codes, scales = integers
        total = _window(b, "weigh", quantised.codes, sliding, "float32", b.constant(codes), quantised.zero)
        return b.apply("multiply", total, b.constant(scales.swapaxes(0, 1) * np.float32(quantised.scale)))
    return _window(b, "weigh", x, sliding, b.dtype, float_weights(b, weights))


def max_pool(b: Builder, x: Node, sliding: Sliding) -> Node:
    quantised = quantisation.per_tensor(x)
    if quantised and quantised.scale > 0:
        codes = _window(b, "max", quantised.codes, sliding, quantised.codes.dtype)
        return b.apply("dequantize", codes, quantised.zero, quantised.scale)
    return _window(b, "max", x, sliding, x.dtype)


def average_pool(b: Builder, x: Node, sliding: Sliding, counted_padding: Shape | None) -> Node:
    """`counted_padding` is the padding after each axis, or None if padding is left out of the count."""
    counts = []
    for axis, size in enumerate(x.shape[2:]):
        starts = np.arange(sliding.positions[axis]) * sliding.strides[axis] - sliding.before[axis]
        taps = starts[:, None] + np.arange(sliding.taps[axis]) * sliding.dilations[axis]
        counted = (
            (taps >= 0) & (taps < size) if counted_padding is None else taps < size + counted_padding[axis]
        )
        counts.append(np.maximum(counted.sum(axis=1), 1).astype("float32"))
    total = _window(b, "sum", x, sliding, "float32")
    if all(count.min() == count.max() for count in counts):
        return b.apply("divide", total, float(prod(count[0] for count in counts)))
    # One axis at a time: a table for a whole large image would be many megabytes.
    for count in np.ix_(*counts):
        total = b.apply("divide", total, b.constant(count), dtype="float32")
    return total


def reduce(b: Builder, kind: str, x: Node, axes: list[int]) -> Node:
    """The sum or max over `axes`, each of which is left with one element."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    reduced = [axis for axis in sorted(axes) if x.shape[axis] > 1]
    if not reduced:
        return x
    if reduced == [x.lane]:
        return b.reduce(f"row_{kind}", x)
    count = prod(x.shape[axis] for axis in reduced)
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    if x.lane in reduced or x.width == 1:
        rows = b.reshape(b.permute(x, kept + reduced), (x.size // count, count))
        return b.reshape(b.reduce(f"row_{kind}", b.along(rows, 1)), shape)
    kept.remove(x.lane)
    columns = b.reshape(
        b.permute(x, [*kept, x.lane, *reduced]), (x.size // count // x.width, x.width, count, 1)
    )
    result = _window(b, kind, columns, Sliding((count, 1), (1, 1), (1, 1), (0, 0), (1, 1)), "float32")
    order = [*kept, x.lane]
    result = b.reshape(result, [x.shape[axis] for axis in order])
    return b.reshape(b.permute(result, [order.index(axis) for axis in sorted(order)]), shape)


def mean(b: Builder, x: Node, axes: list[int]) -> Node:
    return b.apply("divide", reduce(b, "sum", x, axes), prod(x.shape[axis] for axis in axes), dtype="float32")
