"""A window that slides over each channel by itself: depthwise convolution, pooling, and sums over space."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from crossdeploy.compiler.cpu.kernels import maths
from crossdeploy.compiler.cpu.kernels.code import (
    Condition,
    Expr,
    TirWriter,
    both,
    convert,
    number,
    select,
    tile_start,
)
from crossdeploy.compiler.cpu.kernels.formula import write_tile
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.ir.views import View, offset
from crossdeploy.core.sizes import Size, ceil_divide, fixed, greatest, maximum, minimum, product, typical

# A float32 sum of many more terms than this loses the later ones, so it is made of shorter sums.
_LONGEST_SUM = 1024
_MOST_EXACT_TAPS = 2**24 // (255 * 128)  # products of two bytes whose sum a float32 holds


@dataclass(frozen=True)
class WindowTiling:
    pixels: int  # side by side, sharing their loads
    vectors: int


@dataclass(frozen=True)
class WindowPart:
    """Places an image that may hold only some of a layer's rows and channels."""

    top: Size  # its row under the first tap of the first position; below 0, that is padding
    channel: Size  # its first, among the weights'
    channels: int  # of the weights


@dataclass(frozen=True)
class CpuWindow(CpuWork):
    """Buffer 0 is the image, [batch, channel, y, x]. To weigh, buffer 1 is the weights, [tap, channel]."""

    name: ClassVar[str] = "window"
    kind: str  # weigh, sum or max
    image: View
    sliding: Sliding
    sum_type: str
    zero: int = 0  # of a quantised image

    @property
    def depth(self) -> Size:
        return product(self.sliding.taps) if self.kind == "weigh" else 0

    @property
    def _channels(self) -> int:
        return fixed(self.image.shape[1])

    @property
    def _taps_across(self) -> int:
        return fixed(self.sliding.taps[1])

    def tilings(self, machine: Machine) -> Iterator[WindowTiling]:
        """Tilings worth trying, the one expected to be fastest first."""
        channels, width, taps = self._channels, max(typical(self.sliding.positions[1]), 1), self._taps_across
        vectors = math.ceil(channels / machine.lanes(self.sum_type, channels))
        held = taps if self.kind == "weigh" else 0
        shapes = [
            (pixels, breadth)
            for pixels in range(1, min(width, 14) + 1)
            for breadth in range(1, min(vectors, 8) + 1)
            if (pixels, breadth) == (1, 1)
            or (pixels * breadth + held + 3 <= machine.registers and pixels * breadth * taps <= 56)
        ]

        def cycles(shape: tuple[int, int]) -> float:
            pixels, breadth = shape
            loads = breadth * (len(self._readers(pixels)) + held)
            row = max(pixels * breadth * taps / 2, loads / 2, 3 * taps) + 0.3 * loads + 2
            # A larger tile is also more code to compile.
            return (
                math.ceil(width / pixels) * math.ceil(vectors / breadth) * row * (1 + pixels * breadth / 50)
            )

        return (WindowTiling(*shape) for shape in sorted(shapes, key=cycles)[:8])

    def _readers(self, pixels: int) -> dict[int, list[tuple[int, int]]]:
        """For each input column under a tile, the pixels that read it, and with which tap."""
        readers: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(pixels):
            for tap in range(self._taps_across):
                x = pixel * self.sliding.strides[1] + tap * self.sliding.dilations[1]
                readers.setdefault(x, []).append((pixel, tap))
        return dict(sorted(readers.items()))

    def emit(self, code: TirWriter, tiling: WindowTiling, formula: Formula) -> None:
        self.emit_part(code, tiling, formula, WindowPart(-self.sliding.before[0], 0, self._channels))

    def emit_part(self, code: TirWriter, tiling: WindowTiling, formula: Formula, part: WindowPart) -> None:
        work = replace(self, sum_type=self.input_type(code.machine, self.sum_type))
        for pixels in code.tile_sizes(tiling.pixels, self.sliding.positions[1]):
            narrowed = tiling if pixels == tiling.pixels else replace(tiling, pixels=1, vectors=1)
            work._emit(code, narrowed, formula, part)

    def input_type(self, machine: Machine, stored: str) -> str:
        """The type that it would rather read. x86 multiplies bytes faster as floats, and as exactly."""
        integers = (
            self.kind == "weigh" and self.sum_type == "int32" and greatest(self.depth) <= _MOST_EXACT_TAPS
        )
        return "float32" if integers and machine.dot.intrinsic and not machine.multiplies_by_lane else stored

    def _emit(self, code: TirWriter, tiling: WindowTiling, formula: Formula, part: WindowPart) -> None:
        batches, channels = self.image.shape[0], self._channels
        sliding, (rows, positions) = self.sliding, self.sliding.positions
        lanes = code.machine.lanes(self.sum_type, channels)
        panels = math.ceil(channels / (lanes * tiling.vectors))
        shared = panels if typical(batches * rows) < 4 else 1  # too few rows to give every thread one
        cycles = (
            greatest(batches * rows * positions * (product(sliding.taps) + formula.cost)) * channels / lanes
        )

        with (
            code.tasks(batches, rows, shared, cycles=cycles) as (batch, y, own),
            code.loop(ceil_divide(positions, tiling.pixels)) as index,
        ):
            top = code.index(y * sliding.strides[0] + part.top)
            first, count = self._rows_of_taps(code, top, part)
            position = code.index(tile_start(index, tiling.pixels, positions))
            columns = self._columns(code, position, tiling.pixels)
            with code.loop(panels // shared) as panel:
                vectors = range(tiling.vectors)
                starts = [
                    code.index(tile_start((own + panel) * len(vectors) + v, lanes, channels)) for v in vectors
                ]
                neutral = number(self._neutral(), self.sum_type, lanes)

                def gather(first: Size, count: Size) -> list[list[Expr]]:
                    sums = [[code.register(neutral) for _ in vectors] for _ in range(tiling.pixels)]
                    with code.loop(count) as tap:
                        line = offset(self.image.axes[2], top + (first + tap) * sliding.dilations[0])
                        line = code.index(self.image.offset + offset(self.image.axes[0], batch) + line)
                        for v, start in enumerate(starts):
                            weights = self._weights(
                                code, first + tap, part.channel + start, part.channels, lanes
                            )
                            for at, inside, readers in columns:
                                value = code.load(code.buffers[0], line + start + at, lanes)
                                value = self._input(code, value, inside, lanes)
                                for pixel, across in readers:
                                    total = sums[pixel][v]
                                    total.set(self._combine(code, total.value, value, weights[across]))
                    return [[total.value for total in pixel] for pixel in sums]

                if self.kind == "sum" and greatest(sliding.taps[0]) > _LONGEST_SUM:
                    totals = [[code.register(neutral) for _ in vectors] for _ in range(tiling.pixels)]
                    with code.runs(count, _LONGEST_SUM) as (start, length):
                        for registers, values in zip(totals, gather(first + start, length), strict=True):
                            for total, value in zip(registers, values, strict=True):
                                total.set(total.value + value)
                    tile = [[total.value for total in pixel] for pixel in totals]
                else:
                    tile = gather(first, count)
                row = code.index((batch * rows + y) * positions + position)
                write_tile(code, formula, tile, tiling.pixels, row, starts)

    def _rows_of_taps(self, code: TirWriter, top: Size, part: WindowPart) -> tuple[Size, Size]:
        """The first row of taps that does not fall on padding, and how many do not."""
        sliding, height = self.sliding, self.image.shape[2]
        if part.top == 0 and greatest(sliding.spans[0] - height) <= 0:
            return 0, sliding.taps[0]
        first = code.index(ceil_divide(maximum(-top, 0), sliding.dilations[0]))
        end = minimum(ceil_divide(maximum(height - top, 0), sliding.dilations[0]), sliding.taps[0])
        return first, code.index(end - first)

    def _columns(
        self, code: TirWriter, position: Size, pixels: int
    ) -> list[tuple[Size, Condition, list[tuple[int, int]]]]:
        """Where each input column under a tile is, whether it is inside the image, and its readers."""
        sliding, width = self.sliding, self.image.shape[3]
        left = code.index(position * sliding.strides[1] - sliding.before[1])
        last_left = (sliding.positions[1] - pixels) * sliding.strides[1] - sliding.before[1]
        columns = []
        for x, readers in self._readers(pixels).items():
            # Only the few that can fall on padding are checked.
            at, inside = left + x, True
            if greatest(sliding.before[1] - x) > 0:
                inside, at = code.below(-1, at), maximum(at, 0)
            if greatest(last_left + x - width) >= 0:
                inside, at = both(inside, code.below(at, width)), minimum(at, width - 1)
            if inside is not False:
                columns.append((code.index(offset(self.image.axes[3], at)), code.let(inside), readers))
        return columns

    def _neutral(self) -> float:
        if self.kind != "max":
            return 0
        return -math.inf if self.sum_type.startswith("float") else np.iinfo(self.sum_type).min

    @property
    def _operand_type(self) -> str:
        # 16-bit operands let LLVM use the CPU's widening multiply.
        return "int16" if self.sum_type == "int32" else self.sum_type

    def _weights(self, code: TirWriter, row: Size, channel: Size, channels: int, lanes: int) -> list[Expr]:
        taps = self._taps_across
        if self.kind != "weigh":
            return [None] * taps
        start = code.index(row * (taps * channels) + channel)
        loads = (code.load(code.buffers[1], start + tap * channels, lanes) for tap in range(taps))
        return [code.let(convert(convert(value, self._operand_type), self.sum_type)) for value in loads]

    def _input(self, code: TirWriter, value: Expr, inside: Condition, lanes: int) -> Expr:
        value = convert(value, self._operand_type)
        if self.zero:
            value = value - number(self.zero, self._operand_type, lanes)
        value = select(inside, value, number(self._neutral(), self._operand_type, lanes))
        return code.let(convert(value, self.sum_type))

    def _combine(self, code: TirWriter, total: Expr, value: Expr, weight: Expr) -> Expr:
        if self.kind == "max":
            return maths.larger(code, value, total)
        if self.kind == "sum":
            return total + value
        return maths.multiply_add(value, weight, total)
