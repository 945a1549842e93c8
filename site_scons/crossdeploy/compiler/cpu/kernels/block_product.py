"""Products by weights in blocks. The other side is quantised in the same blocks as it comes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from tvm import tirx

from crossdeploy.compiler.cpu.kernels import byte_dot, maths, paired_product
from crossdeploy.compiler.cpu.kernels.block_weights import PANEL, BlockLayout
from crossdeploy.compiler.cpu.kernels.code import (
    Condition,
    Expr,
    TirWriter,
    convert,
    number,
    splat,
    tile_start,
    type_of,
    vector,
)
from crossdeploy.compiler.cpu.kernels.formula import write_tile
from crossdeploy.compiler.cpu.kernels.paired_product import CHUNK_BYTES, EXCESS, SCALE, SUM
from crossdeploy.compiler.cpu.kernels.product import chunk_span
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.nodes import BlockCodes
from crossdeploy.compiler.ir.views import View, offset
from crossdeploy.core.sizes import Size, ceil_divide, greatest, maximum

_LARGEST_CODE = 127
_NEXT_DIGIT = 2 * _LARGEST_CODE  # what rounding leaves is at most a half
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the lowest bits
_ROUNDER_BITS, _TINY_BITS = 0x4B400000, 0x0D000000
_LINE = 64
_AHEAD = 2048  # bytes of weights that are on their way from memory


def _across_lanes(code: TirWriter, combine: Callable[[Expr, Expr], Expr], values: Sequence[Expr]) -> Expr:
    total = values[0]
    for value in values[1:]:
        total = combine(total, value)
    while (half := type_of(total)[1] // 2) > 0:
        total = code.let(total)
        total = combine(*(tirx.Shuffle([total], list(range(start, start + half))) for start in (0, half)))
    return code.let(total)


def _either(code: TirWriter, condition: Condition) -> Iterator[bool]:
    """Yield True and False, each in the branch of its own, or just the one that is known."""
    if isinstance(condition, bool):
        yield condition
        return
    for side, test in ((True, condition), (False, tirx.Not(condition))):
        with code.when(test):
            yield side


def _rounded(code: TirWriter, steps: Sequence[Expr]) -> list[Expr]:
    sums = (tirx.Add(x, number(_ROUNDER, "float32", PANEL)) for x in steps)
    bits = (tirx.reinterpret(vector("int32", PANEL), code.let(x)) for x in sums)
    return [code.let(x - number(_ROUNDER_BITS, "int32", PANEL)) for x in bits]


@dataclass(frozen=True)
class CpuBlockCodes(CpuWork):
    """Buffer 0 is [row, depth]. The result is [row, digit, block, word], and no formula follows it."""

    name: ClassVar[str] = "codes"
    source: View
    block: int
    bits: int  # of the weights
    digits: int

    def tilings(self, machine: Machine) -> Iterator[None]:
        yield None

    def emit(self, code: TirWriter, tiling: None, formula: Formula) -> None:
        rows, depth = self.source.shape
        blocks, words = depth // self.block, BlockCodes.words(self.block)
        for paired in _either(code, paired_product.takes(code, rows, self.block, self.digits)):
            # Waking the other threads is not worth it for one row.
            for height in [2] if paired else code.tile_sizes(2, rows):
                cycles = greatest(rows * depth) * self.digits if height > 1 else 0
                with code.tasks(rows, cycles=cycles) as (row,), code.loop(blocks) as block:
                    source = self.source.offset + offset(self.source.axes[0], row) + block * self.block
                    if paired:
                        self._as_pairs(
                            code, code.index(source), code.index((row * blocks + block) * 2 * words)
                        )
                    else:
                        starts = [
                            ((row * self.digits + n) * blocks + block) * words for n in range(self.digits)
                        ]
                        self._as_digits(code, code.index(source), [code.index(start) for start in starts])

    def _in_steps(self, code: TirWriter, source: Size, largest_code: int) -> tuple[list[Expr], Expr]:
        """Return a block's elements as multiples of its scale, and that scale."""
        values = [
            code.let(convert(code.load(code.buffers[0], source + start, PANEL), "float32"))
            for start in range(0, self.block, PANEL)
        ]
        # As integers, a NaN is larger than any number, and so reaches the scale.
        sizes = [
            tirx.reinterpret(vector("int32", PANEL), x) & number(2**31 - 1, "int32", PANEL) for x in values
        ]
        largest = tirx.max(_across_lanes(code, tirx.max, sizes), number(_TINY_BITS, "int32"))
        largest = code.let(tirx.reinterpret("float32", largest))
        scale = code.let(largest * number(1 / largest_code, "float32"))
        factor = code.let(splat(number(largest_code, "float32") / largest, PANEL))
        return [code.let(tirx.Mul(x, factor)) for x in values], scale

    def _after_codes(self, code: TirWriter, start: Size, scale: Expr, excess: Expr, total: Expr) -> None:
        for field, value in ((SCALE, scale), (EXCESS, excess), (SUM, convert(total, "float32") * scale)):
            code.store(code.buffers[-1], start + field, tirx.reinterpret("int32", value))

    def _as_pairs(self, code: TirWriter, source: Size, start: Size) -> None:
        steps, scale = self._in_steps(code, source, paired_product.LARGEST_CODE)
        codes = _rounded(code, steps)
        for place, part in enumerate(codes):
            code.store(
                code.buffers[-1], start + place * PANEL // 2, paired_product.packed_codes(part, self.bits)
            )
        excess = _across_lanes(code, tirx.Add, list(map(paired_product.corrections, codes)))
        self._after_codes(code, start + self.block // 2, scale, excess, _across_lanes(code, tirx.Add, codes))

    def _as_digits(self, code: TirWriter, source: Size, starts: Sequence[Size]) -> None:
        lanes, output = PANEL, code.buffers[-1]
        steps, scale = self._in_steps(code, source, _LARGEST_CODE)
        # The low halves of a word's bytes hold its even weights.
        order = [n // 8 * 8 + n % 4 * 2 + n % 8 // 4 if self.bits == 4 else n for n in range(lanes)]
        for start in starts:
            codes = _rounded(code, steps)
            for place, part in enumerate(codes):
                packed = tirx.Shuffle([convert(part, "int8")], order)
                code.store(
                    output, start + place * lanes // 4, tirx.reinterpret(vector("int32", lanes // 4), packed)
                )
            total = _across_lanes(code, tirx.Add, codes)
            excess = total * -byte_dot.middle_weight(code.machine, self.bits)
            self._after_codes(code, start + self.block // 4, scale, excess, total)
            left = [tirx.Sub(x, convert(near, "float32")) for x, near in zip(steps, codes, strict=True)]
            steps = [code.let(tirx.Mul(x, number(_NEXT_DIGIT, "float32", lanes))) for x in left]
            scale = scale * number(1 / _NEXT_DIGIT, "float32")


@dataclass(frozen=True)
class BlockTiling:
    rows: int  # of the register tile; the rows that are left over are taken one at a time
    vectors: int


@dataclass(frozen=True)
class CpuBlockProduct(CpuWork):
    """Buffer 0 is from `CpuBlockCodes`. Each row of the weights gives a column of the result."""

    name: ClassVar[str] = "blocks"
    rows: Size
    digits: int
    layout: BlockLayout

    @property
    def depth(self) -> Size:
        return self.layout.blocks * self.layout.block

    def tilings(self, machine: Machine) -> Iterator[BlockTiling]:
        layout, lanes = self.layout, machine.lanes("int32", PANEL)
        each = 1 + self.digits * byte_dot.registers_for_a_sum(machine, layout.bits, layout.block)

        def registers(tiling: BlockTiling) -> int:
            activations = tiling.rows * self.digits if machine.multiplies_by_lane else 1
            return (tiling.rows * each + 2) * tiling.vectors + activations + 2

        possible = [
            BlockTiling(rows, vectors)
            for rows in range(1, min(greatest(self.rows), 8) + 1)
            for vectors in (1, 2, 4)
            if vectors * lanes <= layout.panels * PANEL
        ]
        fitting = [tiling for tiling in possible if registers(tiling) <= machine.registers] or possible[:1]
        # Unpacking weights serves every row, and loading activations every vector.
        yield from sorted(fitting, key=lambda tiling: 2 / tiling.rows + 0.5 / tiling.vectors)[:6]

    def emit(self, code: TirWriter, tiling: BlockTiling, formula: Formula) -> None:
        for paired in _either(code, paired_product.takes(code, self.rows, self.layout.block, self.digits)):
            if paired:
                paired_product.emit(code, self.rows, self.layout, formula)
            else:
                self._by_digits(code, tiling, formula)

    def _by_digits(self, code: TirWriter, tiling: BlockTiling, formula: Formula) -> None:
        layout, lanes, height = self.layout, code.machine.lanes("int32", PANEL), tiling.rows
        panels = max(tiling.vectors * lanes // PANEL, 1)  # of one task
        groups, tiles = math.ceil(layout.panels / panels), self.rows // height
        tile_bytes = height * self.digits * layout.blocks * BlockCodes.words(layout.block) * 4
        chunks = code.index(maximum(ceil_divide(tiles, max(CHUNK_BYTES // tile_bytes, 1)), 1))
        cycles = greatest(self.rows) * layout.rows * greatest(self.depth) / lanes / 2

        with code.tasks(chunks, groups, cycles=cycles) as (chunk, group):
            first_panel = code.index(tile_start(group, panels, layout.panels))

            def rows_from(row: Size, count: int, vectors: int, turn: Size) -> None:
                width = vectors * lanes
                with code.loop(panels * PANEL // width) as part:
                    starts = [part * width + n * lanes for n in range(vectors)]
                    places = [(code.index(first_panel + n // PANEL), code.index(n % PANEL)) for n in starts]
                    sums = self._tile(code, code.index(row), count, places, turn)
                    columns = [code.index(layout.first_row(panel) + within) for panel, within in places]
                    write_tile(code, formula, sums, count, code.index(row), columns)

            if height > 1:
                first, own = chunk_span(code, chunk, chunks, tiles)
                with code.loop(own) as index:
                    rows_from((first + index) * height, height, tiling.vectors, index)
            # One row reads a whole panel at a time, so that the weights pass by in order.
            vectors = min(PANEL // lanes, 4 if byte_dot.is_direct(code.machine) else 2)
            if height == 1:
                first, own = chunk_span(code, chunk, chunks, tiles)
                with code.loop(own) as index:
                    rows_from(first + index, 1, vectors, 0)
            elif self.rows % height != 0:
                with code.when(code.below(chunks - 2, chunk)), code.loop(self.rows % height) as index:
                    rows_from(tiles * height + index, 1, vectors, 0)

    def _tile(
        self, code: TirWriter, row: Size, height: int, places: Sequence[tuple[Size, Size]], turn: Size
    ) -> list[list[Expr]]:
        """`places` has each vector's panel, and its first row in that."""
        layout, lanes, words = (
            self.layout,
            code.machine.lanes("int32", PANEL),
            BlockCodes.words(self.layout.block),
        )
        totals = [[code.register(number(0, "float32", lanes)) for _ in places] for _ in range(height)]
        with code.loop(layout.blocks) as block:
            first = code.index((row * self.digits * layout.blocks + block) * words)
            left = [first + n * layout.blocks * words for n in range(height * self.digits)]
            right = [code.index((panel * layout.blocks + block) * PANEL) for panel, _ in places]
            self._prefetch(code, right[0], height, len(places) * lanes, block, turn)

            def after_codes(start: Size, field: int, dtype: str) -> Expr:
                word = code.load(code.buffers[0], start + layout.block // 4 + field)
                return code.let(splat(tirx.reinterpret(dtype, word), lanes))

            codes = [
                (start * layout.words + place[1]) * 4 for start, place in zip(right, places, strict=True)
            ]
            sums = self._sums(code, left, codes, [after_codes(start, EXCESS, "int32") for start in left])
            own = [start + place[1] for start, place in zip(right, places, strict=True)]
            scales = [code.let(layout.scales(code, start, lanes)) for start in own]
            zeros = [code.let(-layout.zeros(code, start, lanes)) for start in own if layout.has_zeros]
            for number_, start in enumerate(left):
                scale = after_codes(start, SCALE, "float32")
                for place, total in enumerate(totals[number_ // self.digits]):
                    value = tirx.Mul(convert(sums[number_][place], "float32"), scale)
                    if zeros:
                        value = maths.multiply_add(zeros[place], after_codes(start, SUM, "float32"), value)
                    total.set(maths.multiply_add(value, scales[place], total.value))
        return [[total.value for total in each] for each in totals]

    def _sums(
        self, code: TirWriter, left: Sequence[Size], right: Sequence[Size], initial: Sequence[Expr]
    ) -> list[list[Expr]]:
        """The integer sums over one block, for codes at `left` and weights at `right`."""
        layout, lanes = self.layout, code.machine.lanes("int32", PANEL)
        run, held = min(layout.block, byte_dot.LONGEST_RUN), 4 if code.machine.multiplies_by_lane else 1
        totals = [[code.register(value) for _ in right] for value in initial]
        with code.loop(layout.block // run) as turn:
            sums = [[byte_dot.RunningSum(code, total.value) for total in each] for each in totals]
            words, step = run * layout.bits // 32, 0
            loaded: dict[int, Expr] = {}
            for word in range(words):
                starts = (start + (turn * words + word) * PANEL * 4 for start in right)
                packed = (code.load(code.buffers[1], start, lanes * 4) for start in starts)
                for weights in zip(
                    *(byte_dot.unpacked(code, each, layout.bits) for each in packed), strict=True
                ):
                    for place, start in enumerate(left):
                        if step % held == 0:
                            at = start + turn * (run // 4) + step
                            loaded[place] = code.let(code.load(code.buffers[0], at, held))
                        x = loaded[place]
                        x = code.let(
                            tirx.Shuffle([x], [step % held] * lanes) if held > 1 else splat(x, lanes)
                        )
                        for running, part in zip(sums[place], weights, strict=True):
                            running.add(x, part)
                    step += 1
            for registers, results in zip(totals, sums, strict=True):
                for total, running in zip(registers, results, strict=True):
                    total.set(running.value())
        return [[total.value for total in each] for each in totals]

    def _prefetch(
        self, code: TirWriter, start: Size, height: int, width: int, block: Size, turn: Size
    ) -> None:
        """`start` is where the block's scales are."""
        layout, size = self.layout, self.layout.words * 4
        if height == 1:
            for line in range(0, PANEL * size, _LINE):
                code.prefetch(code.buffers[1], start * size + line + _AHEAD)
            code.prefetch(code.buffers[2], start + _AHEAD // size)
        elif width >= PANEL:
            # The tiles of a task fetch the next one's weights between them, a line for each block.
            following = (start + (width * layout.blocks - block * PANEL)) * size
            code.prefetch(code.buffers[1], following + (turn * layout.blocks + block) * _LINE)
