"""Attention over a cache, read where it lies: each key is contiguous, and a group of heads may share it.

One token's few rows are bound by memory, so the threads share out the keys, and each is read once for its
whole group. A prompt's many rows are bound by arithmetic, so a block of them turns the keys as it goes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import ClassVar

import numpy as np
from tvm import tirx

from crossdeploy.compiler.cpu.kernels import maths, tile
from crossdeploy.compiler.cpu.kernels.attention import AttentionTiling, weigher
from crossdeploy.compiler.cpu.kernels.code import Expr, TirWriter, convert, number, tile_start, type_of
from crossdeploy.compiler.cpu.kernels.formula import write_anchor, write_tile
from crossdeploy.compiler.cpu.kernels.product import CpuProduct, chunk_span, first_row
from crossdeploy.compiler.cpu.kernels.rows import turn
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Access, Formula, Instruction
from crossdeploy.compiler.ir.views import Axis, View, join, offset
from crossdeploy.core.sizes import Size, ceil_divide, fixed, greatest, minimum

_FEW = 4  # the most rows of each head that count as few
_CHUNK = 64  # the most keys in one task, for few rows
_TURNED = 64  # keys that are turned at once, for many
_LINE_BYTES = 64


def _axis(size: Size, stride: Size) -> Axis:
    return join([((size, stride),)])


def _scratch(code: TirWriter, size: Size) -> int:
    """Return the slot of a new buffer."""
    code.buffers.append(code.scratch("float32", size + 1))
    return len(code.buffers) - 1


def _stored(access: Access, width: Size) -> Formula:
    return Formula((Instruction("anchor"),), access, width)


@dataclass(frozen=True)
class _Chunk:
    """The positions that one task reads, of a group's keys or of its values."""

    buffer: Expr
    view: View
    matrix: Size  # where the group's begin in the buffer
    first: Size
    count: Size

    @property
    def lines(self) -> int:
        """Cache lines for each position."""
        return ceil(fixed(self.view.shape[2]) / self._line)

    @property
    def _line(self) -> int:
        return _LINE_BYTES // np.dtype(str(self.buffer.dtype)).itemsize

    def start(self, index: Size) -> Size:
        return self.matrix + offset(self.view.axes[1], self.first + index)

    def prefetch(self, code: TirWriter, index: Size, first_line: Size, lines: int) -> None:
        # Pages past the cache's end are not mapped yet, and each try at one would walk the page tables.
        start = code.index(self.start(minimum(index, self.count - 1)))
        for line in range(lines):
            code.prefetch(self.buffer, start + (first_line + line) * self._line)


