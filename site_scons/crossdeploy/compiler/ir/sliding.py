"""The geometry of a convolution or a pool."""

from dataclasses import dataclass

from crossdeploy.compiler.ir.views import Shape


@dataclass(frozen=True)
class Sliding:
    """How a window moves over the spatial axes."""

    taps: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]  # padding
    positions: Shape

    @property
    def spans(self) -> Shape:
        """How much of the padded input is read."""
        axes = zip(self.positions, self.strides, self.taps, self.dilations, strict=True)
        return tuple(
            (count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in axes
        )
