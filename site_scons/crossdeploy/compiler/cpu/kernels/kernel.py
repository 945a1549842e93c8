"""A whole kernel as a value, so that layers which are alike share one function."""

from dataclasses import dataclass
from typing import Any, Protocol

from tvm import tirx

from crossdeploy.compiler.cpu.kernels import rows
from crossdeploy.compiler.cpu.kernels.code import Code, Parameter
from crossdeploy.compiler.cpu.kernels.formula import Access, Formula
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.core.sizes import Size


class Anchor(Protocol):
    """The heavy part of a kernel. Its operands are the first buffers, and the formula finishes its result."""

    @property
    def depth(self) -> Size:
        """The multiply-adds that the model asks for in each element of the result."""

    def tilings(self, machine: Machine) -> Any: ...

    def emit(self, code: Code, tiling: Any, formula: Formula) -> None: ...


@dataclass(frozen=True)
class Kernel:
    parameters: tuple[Parameter, ...]  # the last is the output
    formula: Formula
    anchor: Anchor | None = None
    tiling: Any = None
    padding: tuple[Access, ...] = ()  # parts of the output that are set to `fill` first
    fill: float = 0

    @property
    def kind(self) -> str:
        return type(self.anchor).__name__.lower() if self.anchor else "rows"

    def function(self, machine: Machine) -> tirx.PrimFunc:
        code = Code(machine, self.parameters)
        for region in self.padding:
            rows.fill(code, region, self.fill)
        if self.anchor:
            self.anchor.emit(code, self.tiling, self.formula)
        else:
            rows.emit(code, self.formula)
        return code.function()
