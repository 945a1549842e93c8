"""Matrix products, and convolutions as products whose left side is read in place from the image.

Each work-item keeps a tile of the result in registers and reads its operands four channels at a time,
straight from the cache: Mali has no separate local memory, so staging them there would gain nothing. Where
a layer has too few tiles to fill the GPU, a work-group also splits the depth, and adds the slices at the end.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, prod
from typing import ClassVar

from crossdeploy.compiler.gpu.kernels.code import LANES, SourceWriter
from crossdeploy.compiler.gpu.kernels.formula import write
from crossdeploy.compiler.gpu.kernels.index import all_of, below, fixed_shape, in_vectors, spell
from crossdeploy.compiler.gpu.kernels.window import inside
from crossdeploy.compiler.gpu.kernels.work import GpuWork
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.ir.views import View, offset
from crossdeploy.core.sizes import Size, fixed, minimum

NO_WINDOW = Sliding((), (), (), (), ())
_POWERS = [1 << power for power in range(9)]
_HALF_STEPS = 8  # that are summed in fp16 before the sum moves to fp32
_OFFERED = 16
# In multiply-adds: one load from the nearest cache, and one float that a work-group brings into it.
_LOAD_COST = 10
_TRAFFIC_COST = 12


@dataclass(frozen=True)
class GpuProductTiling:
    rows: int  # of a work-item's tile
    vectors: int  # of four columns, likewise
    across: int  # work-items of a group, along the columns
    down: int
    slices: int

    @property
    def threads(self) -> int:
        return self.across * self.down * self.slices


@dataclass(frozen=True)
class GpuProduct(GpuWork):
    """Buffer 0 is `left`, and buffer 1 `right`."""

    name: ClassVar[str] = "product"
    left: View  # [matrix, image, *space, channel]; with no space, each image is a row
    sliding: Sliding
    right: View  # [matrix, tap and channel, column]; it may have more columns than the result
    width: int
    halves: bool  # both are fp16

    @property
    def depth(self) -> int:
        return fixed_shape(self.right)[1]

    @property
    def _rows(self) -> int:
        return fixed_shape(self.left)[1] * prod(map(fixed, self.sliding.positions))

    @property
    def _vectors(self) -> int:
        return ceil(self.width / 4)

    @property
    def _step(self) -> int:
        """Channels in one turn of the inner loop."""
        channels = fixed_shape(self.left)[-1]
        return channels if channels < 8 else 1 if channels % 4 else 4

    def _grid(self, tiling: GpuProductTiling) -> tuple[int, int, int]:
        rows, vectors = tiling.rows * tiling.down, tiling.vectors * tiling.across
        return fixed_shape(self.left)[0], ceil(self._rows / rows), ceil(self._vectors / vectors)

    def tilings(self, gpu: Gpu) -> Iterator[GpuProductTiling]:
        """Tilings worth trying, the one expected to be fastest first. At most two have the same tile."""
        seen: list[tuple[int, int, int]] = []
        for tiling in sorted(self._possible(gpu), key=lambda tiling: self._cost(gpu, tiling)):
            if seen.count(kind := (tiling.rows, tiling.vectors, tiling.slices)) < 2:
                seen.append(kind)
                yield tiling
            if len(seen) == _OFFERED:
                return

    def _possible(self, gpu: Gpu) -> Iterator[GpuProductTiling]:
        steps = fixed_shape(self.left)[-1] // self._step
        for rows, vectors in product((1, 2, 4, 7, 8), (1, 2)):
            if rows > self._rows or vectors > self._vectors or rows * vectors * 16 > gpu.registers:
                continue
            columns = ceil(self._vectors / vectors)
            for shape in product(
                [n for n in _POWERS if min(4, columns) <= n < 2 * columns],
                [n for n in _POWERS if n < 2 * ceil(self._rows / rows)],
                [n for n in _POWERS if steps % n == 0],
            ):
                shared = prod(shape) * rows * vectors * 16 * (shape[2] > 1)
                if prod(shape) <= gpu.threads and shared <= gpu.local_memory:
                    yield GpuProductTiling(rows, vectors, *shape)

    def _cost(self, gpu: Gpu, tiling: GpuProductTiling) -> float:
        rows, vectors, taps = tiling.rows, tiling.vectors, prod(map(fixed, self.sliding.taps))
        loads = rows / (4 if in_vectors(self.left) else 1) + vectors
        each = self.depth / tiling.slices * (4 * rows * vectors + _LOAD_COST * loads)
        each += 8 * rows * taps + 60 + rows * vectors * 25 + 40 * (tiling.slices > 1)
        traffic = self.depth * (rows * tiling.down + 4 * vectors * tiling.across)
        # A small work-group leaves lanes idle.
        group = max(tiling.threads, 64) * each + _TRAFFIC_COST * traffic
        return prod(self._grid(tiling)) * group / gpu.parallelism + each

    def emit(self, code: SourceWriter, tiling: GpuProductTiling, formula: Formula) -> None:
        grid = self._grid(tiling)
        group, item = code.launch(prod(grid), tiling.threads)
        matrix, band, strip = code.digits(group, *grid)
        part, down, across = code.digits(item, tiling.slices, tiling.down, tiling.across)
        first_row = code.index((band * tiling.down + down) * tiling.rows)
        first_column = code.index(strip * (tiling.across * tiling.vectors) + across)
        rows = [minimum(first_row + n, self._rows - 1) for n in range(tiling.rows)]
        columns = [
            minimum(first_column + n, self._vectors - 1)
            for n in range(0, tiling.vectors * tiling.across, tiling.across)
        ]
        rows, columns = list(map(code.index, rows)), list(map(code.index, columns))
        tile = self._multiply(code, matrix, rows, columns, part, tiling.slices)

        def finish(value: str, row: Size, vector: Size) -> None:
            row, column = code.index(first_row + row), code.index(first_column + vector * tiling.across)
            with code.when(below(row, self._rows), below(column, self._vectors)):
                lanes = [f"{value}.{lane}" for lane in LANES]
                write(code, formula, {0: lanes}, code.index(matrix * self._rows + row), column, 4)

        if tiling.slices == 1:
            for place, value in enumerate(tile):
                finish(value, *divmod(place, tiling.vectors))
            return
        held, share = code.shared("vec4", len(tile) * tiling.threads), tiling.across * tiling.down
        for place, value in enumerate(tile):
            code.line(f"{held}[{spell(item + place * tiling.threads)}] = {value};")
        code.barrier()
        with code.loop(len(tile), part, tiling.slices) as mine:
            start = code.index(mine * tiling.threads + item % share)
            total = code.let("vec4", f"{held}[{spell(start)}]")
            with code.loop(tiling.slices, 1) as other:
                code.line(f"{total} += {held}[{spell(start + other * share)}];")
            finish(total, *code.digits(mine, tiling.rows, tiling.vectors))

    def _multiply(
        self, code: SourceWriter, matrix: Size, rows: list[Size], columns: list[Size], part: Size, slices: int
    ) -> list[str]:
        """Return this work-item's slice of the sums: a vector for each row and column."""
        sliding, step, channels = self.sliding, self._step, fixed_shape(self.left)[-1]
        left = in_vectors(self.left) or self.left
        in_halves = code.gpu.fp16 and self.halves and in_vectors(self.left) and in_vectors(self.right)
        kind, turns = "hvec4" if in_halves else "vec4", channels // step // slices
        run = max(n for n in range(1, _HALF_STEPS + 1) if turns % n == 0) if in_halves else turns
        tile = [code.let("vec4", code.cast("vec4", 0)) for _ in range(len(rows) * len(columns))]
        places = [code.digits(row, fixed_shape(left)[1], *sliding.positions) for row in rows]
        with code.loop(prod(map(fixed, sliding.taps))) as tap:
            taps = code.digits(tap, *sliding.taps)
            starts = [self._start(code, left, matrix, place, taps) for place in places]
            with code.loop(turns // run) as outer:
                sums = [code.let(kind, code.cast(kind, 0)) for _ in tile] if in_halves else tile
                with code.loop(run) as inner:
                    turn = code.index((outer * run + inner) * slices + part)
                    factors = [self._left(code, kind, *start, turn) for start in starts]
                    for lane in range(step):
                        depth = code.index(tap * channels + turn * step + lane)
                        weights = [self._right(code, kind, [matrix, depth, column]) for column in columns]
                        for total, (factor, weight) in zip(sums, product(factors, weights), strict=True):
                            code.line(f"{total} += {factor[lane]} * {weight};")
                for total, partial in zip(tile, sums, strict=True) if in_halves else ():
                    code.line(f"{total} += {code.convert_vector('vec4', partial)};")
        return tile

    def _start(
        self, code: SourceWriter, left: View, matrix: Size, place: list[Size], taps: list[Size]
    ) -> tuple[Size, str]:
        """Where a row's channels are for one tap, and the condition that this is not padding."""
        sliding, (image, *positions) = self.sliding, place
        coordinates = [
            code.index(position * sliding.strides[n] + taps[n] * sliding.dilations[n] - sliding.before[n])
            for n, position in enumerate(positions)
        ]
        tests = [inside(sliding, n, at, fixed_shape(left)[2 + n]) for n, at in enumerate(coordinates)]
        start = left.address([matrix, image, *coordinates, 0])
        if not any(tests):
            return code.index(start), ""
        test = code.let("bool", all_of(*tests))
        return code.choose(test, start, left.offset), test

    def _left(self, code: SourceWriter, kind: str, start: Size, test: str, turn: Size) -> list[str]:
        def padded(kind: str, value: str) -> str:
            return code.let(kind, f"{test} ? {value} : {code.cast(kind, 0)}") if test else value

        if vectors := in_vectors(self.left):
            value = code.let(kind, code.load_vector(0, spell(start + offset(vectors.axes[-1], turn)), kind))
            value = padded(kind, value)
            return [f"{value}.{lane}" for lane in LANES]
        places = (start + offset(self.left.axes[-1], turn * self._step + n) for n in range(self._step))
        return [padded("float", code.load_float(0, place)) for place in places]

    def _right(self, code: SourceWriter, kind: str, place: list[Size]) -> str:
        if vectors := in_vectors(self.right):
            return code.let(kind, code.load_vector(1, spell(vectors.address(place)), kind))
        return code.let(kind, code.cast(kind, *code.read(1, self.right, place, 4)))
