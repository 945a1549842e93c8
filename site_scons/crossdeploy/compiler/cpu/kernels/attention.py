"""Attention, a block of rows at a time. A block's scores stay in the cache, and are never stored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from crossdeploy.compiler.cpu.kernels.code import Expr, TirWriter, tile_start
from crossdeploy.compiler.cpu.kernels.product import CpuProduct, chunk_span
from crossdeploy.compiler.cpu.kernels.rows import RowReducer
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Access, Formula, Instruction
from crossdeploy.compiler.ir.views import View, join, offset, stride_of
from crossdeploy.core.sizes import Size, ceil_divide, fixed, greatest, maximum, minimum, typical

# Stands for the scores among the loads of the weighting.
SCORES = Access(-1, (), ())
_BLOCK_BYTES = 128 << 10  # of scores, so that they stay in the second-level cache with the keys and values
_WORTH_PACKING = 48  # rows of queries
_LONGEST_RUN = 192  # rows, roughly: packing costs little beside them, and many threads need many tasks
_FEW_KEYS = 320  # with no more than this, twelve rows of scores stay in the first-level cache


def weigher(
    code: TirWriter, weighting: tuple[Instruction, ...], scores: Access, weights: Access, width: Size
) -> RowReducer:
    """Return what turns a row of scores into weights."""
    steps = tuple(replace(step, access=scores) if step.access == SCORES else step for step in weighting)
    return RowReducer(code, Formula(steps, weights, width))


@dataclass(frozen=True)
class AttentionTiling:
    rows: int  # of a block


@dataclass(frozen=True)
class CpuAttention(CpuWork):
    """Buffers 0 to 2 are the queries, the keys and the values. Each is [matrix, row, column]."""

    name: ClassVar[str] = "attention"
    queries: View  # its rows have one stride
    keys: View  # transposed already
    values: View
    dtype: str
    weighting: tuple[Instruction, ...]

    @property
    def depth(self) -> Size:
        return self.keys.shape[2] + self.keys.shape[1] * self.keys.shape[2] // self.values.shape[2]

    def tilings(self, machine: Machine) -> Iterator[AttentionTiling]:
        count, keys = max(typical(self.queries.shape[1]), 1), max(typical(self.keys.shape[2]), 1)
        if self._runs(machine):
            yield AttentionTiling(12 if keys <= _FEW_KEYS else 24)
        for room in (1, 0.5, 2):
            # Every usual height of a register tile divides 24.
            most = min(max(int(_BLOCK_BYTES * room) // (4 * keys * 24), 1), 6) * 24
            even = -(-count // -(-count // most))
            yield AttentionTiling(min(-(-even // 6) * 6, greatest(self.queries.shape[1])))

    def _runs(self, machine: Machine) -> int:
        """Into how many tasks to cut a matrix's rows if each first packs the keys and values, and else 0."""
        batches, count, _ = self.queries.shape
        sizes = (count, *self.keys.shape[1:], self.values.shape[2])
        if not all(isinstance(size, int) for size in sizes) or fixed(count) < _WORTH_PACKING:
            return 0
        if min(fixed(self.keys.shape[2]), fixed(self.values.shape[2])) < machine.lanes(self.dtype, 64):
            return 0
        batches, most = max(typical(batches), 1), fixed(count) // _WORTH_PACKING
        enough = range(max(fixed(count) // _LONGEST_RUN, math.ceil(8 / batches)), most)
        return next((runs for runs in enough if batches * runs % 4 == 0), most)

    def emit(self, code: TirWriter, tiling: AttentionTiling, formula: Formula) -> None:
        (batches, count, _), width = self.queries.shape, self.keys.shape[2]
        blocks, runs = ceil_divide(count, tiling.rows), self._runs(code.machine)
        # Blocks of a set size could overlap by nearly half, so an open number of rows is shared out evenly.
        rows = minimum(tiling.rows, count if isinstance(count, int) else ceil_divide(count, blocks))
        tasks = minimum(runs, blocks) if runs else blocks
        cycles = greatest(batches * count * self.depth * formula.width) / 8
        with code.tasks(batches, tasks, cycles=cycles) as (batch, task):

            def matrix(view: View, row: Size = 0) -> View:
                return View(
                    ((), *view.axes[1:]),
                    code.index(view.offset + offset(view.axes[0], batch) + offset(view.axes[1], row)),
                )

            def scratch(dtype: str) -> int:
                code.buffers.append(code.scratch(dtype, tiling.rows * width + 1))
                return len(code.buffers) - 1

            slots = scratch("float32"), scratch(self.dtype)
            down = join([((rows, stride_of(self.queries.axes[1]) or 0),)])
            queries = View(((), down, self.queries.axes[2]))
            by_keys = _Multiplier(code, queries, matrix(self.keys), code.buffers[1], packs=bool(runs))
            weighed = View.dense((1, rows, width))
            by_values = _Multiplier(code, weighed, matrix(self.values), code.buffers[2], packs=bool(runs))

            first, own = chunk_span(code, task, tasks, blocks) if runs else (task, 1)
            with code.loop(own) as block:
                start = code.index(maximum(tile_start(first + block, rows, count), 0))
                origin = code.index(batch * count + start)
                scores, weights = (
                    Access(slot, ((batches * count, width),), join([((width, 1),)]), -origin * width)
                    for slot in slots
                )
                unfinished = Formula((Instruction("anchor"),), scores, width)
                by_keys.emit(code.buffers[0], matrix(self.queries, start).offset, unfinished, origin)

                reducer = weigher(code, self.weighting, scores, weights, width)
                with code.loop(rows) as row:
                    reducer.emit(code.index(origin + row))
                by_values.emit(code.buffers[weights.slot], 0, formula, origin)


class _Multiplier:
    """Multiplies blocks of rows by one matrix.

    The rows of keys and values are far apart, and fall in few of a cache's sets. So where many blocks
    will read them, they are first copied into panels, as weights are.
    """

    def __init__(self, code: TirWriter, left: View, right: View, buffer: Expr, packs: bool) -> None:
        dtype = str(buffer.dtype)
        self._code, self._buffer = code, buffer
        self._product = CpuProduct(
            left, View(((), (), ())) if packs else right, right.shape[2], dtype, dtype, packs
        )
        self._tiling = replace(next(self._product.tilings(code.machine)), chunks=1)
        if packs:
            self._buffer = self._packed(right)

    def _packed(self, right: View) -> Expr:
        code, packing = self._code, self._product.packing(self._code.machine, self._tiling)
        depth, lanes = right.shape[1], packing.lanes
        panels = code.scratch(str(self._buffer.dtype), packing.panels * depth * packing.step_size)
        with code.loop(depth) as step, code.loop(packing.panels) as panel:
            for v in range(packing.vectors):
                column = tile_start(panel * packing.vectors + v, lanes, packing.width)
                value = code.load(self._buffer, right.offset + offset(right.axes[1], step) + column, lanes)
                code.store(panels, (panel * depth + step) * packing.step_size + v * lanes, value)
        return panels

    def emit(self, left: Expr, start: Size, formula: Formula, origin: Size) -> None:
        product = replace(self._product, left=replace(self._product.left, offset=start))
        product.emit_rows(self._code, self._tiling, formula, [left, self._buffer], origin)
