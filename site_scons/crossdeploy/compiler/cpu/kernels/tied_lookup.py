"""Looks rows of a table up in the packed weights of a product that has the same numbers, turned."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from crossdeploy.compiler.cpu.kernels.code import TirWriter, tile_start
from crossdeploy.compiler.cpu.kernels.formula import write_anchor
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.core.sizes import greatest


@dataclass(frozen=True)
class CpuTiedLookup(CpuWork):
    """Buffer 0 has the indices, which a guard has seen, and buffer 1 is from `CpuProduct.pack`."""

    name: ClassVar[str] = "lookup"
    rows: int  # of the table
    lanes: int
    vectors: int  # of a panel

    def tilings(self, machine: Machine) -> Iterator[None]:
        yield None

    def emit(self, code: TirWriter, tiling: None, formula: Formula) -> None:
        panel = self.lanes * self.vectors
        with code.tasks(formula.rows, cycles=greatest(formula.rows * formula.width) * 4) as (place,):
            row = code.read_index(code.load(code.buffers[0], place), 0, self.rows - 1)
            vector = code.index(row // self.lanes)
            within = vector % self.vectors * self.lanes + row - tile_start(vector, self.lanes, self.rows)
            start = code.index(vector // self.vectors * (panel * formula.width) + within)
            with code.loop(formula.width) as column:
                write_anchor(code, formula, code.load(code.buffers[1], start + column * panel), place, column)
