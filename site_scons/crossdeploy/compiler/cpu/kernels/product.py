"""The batched matrix product, which is also every dense convolution."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from crossdeploy.compiler.cpu.kernels import tile
from crossdeploy.compiler.cpu.kernels.code import (
    Condition,
    Expr,
    TirWriter,
    both,
    convert,
    select,
    tile_start,
    type_of,
)
from crossdeploy.compiler.cpu.kernels.formula import prefetch_tile, write_held, write_tile
from crossdeploy.compiler.cpu.kernels.packing import Packing, Panel, PanelReader, stored_group
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.views import Axis, View, extent, join, offset, stride_of
from crossdeploy.core.sizes import (
    Size,
    bits,
    ceil_divide,
    divides,
    fixed,
    greatest,
    least,
    maximum,
    minimum,
    typical,
)

_PANEL_BYTES = 16 << 10  # of the right operand, kept in the first-level cache while rows pass by
_CHUNK_BYTES = 256 << 10  # of the left operand, kept in the second-level cache while panels pass by
_ENOUGH_TASKS = 24
_FEWEST_ROWS_IN_PAIRS = 8
_MANY_ROWS = 256  # beside which the idle rows of one tile do not matter


@dataclass(frozen=True)
class ProductTiling:
    rows: int  # of the register tile
    vectors: int  # of the register tile
    depth: int  # the most steps taken before the next tile has its turn
    chunks: int  # parts that the rows are cut into; a task is one of them times one panel


@dataclass(frozen=True)
class CpuProduct(CpuWork):
    """Buffer 0 is the left operand, [batch, row, depth], and buffer 1 the right, [batch, depth, column].

    Constant weights are packed (see packing.py), and then `right` gives only the batch, counted in matrices.
    """

    name: ClassVar[str] = "product"
    left: View
    right: View
    width: Size
    left_type: str
    right_type: str
    packed: bool

    @property
    def depth(self) -> Size:
        return self.left.shape[2]

    def lanes(self, machine: Machine) -> int:
        whole = machine.dot.intrinsic and not self.left_type.startswith("float")
        return machine.lanes(tile.sum_type(self.left_type), 64 if whole else greatest(self.width))

    def steps(self, machine: Machine) -> Axis:
        """The depth in steps. An integer step may run past the end of a row, into weights of zero."""
        return _in_groups(self.left.axes[2], tile.group_of(machine, self.left_type))

    def tilings(self, machine: Machine) -> Iterator[ProductTiling]:
        """Tilings worth trying, the one expected to be fastest first."""
        rows, steps = self.left.axes[1], self.steps(machine)
        width = max(typical(self.width), 1)
        for in_pairs in (True, False) if self._takes_pairs(machine) else (False,):
            ranked = tile.shapes(machine, self.left_type, rows, steps, width, self.lanes(machine), in_pairs)
            for depth, chunks in ((1, 1), (4, 1), (1, 0.25), (0.5, 4)):
                for height, breadth in ranked[:4]:
                    yield self._tiling(machine, height, breadth, depth, chunks)

    def _tiling(
        self, machine: Machine, height: int, breadth: int, depth: float, chunking: float
    ) -> ProductTiling:
        batches, count, _ = (max(typical(size), 1) for size in self.left.shape)
        step_bytes = breadth * self.lanes(machine) * np.dtype(self.right_type).itemsize
        step_bytes *= tile.group_of(machine, self.left_type)
        tiles = math.ceil(count / height)
        chunks = max(math.ceil(self._left_bytes / _CHUNK_BYTES), math.ceil(tiles / 32))
        # Threads get equal runs of tasks, so there must be many, or a number that divides well.
        others = batches * math.ceil(typical(self.width) / (breadth * self.lanes(machine)))
        while chunks < tiles // 2 and others * chunks < _ENOUGH_TASKS and others * chunks % 4:
            chunks += 1
        # Half-precision sums move to float32 after each block, before they lose too much.
        most = 256 if self.left_type == "float16" else int(_PANEL_BYTES * depth) // step_bytes
        return ProductTiling(
            height,
            breadth,
            min(most, greatest(extent(self.steps(machine)))),
            min(math.ceil(chunks * chunking), tiles),
        )

    def packing(self, machine: Machine, tiling: ProductTiling) -> Packing:
        types = self.left_type, self.right_type
        return Packing.of(machine, *types, fixed(self.width), self.lanes(machine), tiling.vectors)

    def pack(self, machine: Machine, tiling: ProductTiling, weights: np.ndarray) -> np.ndarray:
        """Reorder [batch, depth, column] for the kernel."""
        weights = weights.reshape(len(weights), -1, self._run, fixed(self.width))
        return self.packing(machine, tiling).pack(weights)

    @property
    def _left_bytes(self) -> int:
        """Of one matrix, typically. The windows of a convolution overlap."""
        _, count, length = (max(typical(size), 1) for size in self.left.shape)
        stride = typical(self.left.axes[1][-1][1]) if count > 1 else 1
        return count * min(length, stride) * np.dtype(self.left_type).itemsize

    @property
    def _run(self) -> int:
        """How much of the depth is contiguous in the left operand."""
        return fixed(self.left.axes[2][-1][0]) if self.left.axes[2] else 1

    def _takes_pairs(self, machine: Machine) -> bool:
        """Whether the CPU's product of small matrices suits it. That reorders the weights on each run."""
        if not (machine.matrix_dot and self.packed and self.left_type == "int8"):
            return False
        steps = ceil_divide(self._run, machine.dot.group)
        return divides(2, steps) and typical(self.left.shape[1]) >= _FEWEST_ROWS_IN_PAIRS

    def _blocks(self, machine: Machine, most: int, in_pairs: bool) -> tuple[Axis, Axis]:
        """As `_split`, with each block made of whole groups of the stored weights."""
        group = tile.group_of(machine, self.left_type)
        unit = 2 * group if in_pairs else stored_group(machine, self.left_type)
        blocks, block = _split(_in_groups(self.left.axes[2], unit), max(most * group // unit, 1))
        return blocks, block if unit == group else join([block, ((unit // group, group),)])

    def _prefetch_next_tile(
        self, code: TirWriter, left: Expr, base: Size, row: Size, height: int, block: Axis, step: Size
    ) -> None:
        """Fetch a little at each step, so that the next tile finds its rows of a large operand at hand."""
        stride, along = stride_of(self.left.axes[1]), stride_of(block)
        if stride is None or along is None or not code.is_large(left):
            return
        if stride == extent(block) * along:
            span, ahead = height * stride, step * along * height
        else:
            # Backwards: rows a power of two apart share a set of the cache, and would evict this tile's.
            span = 7 * stride + extent(block) * along
            ahead = step % 8 * stride + (extent(block) - 1 - step) * along
        code.prefetch(left, code.kept_inside(left, base + (row + height) * stride, span) + ahead)

    def emit(self, code: TirWriter, tiling: ProductTiling, formula: Formula) -> None:
        self.emit_rows(code, tiling, formula, code.buffers[:2], 0)

    def emit_rows(
        self, code: TirWriter, tiling: ProductTiling, formula: Formula, operands: Sequence[Expr], origin: Size
    ) -> None:
        """Compute the formula's rows from `origin` on."""
        lanes = self.lanes(code.machine)
        for count in [lanes] if self.packed else code.tile_sizes(lanes, self.width):
            narrowed = tiling if count == lanes else replace(tiling, vectors=1)
            self._emit(code, narrowed, formula, operands, origin, count)

    def _emit(
        self,
        code: TirWriter,
        tiling: ProductTiling,
        formula: Formula,
        operands: Sequence[Expr],
        origin: Size,
        lanes: int,
    ) -> None:
        machine, (left, right) = code.machine, operands
        batches, count, _ = self.left.shape
        steps = self.steps(machine)
        in_pairs = self._takes_pairs(machine) and tiling.rows % 2 == 0
        blocks, block = self._blocks(machine, tiling.depth, in_pairs)
        height, breadth = tiling.rows, tiling.vectors
        shorter = _shorter_heights(height, count) if lanes == self.lanes(machine) else []
        tiles, panels = ceil_divide(count, height), ceil_divide(self.width, lanes * breadth)
        chunks, most_tiles = chunks_of(tiles, tiling.chunks)
        kept_lanes = min(lanes, greatest(self.width))
        # The larger operand is the one to read only once, and to divide among the threads. But rows that
        # outgrow the cache would be fetched again for each narrow panel.
        outgrown = tiling.chunks > 1 and self._left_bytes > _CHUNK_BYTES
        rows_first = typical(count) > typical(self.width) or outgrown
        grid = (chunks, panels) if rows_first else (panels, chunks)
        each = max(height, 8) * greatest(extent(steps)) / 2 + height * formula.cost

        with code.tasks(batches, *grid, cycles=greatest(batches * tiles * panels) * breadth * each) as place:
            batch, chunk, panel = place if rows_first else (place[0], place[2], place[1])
            if self.packed and not rows_first and (tall := code.below(self.width, count)) is not False:
                chunk, panel = _reordered(code, tall, chunk, chunks, panel, panels)
            first, own_tiles = chunk_span(code, chunk, chunks, tiles)
            columns = [
                code.index(tile_start(panel * breadth + v, kept_lanes, self.width)) for v in range(breadth)
            ]
            matrix = code.index(self.right.offset + offset(self.right.axes[0], batch))
            sum_type = "float32" if self.left_type.startswith("float") else "int32"
            tile_size = height * breadth * kept_lanes
            held = (
                code.scratch(sum_type, (most_tiles if blocks else 1) * tile_size)
                if blocks or shorter
                else None
            )
            reader = None
            if self.packed:
                group, packing = tile.group_of(machine, self.left_type), self.packing(machine, tiling)
                stored_steps = extent(blocks) * extent(block) * group // packing.group
                stored = Panel(code, right, packing, stored_steps, matrix, panel, lanes, breadth)
                sharing = max(tiles // tiling.chunks, 1) if isinstance(tiles, int) else maximum(own_tiles, 1)
                reader = PanelReader(stored, group, fixed(extent(block)), in_pairs, sharing)

            turns = reader.blocks(extent(blocks)) if reader else code.loop(extent(blocks))
            with turns as turn, code.loop(own_tiles) as index:
                row = code.index(
                    (first + index) * height if shorter else first_row(first + index, height, count)
                )
                rows = code.index(minimum(height, maximum(count - row, 1) if shorter else count))
                base = code.index(self.left.offset + offset(self.left.axes[0], batch) + offset(blocks, turn))

                result_row = origin + batch * count + row
                with code.when(code.below(extent(blocks) - 2, turn)):
                    prefetch_tile(code, formula, rows, result_row, columns, kept_lanes)

                def weights(step: Size, opening: bool) -> list[Expr]:
                    if opening:
                        self._prefetch_next_tile(code, left, base, row, height, block, step)
                    if not reader:
                        start = code.index(matrix + offset(self.right.axes[1], turn * extent(block) + step))
                        return [code.load(right, start + column, lanes) for column in columns]
                    if most_tiles > 1 and opening and (not rows_first or code.is_large(right)):
                        reader.prefetch(index, step)
                    return reader.vectors(step)

                def sums_at(offsets: Sequence[Size]) -> list[list[Expr]]:
                    starts = [code.index(base + at) for at in offsets]
                    if in_pairs:
                        sums = tile.multiply_pairs(code, left, starts, block, weights, breadth)
                    else:
                        sums = tile.multiply(code, left, starts, block, weights, breadth, lanes)
                    if kept_lanes == lanes:
                        return sums
                    return [[tile.first_lanes(value, kept_lanes) for value in values] for values in sums]

                if held is None:
                    sums = sums_at(row_offsets(self.left.axes[1], row, height))
                    write_tile(code, formula, sums, rows, code.index(result_row), columns)
                    return
                start = code.index(index * tile_size if blocks else 0)
                for offsets in _fitting_tile(code, self.left.axes[1], row, rows, [height, *shorter]):
                    values = [convert(value, sum_type) for values in sums_at(offsets) for value in values]
                    add_to_held(code, held, start, values, turn)
                with code.when(code.below(extent(blocks) - 2, turn)):
                    write_held(code, formula, held, start, rows, kept_lanes, code.index(result_row), columns)


def _shorter_heights(height: int, count: Size) -> list[int]:
    """The tiles for the last rows, where those are few and the height could not be chosen to suit them."""
    if isinstance(count, int) or divides(height, count) or typical(count) >= _MANY_ROWS:
        return []
    return sorted({math.ceil(height * 2 / 3), math.ceil(height / 3)} - {height}, reverse=True)


def _fitting_tile(
    code: TirWriter, axis: Axis, row: Size, rows: Size, heights: Sequence[int]
) -> Iterator[list[Size]]:
    """Yield the offsets of the rows for each height. At run time, the least that holds `rows` is taken."""
    if len(heights) == 1:
        yield row_offsets(axis, row, heights[0])
        return
    for height, lower in zip(heights, [*heights[1:], 0], strict=True):
        with code.when(both(code.below(lower, rows), code.below(rows, height + 1))):
            yield [offset(axis, row + (n if n <= lower else minimum(n, rows - 1))) for n in range(height)]


def _reordered(
    code: TirWriter, tall: Condition, chunk: Size, chunks: Size, panel: Size, panels: Size
) -> tuple[Size, Size]:
    """A task's chunk and panel. If the rows turn out to be `tall`, tasks go through the panels first."""
    task = code.index(panel * chunks + chunk)

    def either(turned: Size, usual: Size, count: Size) -> Size:
        value = select(tall, *(code.integer(size, bits(task)) for size in (turned, usual)))
        return code.read_index(value, 0, greatest(count) - 1)

    return either(task // panels, chunk, chunks), either(task % panels, panel, panels)


def chunks_of(tiles: Size, chunks: int) -> tuple[Size, int]:
    """How many chunks there are, given how many there typically are, and the most tiles in one."""
    most = math.ceil(max(typical(tiles), 1) / chunks)
    return min(chunks, tiles) if isinstance(tiles, int) else ceil_divide(tiles, most), most


def chunk_span(code: TirWriter, chunk: Size, chunks: Size, tiles: Size) -> tuple[Size, Size]:
    """A chunk's first tile, and how many it has. Chunks differ by one tile at most."""
    tiles, chunks = code.index(tiles), code.index(chunks)
    size, extra = code.index(tiles // chunks), code.index(tiles % chunks)
    first = code.index(chunk * size + chunk * extra // chunks)
    return first, code.index(size + (chunk + 1) * extra // chunks - chunk * extra // chunks)


def first_row(index: Size, height: int, count: Size) -> Size:
    return maximum(tile_start(index, height, count), 0)


def add_to_held(code: TirWriter, held: Expr, start: Size, values: list[Expr], turn: Size) -> None:
    lanes = type_of(values[0])[1]
    with code.when(code.below(turn, 1)):
        for place, value in enumerate(values):
            code.store(held, start + place * lanes, value)
    with code.when(code.below(0, turn)):
        for place, value in enumerate(values):
            code.store(held, start + place * lanes, value + code.load(held, start + place * lanes, lanes))


def row_offsets(rows: Axis, row: Size, height: int) -> list[Size]:
    """Where a tile's rows are. If there are too few for it, the last is repeated."""
    if rows and tile.evenly_spaced(rows, height):
        first = offset(rows, row)
        return [first + index * rows[-1][1] for index in range(height)]
    count = extent(rows)
    return [offset(rows, row + (n if n < least(count) else minimum(n, count - 1))) for n in range(height)]


def _in_groups(depth: Axis, group: int) -> Axis:
    if group == 1 or not depth:
        return depth
    return join([depth[:-1], ((ceil_divide(depth[-1][0], group), group),)])


def _split(steps: Axis, most: int) -> tuple[Axis, Axis]:
    """Cut the depth into equal blocks of about `most` steps: the blocks, and the steps within one."""
    if not isinstance(extent(steps), int):
        return (), steps
    for place in reversed(range(len(steps))):
        size, stride, inner = fixed(steps[place][0]), steps[place][1], fixed(extent(steps[place + 1 :]))
        room = most * 1.5 / inner
        if size > room:
            parts = [part for part in range(1, int(room) + 1) if size % part == 0]
            part = max(parts, key=lambda part: (part % 8 == 0 and part * 2 >= parts[-1], part), default=1)
            if part * inner * 8 < most:
                part = size  # it has no useful divisor
            blocks = join([steps[:place], ((size // part, stride * part),)])
            return blocks, join([((part, stride),), steps[place + 1 :]])
    return (), steps
