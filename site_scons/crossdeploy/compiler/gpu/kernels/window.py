"""A window that slides over each channel by itself: depthwise convolution, pooling, and sums over space."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod
from typing import ClassVar

from crossdeploy.compiler.gpu.kernels.code import SourceWriter, number
from crossdeploy.compiler.gpu.kernels.formula import FOLDS, write
from crossdeploy.compiler.gpu.kernels.index import all_of, below, fixed_shape
from crossdeploy.compiler.gpu.kernels.work import GpuWork
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.ir.views import View
from crossdeploy.core.sizes import Size, fixed, minimum

_LONGEST_LOOP = 1024


@dataclass(frozen=True)
class GpuWindowTiling:
    pixels: int  # side by side in one work-item, sharing their loads
    slices: int  # work-items that share the window's rows
    threads: int


def inside(sliding: Sliding, axis: int, coordinate: Size, size: int) -> str:
    """The condition that a tap is not in the padding, or nothing if it never is."""
    past_end = fixed(sliding.spans[axis] - sliding.before[axis]) > size
    return all_of(below(-1, coordinate), below(coordinate, size) if past_end else "")


@dataclass(frozen=True)
class GpuWindow(GpuWork):
    """Buffer 0 is the image, [batch, channel, y, x]. To weigh, buffer 1 is the weights, [tap, channel]."""

    name: ClassVar[str] = "window"
    kind: str  # weigh, sum or max
    image: View
    sliding: Sliding
    zero: int = 0  # of a quantised image

    @property
    def depth(self) -> int:
        return prod(self._taps) if self.kind == "weigh" else 0

    @property
    def _taps(self) -> tuple[int, ...]:
        return tuple(map(fixed, self.sliding.taps))

    @property
    def _positions(self) -> tuple[int, ...]:
        return tuple(map(fixed, self.sliding.positions))

    @property
    def _lanes(self) -> int:
        return 1 if fixed_shape(self.image)[1] % 4 else 4

    def _items(self, pixels: int) -> tuple[int, int, int, int]:
        (batch, channels, *_), (height, width) = fixed_shape(self.image), self._positions
        return batch, height, ceil(width / pixels), channels // self._lanes

    def tilings(self, gpu: Gpu) -> Iterator[GpuWindowTiling]:
        """Tilings worth trying, the one expected to be fastest first."""
        rows, taps = self._taps
        shapes = [(pixels, 1) for pixels in (1, 2, 4) if pixels <= min(self._positions[1], 32 / taps)]
        shapes += [(1, 1 << power) for power in range(1, 9) if 1 << power <= min(rows // 4, gpu.threads)]

        def cost(shape: tuple[int, int]) -> float:
            pixels, slices = shape
            loads = len(self._readers(pixels)) + taps * (self.kind == "weigh")
            each = ceil(rows / slices) * (12 * loads + 4 * pixels * taps) + 40 + 150 * (slices > 1)
            too_long = rows / slices > _LONGEST_LOOP
            return each * (prod(self._items(pixels)) * slices / gpu.parallelism + 1) * (1 + too_long)

        for pixels, slices in sorted(shapes, key=cost)[:3]:
            sizes = (min(max(size, slices * 8), gpu.threads) for size in (128, 64))
            yield from (GpuWindowTiling(pixels, slices, size) for size in dict.fromkeys(sizes))

    def _readers(self, pixels: int) -> dict[int, list[tuple[int, int]]]:
        """For each column that a work-item loads, the pixels and taps that use it."""
        readers: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(pixels):
            for tap in range(self._taps[1]):
                column = pixel * self.sliding.strides[1] + tap * self.sliding.dilations[1]
                readers.setdefault(column, []).append((pixel, tap))
        return readers

    def emit(self, code: SourceWriter, tiling: GpuWindowTiling, formula: Formula) -> None:
        sliding, lanes, items = self.sliding, self._lanes, self._items(tiling.pixels)
        share = tiling.threads // tiling.slices
        groups = ceil(prod(items) / share)
        group, item = code.launch(groups, tiling.threads)
        part, place = code.digits(item, tiling.slices, share)
        index = code.index(group * share + place)
        batch, y, tile, channel = code.digits(code.index(minimum(index, prod(items) - 1)), *items)
        start, fold = FOLDS["max" if self.kind == "max" else "sum"]
        totals = [[code.let("float", start) for _ in range(lanes)] for _ in range(tiling.pixels)]
        first = code.index(tile * (tiling.pixels * sliding.strides[1]) - sliding.before[1])
        with code.loop(self._taps[0], part, tiling.slices) as tap_row:
            row = code.index(y * sliding.strides[0] + tap_row * sliding.dilations[0] - sliding.before[0])
            with code.when(inside(sliding, 0, row, fixed_shape(self.image)[2])):
                weights = self._weights(code, tap_row, channel)
                for column, readers in self._readers(tiling.pixels).items():
                    values = self._load(code, [batch, row, first, channel], column, start)
                    for pixel, tap in readers:
                        for lane, total in enumerate(totals[pixel]):
                            term = values[lane] + (f" * {weights[tap][lane]}" if weights else "")
                            code.line(f"{total} = {fold(total, term)};")
        height, width = self._positions
        for pixel, values in enumerate(totals):
            values = [code.combine(value, fold, place, part, tiling.slices, share) for value in values]
            x = tile * tiling.pixels + pixel
            with code.when(below(index, prod(items)), below(x, width), below(part, 1)):
                write(
                    code, formula, {0: values}, code.index((batch * height + y) * width + x), channel, lanes
                )

    def _weights(self, code: SourceWriter, tap_row: Size, channel: Size) -> list[list[str]]:
        view, taps = View.dense((prod(self._taps), fixed_shape(self.image)[1])), self._taps[1]
        if self.kind != "weigh":
            return []
        return [code.read(1, view, [tap_row * taps + tap, channel], self._lanes) for tap in range(taps)]

    def _load(self, code: SourceWriter, place: list[Size], column: int, padding: str) -> list[str]:
        batch, row, first, channel = place
        width, x = fixed_shape(self.image)[3], code.index(first + column)
        if test := all_of(below(-1, x), below(x, width)):
            test = code.let("bool", test)
            x = code.choose(test, x, 0)
        values = code.read(0, self.image.permute([0, 2, 3, 1]), [batch, row, x, channel], self._lanes)
        values *= self._lanes // len(values)
        if self.zero:
            values = [code.let("float", f"{value} - {number(self.zero)}") for value in values]
        return [code.let("float", f"{test} ? {value} : {padding}") if test else value for value in values]