@dataclass(frozen=True)
class CpuCacheAttention(CpuWork):
    """Buffers 0 to 2 are the queries, the keys and the values. Each is [matrix, row, column], with the
    elements of a row next to each other, and has a row for each position.
    """

    name: ClassVar[str] = "cache_attention"
    queries: View
    keys: View
    values: View
    weighting: tuple[Instruction, ...]

    @property
    def depth(self) -> Size:
        _, length, size = self.keys.shape
        return length + length * size // self.values.shape[2]

    @property
    def group(self) -> int:
        """How many matrices in a row have the same keys and values."""
        shared = {view.axes[0][-1] if view.axes[0] else (1, 0) for view in (self.keys, self.values)}
        (count, stride), *others = shared
        return count if isinstance(count, int) and stride == 0 and not others else 1

    def tilings(self, machine: Machine) -> Iterator[AttentionTiling]:
        most = greatest(self.queries.shape[1]) * self.group
        yield from map(AttentionTiling, dict.fromkeys(min(rows, most) for rows in (48, 24, 96)))

    def emit(self, code: TirWriter, tiling: AttentionTiling, formula: Formula) -> None:
        count = self.queries.shape[1]
        if (few := code.below(count, _FEW + 1)) is not False:
            with code.when(few):
                self._few_rows(code, formula)
        if few is not True:
            with code.when(code.below(_FEW, count)):
                self._many_rows(code, tiling, formula)

    def _lanes(self, code: TirWriter) -> int:
        """Of the widest vector that a key is a whole number of."""
        size = fixed(self.keys.shape[2])
        return code.machine.lanes("float32", size & -size)

    def _query(self, code: TirWriter, row: Size) -> Size:
        return code.index(self.queries.offset + offset(join(self.queries.axes[:2]), row))

    def _matrix(self, code: TirWriter, view: View, group: Size) -> Size:
        return code.index(view.offset + offset(view.axes[0], group * self.group))

    def _few_rows(self, code: TirWriter, formula: Formula) -> None:
        (matrices, count, size), length = self.queries.shape, self.keys.shape[1]
        groups, rows, width = matrices // self.group, matrices * count, fixed(formula.width)
        chunks = code.index(ceil_divide(length, _CHUNK))
        scores, weights = (
            Access(_scratch(code, rows * length), _axis(rows, length), _axis(length, 1)) for _ in range(2)
        )
        sums = _scratch(code, chunks * rows * width)
        cycles = greatest(matrices * length) * fixed(size) / 8

        with code.tasks(groups, chunks, cycles=cycles) as (group, chunk):
            self._score(code, code.buffers[scores.slot], group, *self._chunks(code, 1, group, chunk, chunks))
        with code.tasks(rows, cycles=greatest(matrices * length)) as (row,):
            weigher(code, self.weighting, scores, weights, length).emit(row)
        with code.tasks(groups, chunks, cycles=cycles) as (group, chunk):
            own, following = self._chunks(code, 2, group, chunk, chunks)
            with code.loop(count) as position:
                row = code.index(group * self.group * count + position)
                place = Access(
                    sums, _axis(self.group, count * width), _axis(width, 1), (chunk * rows + row) * width
                )
                self._mix(code, code.buffers[weights.slot], row, own, following, _stored(place, width))

        lanes = code.machine.lanes("float32", width)
        with code.loop(rows) as row, code.loop(ceil(width / lanes)) as index:
            column, total = (
                code.index(tile_start(index, lanes, width)),
                code.register(number(0, "float32", lanes)),
            )
            with code.loop(chunks) as chunk:
                part = code.load(code.buffers[sums], (chunk * rows + row) * width + column, lanes)
                total.set(tirx.Add(total.value, part))
            write_anchor(code, formula, total.value, row, column)

    def _chunks(self, code: TirWriter, slot: int, group: Size, chunk: Size, chunks: Size) -> list[_Chunk]:
        """A task's own chunk, and the next task's, which it fetches as it goes. They are about as long."""
        view, length = self.keys if slot == 1 else self.values, self.keys.shape[1]
        last = self.queries.shape[0] // self.group * chunks - 1
        following = code.index(minimum(group * chunks + chunk + 1, last))
        return [
            _Chunk(
                code.buffers[slot],
                view,
                self._matrix(code, view, code.index(matrix)),
                *chunk_span(code, code.index(part), chunks, length),
            )
            for matrix, part in ((group, chunk), (following // chunks, following % chunks))
        ]

    def _mix(
        self, code: TirWriter, weights: Expr, row: Size, own: _Chunk, following: _Chunk, formula: Formula
    ) -> None:
        """Add up a chunk of the values, by the weights of one position in each of a group's heads."""
        length, width = self.keys.shape[1], fixed(formula.width)
        lanes, pitch = code.machine.lanes("float32", width), self.queries.shape[1] * length
        depth = _axis(own.count, 1)
        height, breadth = tile.shapes(code.machine, "float32", _axis(self.group, pitch), depth, width, lanes)[
            0
        ]
        panels = ceil(width / (lanes * breadth))
        passes = ceil(self.group / height) * panels
        pace = ceil(own.lines / passes)
        with code.loop(passes) as each:
            head = code.index(tile_start(each // panels, height, self.group))
            columns = [
                code.index(tile_start(each % panels * breadth + n, lanes, width)) for n in range(breadth)
            ]

            def values(index: Size, opening: bool) -> list[Expr]:
                done = code.index(each * own.count + index)
                following.prefetch(code, done // passes, done % passes * pace, pace)
                start = code.index(own.start(index))
                return [code.load(own.buffer, start + column, lanes) for column in columns]

            starts = [code.index(row * length + (head + n) * pitch + own.first) for n in range(height)]
            sums = tile.multiply(code, weights, starts, depth, values, breadth, lanes)
            write_tile(code, formula, sums, height, head, columns)

    def _score(self, code: TirWriter, scores: Expr, group: Size, own: _Chunk, following: _Chunk) -> None:
        """Multiply a chunk of the keys by each of a group's rows."""
        (queries, keys, *_), (_, length, size) = code.buffers, self.keys.shape
        lanes, rows = self._lanes(code), self.group * self.queries.shape[1]
        for count in code.tile_sizes(lanes, own.count):
            with code.loop(code.index(ceil_divide(own.count, count))) as step:
                index = code.index(tile_start(step, count, own.count))
                first, start = code.index(own.first + index), code.index(own.start(index))
                with code.loop(rows) as row:
                    # The rows fetch between them, or memory would idle after the first.
                    pace = ceil(count / self.group)
                    for key in range(pace):
                        following.prefetch(code, step * count + row * pace + key, 0, own.lines)
                    query = self._query(code, group * rows + row)
                    totals = [code.register(number(0, "float32", lanes)) for _ in range(count)]
                    with code.loop(size // lanes) as part:
                        x = code.let(convert(code.load(queries, query + part * lanes, lanes), "float32"))
                        for key, total in enumerate(totals):
                            at = start + offset(self.keys.axes[1], key) + part * lanes
                            y = convert(code.load(keys, at, lanes), "float32")
                            total.set(maths.multiply_add(x, y, total.value))
                    found = _sum_each(code, [total.value for total in totals])
                    code.store(scores, (group * rows + row) * length + first, found)

    def _many_rows(self, code: TirWriter, tiling: AttentionTiling, formula: Formula) -> None:
        (matrices, count, size), length = self.queries.shape, self.keys.shape[1]
        count, lanes = count * self.group, self._lanes(code)
        cycles = greatest(matrices // self.group * count * self.depth * formula.width) / 8
        with code.tasks(matrices // self.group, ceil_divide(count, tiling.rows), cycles=cycles) as (
            group,
            block,
        ):
            origin = code.index(group * count + first_row(block, tiling.rows, count))
            rows, turns = code.index(minimum(tiling.rows, count)), code.index(ceil_divide(length, _TURNED))
            pitch, every_row = turns * _TURNED, matrices * self.queries.shape[1]
            queries, turned = _scratch(code, tiling.rows * size), _scratch(code, size * _TURNED)
            scores, weights = (
                Access(
                    _scratch(code, tiling.rows * pitch),
                    _axis(every_row, pitch),
                    _axis(length, 1),
                    -origin * pitch,
                )
                for _ in range(2)
            )
            with code.loop(rows) as row:
                query = self._query(code, origin + row)
                with code.loop(size // lanes) as part:
                    x = code.load(code.buffers[0], query + part * lanes, lanes)
                    code.store(code.buffers[queries], row * size + part * lanes, x)
            with code.loop(turns) as index:
                self._turn_keys(code, code.buffers[turned], group, code.index(index * _TURNED))
                left, right = (
                    View(((), *View.dense(shape).axes)) for shape in ((rows, size), (size, _TURNED))
                )
                place = Access(scores.slot, _axis(rows, pitch), _axis(_TURNED, 1), index * _TURNED)
                _multiply(code, left, right, (queries, turned), _stored(place, _TURNED), 0)
            reducer = weigher(code, self.weighting, scores, weights, length)
            with code.loop(rows) as row:
                reducer.emit(code.index(origin + row))
            left = View(((), _axis(rows, pitch), _axis(length, 1)))
            right = View(((), *self.values.axes[1:]), self._matrix(code, self.values, group))
            _multiply(code, left, right, (weights.slot, 2), formula, origin)

    def _turn_keys(self, code: TirWriter, turned: Expr, group: Size, first: Size) -> None:
        """Write keys as columns. Past the last key, that is repeated."""
        (_, length, size), side = self.keys.shape, min(self._lanes(code), 8)
        matrix = self._matrix(code, self.keys, group)
        with code.loop(_TURNED // side) as across:
            places = (minimum(first + across * side + n, length - 1) for n in range(side))
            starts = [code.index(matrix + offset(self.keys.axes[1], place)) for place in places]
            with code.loop(size // side) as down:
                loaded = (code.load(code.buffers[1], start + down * side, side) for start in starts)
                for n, column in enumerate(turn(code, [code.let(convert(x, "float32")) for x in loaded])):
                    code.store(turned, (down * side + n) * _TURNED + across * side, column)


def _multiply(
    code: TirWriter, left: View, right: View, slots: tuple[int, int], formula: Formula, origin: Size
) -> None:
    operands = [code.buffers[slot] for slot in slots]
    product = CpuProduct(left, right, right.shape[2], "float32", str(operands[1].dtype), False)
    product.emit_rows(code, replace(next(product.tilings(code.machine)), chunks=1), formula, operands, origin)


def _sum_each(code: TirWriter, vectors: list[Expr]) -> Expr:
    """Return one vector, whose lanes are the sums of these."""

    def pairs(*operands: Expr) -> Expr:
        count = sum(type_of(x)[1] for x in operands)
        even, odd = (tirx.Shuffle(list(operands), list(range(start, count, 2))) for start in (0, 1))
        return code.let(tirx.Add(even, odd))

    count = len(vectors)
    while len(vectors) > 1:
        vectors = [pairs(*vectors[n : n + 2]) for n in range(0, len(vectors), 2)]
    (total,) = vectors
    while type_of(total)[1] > count:
        total = pairs(total)
    return total
