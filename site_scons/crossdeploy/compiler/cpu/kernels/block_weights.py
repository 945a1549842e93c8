"""How weights in blocks lie in a compiled model, the same for every CPU; and looking rows of them up.

A panel holds 16 rows of the matrix, and the last overlaps its neighbour. The codes are [panel, word, row],
where a word is four bytes. The scales and any zero points are [panel, block, row].
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from tvm import tirx

from crossdeploy.compiler.cpu.kernels.code import Expr, TirWriter, convert, number, splat, tile_start, vector
from crossdeploy.compiler.cpu.kernels.formula import write_anchor
from crossdeploy.compiler.cpu.kernels.maths import from_half
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.nodes import BlockWeight
from crossdeploy.core.sizes import Size, ceil_divide, fixed, greatest
from crossdeploy.model.onnx.blocks import Blocks

PANEL = BlockWeight.PANEL


@dataclass(frozen=True)
class BlockLayout:
    """A kernel's buffer 1 has the codes, 2 the scales, and 3 any zero points, less the middle code."""

    rows: int  # at least a panel's
    blocks: int  # in a row
    block: int
    bits: int
    has_zeros: bool

    @staticmethod
    def of(weights: Blocks) -> "BlockLayout":
        rows = max(weights.rows, PANEL)
        return BlockLayout(rows, weights.count, weights.size, weights.bits, weights.zeros is not None)

    @property
    def panels(self) -> int:
        return fixed(ceil_divide(self.rows, PANEL))

    @property
    def words(self) -> int:
        """Of one row's block."""
        return self.block * self.bits // 32

    def first_row(self, panel: Size) -> Size:
        return tile_start(panel, PANEL, self.rows) if self.rows % PANEL else panel * PANEL

    def scales(self, code: TirWriter, start: Size, lanes: int) -> Expr:
        scales = code.load(code.buffers[2], start, lanes)
        if str(code.buffers[2].dtype) == "float32":
            return scales
        halves = tirx.reinterpret(vector("float16", lanes), scales)
        return convert(halves, "float32") if code.machine.half_conversion else from_half(code, halves)

    def zeros(self, code: TirWriter, start: Size, lanes: int) -> Expr:
        return convert(code.load(code.buffers[3], start, lanes), "float32")


def pack(weights: Blocks) -> list[np.ndarray]:
    codes = weights.codes ^ np.uint8(128) if weights.bits == 8 else weights.codes
    words = np.ascontiguousarray(codes).reshape(weights.rows, -1).view(np.uint32)
    with np.errstate(over="ignore"):
        halves = weights.scales.astype(np.float16)
    exact = np.isfinite(halves).all() and np.array_equal(halves, weights.scales)
    arrays = [
        _in_panels(words).view(np.uint8),
        _in_panels(halves.view(np.uint16) if exact else weights.scales),
    ]
    if weights.zeros is not None:
        zeros = weights.zeros - np.float32(weights.middle)
        arrays.append(_in_panels(zeros.astype(np.int8) if weights.has_whole_zeros else zeros))
    return arrays


def _in_panels(matrix: np.ndarray) -> np.ndarray:
    if len(matrix) < PANEL:
        matrix = np.pad(matrix, [(0, PANEL - len(matrix)), (0, 0)])
    elif rest := len(matrix) % PANEL:
        matrix = np.concatenate([matrix[:-rest], matrix[-PANEL:]])
    return matrix.reshape(-1, PANEL, matrix.shape[1]).transpose(0, 2, 1).ravel()


@dataclass(frozen=True)
class CpuBlockLookup(CpuWork):
    """Buffer 0 has the indices, which a guard has seen."""

    name: ClassVar[str] = "lookup"
    layout: BlockLayout

    def tilings(self, machine: Machine) -> Iterator[None]:
        yield None

    def emit(self, code: TirWriter, tiling: None, formula: Formula) -> None:
        layout, lanes = self.layout, 8
        cycles = greatest(formula.rows * formula.width) / lanes * (formula.cost + 8)
        with code.tasks(formula.rows, cycles=cycles) as (place,):
            row = code.read_index(code.load(code.buffers[0], place), 0, layout.rows - 1)
            panel = code.index(row // PANEL)
            within = code.index(row - layout.first_row(panel))
            with code.loop(layout.blocks) as block:
                start = code.index((panel * layout.blocks + block) * PANEL)
                scale = code.let(splat(layout.scales(code, start + within, 1), lanes))
                zero = number(8 if layout.bits == 4 else 0, "float32")
                zero = code.let(zero + layout.zeros(code, start + within, 1) if layout.has_zeros else zero)
                with code.loop(layout.block // lanes) as part:
                    word = start * layout.words + part * (layout.bits // 4 * PANEL) + within
                    codes = convert(self._eight_codes(code, code.index(word * 4)), "float32")
                    value = tirx.Mul(tirx.Sub(codes, splat(zero, lanes)), scale)
                    write_anchor(code, formula, value, place, block * layout.block + part * lanes)

    def _eight_codes(self, code: TirWriter, start: Size) -> Expr:
        first = code.let(code.load(code.buffers[1], start, 4))
        if self.layout.bits == 8:
            both = tirx.Shuffle([first, code.load(code.buffers[1], start + 4 * PANEL, 4)], list(range(8)))
            return tirx.reinterpret("int8x8", both)
        halves = [first & number(15, "uint8", 4), first >> number(4, "uint8", 4)]
        return tirx.Shuffle(halves, [0, 4, 1, 5, 2, 6, 3, 7])
