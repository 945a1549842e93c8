"""Decides which convolutions take Winograd's method, and makes their nodes."""

from math import ceil, prod

import numpy as np

from crossdeploy.compiler.ir.nodes import Builder, Node
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.passes import quantisation

# Each run transforms the weights again, which pays only over this many pixels.
_FEWEST_PIXELS = {"float32": 128, "int16": 48}


def convolution(b: Builder, x: Node, weights: Node, sliding: Sliding) -> Node | None:
    """Return None where the plain product is the better way."""
    plain = (sliding.taps, sliding.strides, sliding.dilations) == ((3, 3), (1, 1), (1, 1))
    large = min(weights.shape[:2]) >= 32 and min(sliding.positions) >= 4
    if not (b.machine.winograd and plain and large and weights.shape[1] % 8 == 0):
        return None
    if weights.op != "constant":
        return _quantised(b, x, weights, sliding)
    loadable = weights.dtype == "float32" or b.machine.half_conversion
    # Half precision is too coarse for the transforms.
    return _nodes(b, x, weights, sliding, "float32") if b.dtype == "float32" and loadable else None


def _quantised(b: Builder, x: Node, weights: Node, sliding: Sliding) -> Node | None:
    """A CPU that multiplies bytes, four to a lane, gains nothing from a method that needs 16 bits."""
    image, integers = quantisation.per_tensor(x), quantisation.integer_weights(weights, [1, 2, 3])
    if b.machine.dot.activation != "int16" or not image or not integers:
        return None
    image, (codes, scales) = quantisation.for_dot(b, image), integers
    if image.zero:
        return None
    total = _nodes(b, image.codes, b.constant(codes), sliding, "int16")
    factors = b.constant(scales.reshape(1, -1, 1, 1) * np.float32(image.scale))
    return total and b.apply("multiply", total, factors)


def _nodes(b: Builder, x: Node, weights: Node, sliding: Sliding, dtype: str) -> Node | None:
    if prod(sliding.positions) < _FEWEST_PIXELS[dtype]:
        return None
    tiles = x.shape[0] * prod(ceil(size / 4) for size in sliding.positions)
    spectrum = b.node("spectrum", [b.along(x, 1)], (36, tiles, x.shape[1]), 2, sliding, dtype)
    shape = (x.shape[0], weights.shape[0], *sliding.positions)
    return b.node("winograd", [spectrum, weights], shape, 1, dtype="float32")
