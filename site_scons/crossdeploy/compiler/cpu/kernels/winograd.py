"""3x3 convolution by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications.

Transformed weights are four times the size, so they are not stored: each block is transformed in the
cache just before it is used. The file stays small, and so does the traffic from memory.

The image's and the weights' transforms have whole coefficients, so they serve quantised layers too, in int16.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from crossdeploy.compiler.cpu.kernels import tile
from crossdeploy.compiler.cpu.kernels.code import (
    Expr,
    TirWriter,
    both,
    convert,
    number,
    select,
    splat,
    tile_start,
    type_of,
)
from crossdeploy.compiler.cpu.kernels.formula import write, write_held
from crossdeploy.compiler.cpu.kernels.maths import multiply_add
from crossdeploy.compiler.cpu.kernels.packing import Packing, Panel, pack_columns, store_parts
from crossdeploy.compiler.cpu.kernels.product import (
    ProductTiling,
    add_to_held,
    chunk_span,
    chunks_of,
    first_row,
    row_offsets,
)
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.views import Shape, View, offset
from crossdeploy.core.sizes import (
    Size,
    ceil_divide,
    divides,
    fixed,
    greatest,
    maximum,
    minimum,
    product,
    typical,
)

_BLOCK_BYTES = 24 << 10  # of transformed weights, kept in the first-level cache
_FRACTIONS = (1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24, 1)  # that each point's product is still owed
# A transformed pixel and weight multiply to at most 18 * 255 * 49 * 128, and int32 holds 74 of those.
_MOST_INTEGER_TERMS = 72


def _plus(code: TirWriter, a: Expr, factor: float, b: Expr) -> Expr:
    return code.let(multiply_add(b, number(factor, *type_of(b)), a))


# The three transforms evaluate at 0, 1, -1, 2, -2 and infinity.
def _of_image(code: TirWriter, d: Sequence[Expr]) -> list[Expr]:
    even, odd = _plus(code, d[4], -4, d[2]), _plus(code, d[3], -4, d[1])
    far_even, far_odd = code.let(d[4] - d[2]), code.let(d[3] - d[1])
    return [
        _plus(code, far_even, 4, d[0] - d[2]),
        code.let(even + odd),
        code.let(even - odd),
        _plus(code, far_even, 2, far_odd),
        _plus(code, far_even, -2, far_odd),
        _plus(code, d[5] - d[3], -4, far_odd),
    ]


def _of_weights(code: TirWriter, g: Sequence[Expr]) -> list[Expr]:
    near, far = code.let(g[0] + g[2]), _plus(code, g[0], 4, g[2])
    return [g[0], near + g[1], near - g[1], _plus(code, far, 2, g[1]), _plus(code, far, -2, g[1]), g[2]]


def _of_products(code: TirWriter, m: Sequence[Expr]) -> list[Expr]:
    even, odd = code.let(m[1] + m[2]), code.let(m[1] - m[2])
    far_even, far_odd = code.let(m[3] + m[4]), code.let(m[3] - m[4])
    return [
        code.let(m[0] + even + far_even),
        _plus(code, odd, 2, far_odd),
        _plus(code, even, 4, far_even),
        _plus(code, odd + m[5], 8, far_odd),
    ]


def _both_ways(
    code: TirWriter, transform: Callable, element: Callable[[int, int], Expr]
) -> Iterator[list[Expr]]:
    rows = [transform(code, [code.let(element(y, x)) for x in range(6)]) for y in range(6)]
    return (transform(code, column) for column in zip(*rows, strict=True))


def _tiles(positions: Shape) -> tuple[Size, Size]:
    return ceil_divide(positions[0], 4), ceil_divide(positions[1], 4)


def _corner(code: TirWriter, index: Size, positions: Shape) -> tuple[Size, ...]:
    """The image in the batch, and the first row and column, of a tile of outputs."""
    down, across = map(code.index, _tiles(positions))
    return tuple(map(code.index, (index // (down * across), index // across % down * 4, index % across * 4)))


@dataclass(frozen=True)
class CpuSpectrum(CpuWork):
    """Transforms buffer 0, an image as [batch, channel, y, x], into [36, tile, channel]."""

    name: ClassVar[str] = "spectrum"
    image: View
    before: Shape
    positions: Shape
    dtype: str

    def tilings(self, machine: Machine) -> Iterator[None]:
        yield None

    def emit(self, code: TirWriter, tiling: None, formula: Formula) -> None:
        batches, channels = self.image.shape[0], fixed(self.image.shape[1])
        lanes, tiles = code.machine.lanes(self.dtype, channels), batches * product(_tiles(self.positions))
        with code.tasks(tiles, cycles=greatest(tiles) * channels / lanes * 150) as (index,):
            batch, *corner = _corner(code, index, self.positions)
            base = code.index(self.image.offset + offset(self.image.axes[0], batch))
            starts, insides = [], []
            for axis, size in ((2, self.image.shape[2]), (3, self.image.shape[3])):
                wanted = [code.index(corner[axis - 2] + step - self.before[axis - 2]) for step in range(6)]
                nearest = [code.index(maximum(minimum(at, size - 1), 0)) for at in wanted]
                starts.append([code.index(offset(self.image.axes[axis], at)) for at in nearest])
                insides.append([code.let(code.within(at, size)) for at in wanted])
            with code.loop(math.ceil(channels / lanes)) as vector:
                channel = code.index(tile_start(vector, lanes, channels))

                def pixel(y: int, x: int) -> Expr:
                    value = code.load(code.buffers[0], base + channel + starts[0][y] + starts[1][x], lanes)
                    inside = both(insides[0][y], insides[1][x])
                    return select(inside, convert(value, self.dtype), number(0, self.dtype, lanes))

                for x, values in enumerate(_both_ways(code, _of_image, pixel)):
                    for y, value in enumerate(values):
                        write(code, formula, {0: value}, (y * 6 + x) * tiles + index, channel, lanes)


@dataclass(frozen=True)
class CpuWinograd(CpuWork):
    """Buffer 0 is a spectrum, and buffer 1 the weights, as [panel, y, step, x, vector, lane, group].

    With CPU variants they lie as a product's do, because another variant may not use Winograd's method.
    """

    name: ClassVar[str] = "winograd"
    tiles: Size
    channels: int  # a multiple of 8
    filters: int
    positions: Shape
    dtype: str  # of the spectrum

    @property
    def depth(self) -> int:
        return 9 * self.channels

    def tilings(self, machine: Machine) -> Iterator[ProductTiling]:
        """Tilings worth trying, the one expected to be fastest first."""
        lanes = machine.lanes("float32", self.filters)
        group, size = tile.group_of(machine, self.dtype), np.dtype(self.dtype).itemsize
        depth = ((self.channels // group, group),)
        shapes = tile.shapes(machine, self.dtype, ((self.tiles, self.channels),), depth, self.filters, lanes)
        tiles = max(typical(self.tiles), 1)
        for room, most_tiles in ((1, 64), (2, 64), (1, 32), (0.5, 128)):
            for height, breadth in [shape for shape in shapes if shape[1] <= 4][:4]:
                most = max(8, _BLOCK_BYTES * room / (6 * breadth * lanes * size))
                most = most if self.dtype == "float32" else min(most, _MOST_INTEGER_TERMS)
                steps = max(part for part in range(8, int(most) + 1, 8) if self.channels % part == 0)
                groups, panels = math.ceil(tiles / height), math.ceil(self.filters / (lanes * breadth))
                chunks = math.ceil(tiles / most_tiles)
                chunks += panels * chunks % 2 if tiles > 32 else 0
                yield ProductTiling(height, breadth, steps, min(chunks, groups))

    def _packing(self, machine: Machine, tiling: ProductTiling, weights: str) -> Packing:
        lanes = machine.lanes("float32", self.filters)
        return Packing.of(machine, self.dtype, weights, self.filters, lanes, tiling.vectors)

    def pack(self, machine: Machine, tiling: ProductTiling, weights: np.ndarray) -> np.ndarray:
        """From [filter, channel, y, x]."""
        if machine.shares(str(weights.dtype)):
            matrix = weights.transpose(2, 3, 1, 0).reshape(1, 1, -1, self.filters)
            return self._packing(machine, tiling, str(weights.dtype)).pack(matrix)
        lanes = machine.lanes("float32", self.filters)
        panels = pack_columns(weights.transpose(2, 1, 3, 0), lanes, tiling.vectors)
        panels = panels.reshape(3, -1, tile.group_of(machine, self.dtype), *panels.shape[2:])
        return panels.transpose(4, 0, 1, 3, 5, 2).ravel()

    def emit(self, code: TirWriter, tiling: ProductTiling, formula: Formula) -> None:
        lanes, height, breadth = code.machine.lanes("float32", self.filters), tiling.rows, tiling.vectors
        together = tile.group_of(code.machine, self.dtype)  # channels in one step
        width, steps, loaded = lanes * breadth, tiling.depth // together, lanes * together
        groups, panels = ceil_divide(self.tiles, height), math.ceil(self.filters / width)
        (chunks, most), blocks = chunks_of(groups, tiling.chunks), self.channels // tiling.depth
        plane = most * height * width + lanes  # the spare vector keeps the 36 planes out of one cache set
        panel_size = 9 * self.channels * width
        cycles = greatest(self.tiles) * self.channels * self.filters / lanes * 18

        with code.tasks(chunks, panels, cycles=cycles) as (chunk, panel):
            first, own = chunk_span(code, chunk, chunks, groups)
            block = code.scratch(self.dtype, 6 * tiling.depth * width)
            products = code.scratch("float32", 36 * plane)
            packing = self._packing(code.machine, tiling, str(code.buffers[1].dtype))
            stored = Panel(
                code, code.buffers[1], packing, self.depth // packing.group, 0, panel, lanes, breadth
            )
            with code.loop(6) as y, code.loop(blocks) as turn:
                self._transform_block(stored, block, y, turn, tiling.depth)
                with code.loop(6) as x, code.loop(own) as group:
                    row = code.index(first_row(first + group, height, self.tiles))
                    base = code.index((y * 6 + x) * self.tiles * self.channels + turn * tiling.depth)
                    done = code.index((((y * blocks + turn) * 6 + x) * own + group) * steps)

                    def weights(step: Size, opening: bool) -> list[Expr]:
                        if opening and tiling.chunks == 1:
                            # Fetch the next panel meanwhile, a little at each step.
                            pace = math.ceil(breadth * loaded / (4 * max(typical(groups), 1)))
                            following = (panel + 1) * panel_size + done * pace
                            following = code.kept_inside(code.buffers[1], following, steps * pace)
                            code.prefetch(code.buffers[1], following + step * pace)
                        start = code.index((x * steps + step) * (breadth * loaded))
                        return [code.load(block, start + v * loaded, loaded) for v in range(breadth)]

                    starts = [base + at for at in row_offsets(((self.tiles, self.channels),), row, height)]
                    sums = tile.multiply(
                        code, code.buffers[0], starts, ((steps, together),), weights, breadth, lanes
                    )
                    start = code.index((y * 6 + x) * plane + group * (height * width))
                    values = [convert(value, "float32") for values in sums for value in values]
                    add_to_held(code, products, start, values, turn)

            pixels = code.scratch("float32", 16 * lanes)
            with (
                code.loop(own) as group,
                code.loop(minimum(height, self.tiles)) as member,
                code.loop(breadth) as v,
            ):
                start = code.index((group * height + member) * width + v * lanes)

                def scaled(y: int, x: int) -> Expr:
                    value = code.load(products, (y * 6 + x) * plane + start, lanes)
                    return value * (_FRACTIONS[y] * _FRACTIONS[x])

                for x, values in enumerate(_both_ways(code, _of_products, scaled)):
                    for y, value in enumerate(values):
                        code.store(pixels, (y * 4 + x) * lanes, value)
                index = code.index(first_row(first + group, height, self.tiles) + member)
                batch, top, left = _corner(code, index, self.positions)
                column = code.index(tile_start(panel * breadth + v, lanes, self.filters))
                down, across = self.positions
                with code.loop(minimum(down - top, 4)) as y:
                    row = code.index((batch * down + top + y) * across + left)
                    count = 4 if divides(4, across) else minimum(across - left, 4)
                    write_held(code, formula, pixels, y * (4 * lanes), count, lanes, row, [column])

    def _transform_block(self, stored: Panel, block: Expr, y: Size, turn: Size, channels: int) -> None:
        """Row `y` of the transformed weights of one block of channels, as [x, step, vector, lane, group]."""
        code, group = stored.code, tile.group_of(stored.code.machine, self.dtype)
        steps, parts = channels // stored.packing.group, stored.packing.group // group
        lanes, width = stored.lanes * group, stored.lanes * group * stored.vectors
        in_a_tap = self.channels // stored.packing.group
        step_stride, x_stride = (1, in_a_tap) if stored.packing.shared else (3, 1)

        def fill(combine: Callable[[Callable[[Size], Expr]], Expr]) -> None:
            with code.loop(steps) as step, code.loop(stored.vectors) as v:
                start = stored.start(v)

                def column(x: int) -> Expr:
                    at = code.index((turn * steps + step) * step_stride + x * x_stride)
                    return code.let(
                        combine(
                            lambda row: convert(
                                stored.load(start, at + row * 3 * in_a_tap, group), self.dtype
                            )
                        )
                    )

                for x, value in enumerate(_of_weights(code, [column(x) for x in range(3)])):
                    store_parts(
                        code, block, (x * steps + step) * parts * width + v * lanes, width, value, parts
                    )

        with code.when(code.below(y % 5, 1)):
            fill(lambda tap: tap(y // 2))
        with code.when(code.below(0, y % 5)):
            point = convert(code.integer((y + 1) // 2 * (y % 2 * 2 - 1)), self.dtype)
            point = code.let(splat(point, lanes * parts))
            fill(lambda tap: multiply_add(multiply_add(tap(2), point, tap(1)), point, tap(0)))
