"""Where a tensor's elements lie in a flat buffer.

Reshapes, transposes, slices, broadcasts, upsampling and a convolution's patches only change this
description, and kernels read through it, so none of them moves any data.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from crossdeploy.core.sizes import Size, exact_quotient, product

Shape = tuple[Size, ...]
# An axis is its factors, outermost first, each an (extent, stride). An axis of one element has none.
Axis = tuple[tuple[Size, Size], ...]


def extent(axis: Axis) -> Size:
    return product(size for size, _ in axis)


def join(axes: Iterable[Axis]) -> Axis:
    """One axis that walks through all of `axes`, in as few factors as it can."""
    joined: list[tuple[Size, Size]] = []
    for size, stride in (factor for axis in axes for factor in axis if factor[0] != 1):
        if joined and joined[-1][1] == size * stride:
            size *= joined.pop()[0]
        joined.append((size, stride))
    return tuple(joined)


def stride_of(axis: Axis) -> Size | None:
    """The distance between neighbours, if it is the same all along the axis."""
    return None if len(axis) > 1 else axis[0][1] if axis else 1


def offset(axis: Axis, index: Size) -> Size:
    """How far an element is from the axis's first."""
    total: Size = 0
    inner: Size = 1
    for position, (size, stride) in reversed(list(enumerate(axis))):
        if stride != 0:
            total += (index // inner % size if position else index // inner) * stride
        inner *= size
    return total


def memory_order(rank: int, lane: int) -> list[int]:
    """Axes from outermost to innermost: the lane axis is moved last, and the rest keep their order."""
    return sorted(range(rank), key=lambda axis: axis == lane)


@dataclass(frozen=True)
class View:
    axes: tuple[Axis, ...]
    offset: Size = 0

    @staticmethod
    def dense(shape: Shape, lane: int = -1) -> "View":
        axes: list[Axis] = [()] * len(shape)
        stride: Size = 1
        for axis in reversed(memory_order(len(shape), lane)):
            axes[axis] = join([((shape[axis], stride),)])
            stride *= shape[axis]
        return View(tuple(axes))

    @property
    def shape(self) -> Shape:
        return tuple(extent(axis) for axis in self.axes)

    def address(self, place: Sequence[Size]) -> Size:
        return self.offset + sum(offset(axis, index) for axis, index in zip(self.axes, place, strict=True))

    def permute(self, order: Sequence[int]) -> "View":
        return View(tuple(self.axes[axis] for axis in order), self.offset)

    def broadcast(self, shape: Shape) -> "View":
        axes = (axis or join([((size, 0),)]) for axis, size in zip(self.axes, shape, strict=True))
        return View(tuple(axes), self.offset)

    def reshape(self, shape: Shape) -> "View | None":
        """None if the new axes would cut a factor unevenly."""
        factors = list(join(self.axes))
        if len(factors) == 1:
            step = factors[0][1]
            return View(
                tuple(tuple((n, s * step) for n, s in a) for a in View.dense(shape).axes), self.offset
            )
        axes = []
        for wanted in shape:
            taken = []
            while wanted != 1:
                if not factors:
                    return None
                size, stride = factors.pop(0)
                if size != wanted and (inner := exact_quotient(size, wanted)) is not None:
                    factors.insert(0, (inner, stride))
                    size, stride = wanted, stride * inner
                if (rest := exact_quotient(wanted, size)) is None:
                    return None
                taken.append((size, stride))
                wanted = rest
            axes.append(tuple(taken))
        return View(tuple(axes), self.offset)

    def slice(self, starts: Shape, steps: Sequence[int], shape: Shape) -> "View | None":
        """None if an axis that is cut has no single stride."""
        axes, first = list(self.axes), self.offset
        for axis, (start, step, size) in enumerate(zip(starts, steps, shape, strict=True)):
            if (start, step, size) != (0, 1, extent(axes[axis])):
                stride = stride_of(axes[axis])
                if stride is None:
                    return None
                axes[axis] = join([((size, stride * step),)])
                first += start * stride
        return View(tuple(axes), first)

    def patches(self, strides: Sequence[int], dilations: Sequence[int], shape: Shape) -> "View | None":
        """From [batch, channel, *space] to `shape`, which is [batch, channel, *positions, *taps]."""
        axes = list(self.axes[:2])
        for axis, step, size in zip(self.axes[2:] * 2, (*strides, *dilations), shape[2:], strict=True):
            stride = stride_of(axis)
            if stride is None:
                return None
            axes.append(join([((size, stride * step),)]))
        return View(tuple(axes), self.offset)
