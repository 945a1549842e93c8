"""Attention, a block of rows at a time. A block's scores stay in the cache, and are never stored."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from crossdeploy.compiler.cpu.kernels.code import TirWriter, tile_start
from crossdeploy.compiler.cpu.kernels.product import CpuProduct
from crossdeploy.compiler.cpu.kernels.rows import RowReducer
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Access, Formula, Instruction
from crossdeploy.compiler.ir.views import View, join, offset, stride_of
from crossdeploy.core.sizes import Size, ceil_divide, greatest, maximum, minimum, typical

# Stands for the scores among the loads of the weighting.
SCORES = Access(-1, (), ())
_BLOCK_BYTES = 128 << 10  # of scores, so that they stay in the second-level cache with the keys and values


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
        for room in (1, 0.5, 2):
            # Every usual height of a register tile divides 24.
            most = min(max(int(_BLOCK_BYTES * room) // (4 * keys * 24), 1), 6) * 24
            even = -(-count // -(-count // most))
            yield AttentionTiling(min(-(-even // 6) * 6, greatest(self.queries.shape[1])))

    def emit(self, code: TirWriter, tiling: AttentionTiling, formula: Formula) -> None:
        (batches, count, _), width = self.queries.shape, self.keys.shape[2]
        blocks = ceil_divide(count, tiling.rows)
        # Blocks of a set size could overlap by nearly half, so an open number of rows is shared out evenly.
        rows = minimum(tiling.rows, count if isinstance(count, int) else ceil_divide(count, blocks))
        cycles = greatest(batches * count * self.depth * formula.width) / 8
        with code.tasks(batches, blocks, cycles=cycles) as (batch, block):
            start = code.index(maximum(tile_start(block, rows, count), 0))
            origin = code.index(batch * count + start)

            def kept(dtype: str) -> Access:
                code.buffers.append(code.scratch(dtype, tiling.rows * width + 1))
                return Access(
                    len(code.buffers) - 1, ((batches * count, width),), join([((width, 1),)]), -origin * width
                )

            def matrix(view: View, row: Size = 0) -> View:
                return View(
                    ((), *view.axes[1:]),
                    code.index(view.offset + offset(view.axes[0], batch) + offset(view.axes[1], row)),
                )

            scores, weights = kept("float32"), kept(self.dtype)
            queries = matrix(self.queries, start)
            queries = replace(
                queries, axes=((), join([((rows, stride_of(queries.axes[1]) or 0),)]), queries.axes[2])
            )
            unfinished = Formula((Instruction("anchor"),), scores, width)
            self._multiply(code, queries, matrix(self.keys), (0, 1), unfinished, origin)

            reducer = weigher(code, self.weighting, scores, weights, width)
            with code.loop(rows) as row:
                reducer.emit(code.index(origin + row))

            left = View(((), *View.dense((rows, width)).axes))
            self._multiply(code, left, matrix(self.values), (weights.slot, 2), formula, origin)

    def _multiply(
        self, code: TirWriter, left: View, right: View, slots: tuple[int, int], formula: Formula, origin: Size
    ) -> None:
        product = CpuProduct(left, right, right.shape[2], self.dtype, self.dtype, False)
        tiling = replace(next(product.tilings(code.machine)), chunks=1)
        product.emit_rows(code, tiling, formula, [code.buffers[slot] for slot in slots], origin)
