"""Decides which convolutions take Winograd's method, and makes their nodes."""

import numpy as np

from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.nodes import Node, Spectrum, Weight, Winograd
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.passes import quantisation
from crossdeploy.core.sizes import ceil_divide, product, typical

# Each run transforms the weights again, which pays only over this many pixels.
_FEWEST_PIXELS = {"float32": 128, "int16": 48}


def convolution(b: NodeBuilder, x: Node, weights: Node, sliding: Sliding) -> Node | None:
    """Return None where the plain product is the better way."""
    plain = (sliding.taps, sliding.strides, sliding.dilations) == ((3, 3), (1, 1), (1, 1))
    large = min(map(typical, weights.shape[:2])) >= 32 and min(map(typical, sliding.positions)) >= 4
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
    tiles = x.shape[0] * product(ceil_divide(size, 4) for size in sliding.positions)
    spectrum = b.add(Spectrum, [b.along(x, 1)], (36, tiles, x.shape[1]), 2, dtype, sliding=sliding)
    shape = (x.shape[0], weights.shape[0], *sliding.positions)
    return b.add(Winograd, [spectrum, weights], shape, 1, "float32")
