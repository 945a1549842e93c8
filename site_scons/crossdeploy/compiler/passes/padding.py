"""Folds an explicit Pad into the convolution or pool that reads it, as TensorFlow's exports need."""

from dataclasses import replace

from crossdeploy.compiler.ir.nodes import Node, Pad
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.core.sizes import fixed


def unpadded(x: Node, sliding: Sliding, fill: float) -> tuple[Node, Sliding]:
    """If `x` is an image that was padded with `fill`, return that image, and a window that pads it itself."""
    if not isinstance(x, Pad) or x.fill != fill or set(x.steps) != {1}:
        return x, sliding
    (image,) = x.inputs[0].inputs
    if image.shape[:2] != x.shape[:2] or not all(isinstance(size, int) for size in x.before):
        return x, sliding
    before = tuple(own + fixed(more) for own, more in zip(sliding.before, x.before[2:], strict=True))
    return image, replace(sliding, before=before)
