"""A window that slides over each channel by itself: depthwise convolution, pooling, and sums over space."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from crossdeploy.model.cpu.graph.sliding import Sliding
from crossdeploy.model.cpu.kernels import maths
from crossdeploy.model.cpu.kernels.code import Code, Expr, convert, load, number, offset, tile_start
from crossdeploy.model.cpu.kernels.formula import Formula
from crossdeploy.model.cpu.machine import Machine
from crossdeploy.model.cpu.views import View


@dataclass(frozen=True)
class Tiling:
    pixels: int  # side by side, sharing their loads
    vectors: int


@dataclass(frozen=True)
class Window:
    """Buffer 0 is the image, [batch, channel, y, x]. To weigh, buffer 1 is the weights, [tap, channel]."""

    kind: str  # weigh, sum or max
    image: View
    sliding: Sliding
    sum_type: str
    zero: int = 0  # of a quantised image

    @property
    def depth(self) -> int:
        return math.prod(self.sliding.taps) if self.kind == "weigh" else 0

    def tilings(self, machine: Machine) -> Iterator[Tiling]:
        """Tilings worth trying, the one expected to be fastest first."""
        channels, width, taps = self.image.shape[1], self.sliding.positions[1], self.sliding.taps[1]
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

        return (Tiling(*shape) for shape in sorted(shapes, key=cycles)[:8])

    def _readers(self, pixels: int) -> dict[int, list[tuple[int, int]]]:
        """For each input column under a tile, the pixels that read it, and with which tap."""
        readers: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(pixels):
            for tap in range(self.sliding.taps[1]):
                x = pixel * self.sliding.strides[1] + tap * self.sliding.dilations[1]
                readers.setdefault(x, []).append((pixel, tap))
        return dict(sorted(readers.items()))

    def emit(self, code: Code, tiling: Tiling, formula: Formula) -> None:
        batches, channels, height, width = self.image.shape
        sliding, (rows, positions) = self.sliding, self.sliding.positions
        lanes = code.machine.lanes(self.sum_type, channels)
        panels = math.ceil(channels / (lanes * tiling.vectors))
        tiles = math.ceil(positions / tiling.pixels)
        shared = panels if batches * rows < 4 else 1  # too few rows to give every thread one
        cycles = batches * rows * positions * channels / lanes * (math.prod(sliding.taps) + formula.cost)
        last_left = (positions - tiling.pixels) * sliding.strides[1] - sliding.before[1]

        with code.tasks(batches, rows, shared, cycles=cycles) as (batch, y, own), code.loop(tiles) as index:
            # Rows of taps that fall on padding are skipped.
            top = code.let(y * sliding.strides[0] - sliding.before[0])
            first, count = 0, sliding.taps[0]
            if sliding.before[0] or sliding.spans[0] > height:
                step = sliding.dilations[0]
                first = code.let(tirx.truncdiv(tirx.max(-top, 0) + step - 1, step))
                count = code.let(
                    tirx.min(tirx.truncdiv(tirx.max(height - top, 0) + step - 1, step), count) - first
                )
            position = code.let(tile_start(index, tiling.pixels, positions))
            left = code.let(position * sliding.strides[1] - sliding.before[1])
            # Of the columns, only the few that can fall on padding are checked.
            columns = []
            for x, readers in self._readers(tiling.pixels).items():
                inside, at = True, left + x
                if isinstance(at, int):
                    if not 0 <= at < width:
                        continue
                elif x < sliding.before[1] or last_left + x >= width:
                    inside = code.let(tirx.all(at >= 0, at < width))
                    at = tirx.max(tirx.min(at, width - 1), 0)
                columns.append((code.let(offset(self.image.axes[3], at)), inside, readers))

            with code.loop(panels // shared) as panel:
                vectors = range(tiling.vectors)
                starts = [
                    code.let(tile_start((own + panel) * len(vectors) + v, lanes, channels)) for v in vectors
                ]
                neutral = number(self._neutral(), self.sum_type, lanes)
                sums = [[code.register(neutral) for _ in vectors] for _ in range(tiling.pixels)]
                with code.loop(count) as tap:
                    line = offset(self.image.axes[2], top + (first + tap) * sliding.dilations[0])
                    line = code.let(self.image.offset + offset(self.image.axes[0], batch) + line)
                    for v, start in enumerate(starts):
                        weights = self._weights(code, first + tap, start, lanes)
                        for at, inside, readers in columns:
                            value = self._input(
                                code, load(code.buffers[0], line + start + at, lanes), inside, lanes
                            )
                            for pixel, across in readers:
                                total = sums[pixel][v]
                                total.set(self._combine(code, total.value, value, weights[across]))
                row = code.let((batch * rows + y) * positions + position)
                formula.write_tile(code, [[total.value for total in pixel] for pixel in sums], row, starts)

    def _neutral(self) -> float:
        if self.kind != "max":
            return 0
        return -math.inf if self.sum_type.startswith("float") else np.iinfo(self.sum_type).min

    @property
    def _operand_type(self) -> str:
        # 16-bit operands let LLVM use the CPU's widening multiply.
        return "int16" if self.sum_type == "int32" else self.sum_type

    def _weights(self, code: Code, row: Expr, channel: Expr, lanes: int) -> list[Expr]:
        taps, channels = self.sliding.taps[1], self.image.shape[1]
        if self.kind != "weigh":
            return [None] * taps
        start = code.let(row * (taps * channels) + channel)
        loads = (load(code.buffers[1], start + tap * channels, lanes) for tap in range(taps))
        return [code.let(convert(convert(value, self._operand_type), self.sum_type)) for value in loads]

    def _input(self, code: Code, value: Expr, inside: Expr, lanes: int) -> Expr:
        value = convert(value, self._operand_type)
        if self.zero:
            value = value - number(self.zero, self._operand_type, lanes)
        if inside is not True:
            value = tirx.Select(inside, value, number(self._neutral(), self._operand_type, lanes))
        return code.let(convert(value, self.sum_type))

    def _combine(self, code: Code, total: Expr, value: Expr, weight: Expr) -> Expr:
        if self.kind == "max":
            return maths.larger(code, value, total)
        if self.kind == "sum":
            return total + value
        return maths.multiply_add(value, weight, total)
