"""Decides which convolutions take Winograd's method, and makes their nodes."""

import numpy as np

from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.nodes import Node, Spectrum, Weight, Winograd
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.passes import quantisation
from crossdeploy.core.sizes import ceil_divide, fixed, product, typical

# Each run transforms the weights again, which pays only over this many pixels.
_FEWEST_PIXELS = {"float32": 128, "int16": 48}
_MANY_PIXELS = 1024
_MOST_PADDING = 2.2  # times the pixels, which whole tiles for each phase of a dilated layer may come to


def convolution(b: NodeBuilder, x: Node, weights: Node, sliding: Sliding) -> Node | None:
    """Return None where the plain product is the better way."""
    wider = b.traits.wider_winograd
    plain = (sliding.taps, sliding.strides) == ((3, 3), (1, 1)) and (wider or sliding.dilations == (1, 1))
    fewest = 16 if wider and typical(product(sliding.positions)) >= _MANY_PIXELS else 32
    large = min(map(typical, weights.shape[:2])) >= fewest and min(map(typical, sliding.positions)) >= 4
    if not (b.traits.winograd and plain and large and weights.shape[1] % 8 == 0):
        return None
    if not isinstance(weights, Weight):
        return _quantised(b, x, weights, sliding)
    loadable = weights.dtype == "float32" or b.traits.packs_halves
    # Half precision is too coarse for the transforms.
    return _nodes(b, x, weights, sliding, "float32") if b.dtype == "float32" and loadable else None


def _quantised(b: NodeBuilder, x: Node, weights: Node, sliding: Sliding) -> Node | None:
    """A CPU that multiplies bytes, four to a lane, gains nothing from a method that needs 16 bits."""
    image, integers = quantisation.per_tensor(x), quantisation.integer_weights(b, weights, [1, 2, 3])
    if b.traits.codes != "int16" or not image or not integers:
        return None
    image = quantisation.for_dot(b, image)
    if image.zero:
        return None
    total = _nodes(b, image.codes, integers.codes, sliding, "int16")
    factors = b.weight(integers.scales.reshape(1, -1, 1, 1) * np.float32(image.scale))
    return total and b.apply("multiply", total, factors)


def _nodes(b: NodeBuilder, x: Node, weights: Weight, sliding: Sliding, dtype: str) -> Node | None:
    if typical(product(sliding.positions)) < _FEWEST_PIXELS[dtype]:
        return None
    return (_dense if sliding.dilations == (1, 1) else _dilated)(b, x, weights, sliding, dtype)


def _dilated(b: NodeBuilder, x: Node, weights: Weight, sliding: Sliding, dtype: str) -> Node | None:
    """Pixels that are a dilation apart form an image of their own, a phase, whose convolution is plain."""
    if not isinstance(x.size, int):
        return None
    (batch, channels, *_), filters, (tall, wide) = x.shape, weights.shape[0], sliding.dilations
    down, across = map(ceil_divide, sliding.positions, sliding.dilations)
    covered = 16 * tall * wide * ceil_divide(down, 4) * ceil_divide(across, 4)
    if fixed(covered) > _MOST_PADDING * fixed(product(sliding.positions)):
        return None
    padded = (batch, channels, (down + 2) * tall, (across + 2) * wide)
    x = b.pad(b.along(x, 1), (0, 0, *sliding.before), padded, 0)
    x = b.permute(b.reshape(x, (batch, channels, down + 2, tall, across + 2, wide)), [0, 3, 5, 1, 2, 4])
    phases = b.reshape(x, (batch * tall * wide, channels, down + 2, across + 2))
    y = _dense(b, phases, weights, Sliding((3, 3), (1, 1), (1, 1), (0, 0), (down, across)), dtype)
    y = b.permute(b.reshape(y, (batch, tall, wide, filters, down, across)), [0, 3, 4, 1, 5, 2])
    y = b.reshape(y, (batch, filters, down * tall, across * wide))
    return b.slice(b.slice(y, 2, 0, sliding.positions[0]), 3, 0, sliding.positions[1])


def _dense(b: NodeBuilder, x: Node, weights: Weight, sliding: Sliding, dtype: str) -> Node:
    tiles = x.shape[0] * product(ceil_divide(size, 4) for size in sliding.positions)
    spectrum = b.add(Spectrum, [b.along(x, 1)], (36, tiles, x.shape[1]), 2, dtype, sliding=sliding)
    shape = (x.shape[0], weights.shape[0], *sliding.positions)
    return b.add(Winograd, [spectrum, weights], shape, 1, "float32")
