"""The kernels of one model, and the Relax that calls them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import tvm
from tvm import relax, tirx

from crossdeploy.compiler.cpu.kernels.kernel import Anchor, Kernel
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.core.sizes import typical

# Marks a function as vector code already, which TVM's scheduling and lowering passes must leave alone.
FINISHED = "crossdeploy.finished"

Numbers = tuple[int, ...]
# Given the key of a piece of work and the tilings that suit it, the default first, returns one of them.
Chooser = Callable[[str, Sequence[Numbers]], Numbers]


@dataclass(frozen=True)
class Launch:
    """What one call in the compiled model does."""

    kernel: str
    layers: tuple[str, ...]
    key: str = ""  # of its work, if there are several ways to tile that
    multiply_adds: int = 0


def _key(anchor: Anchor) -> str:
    return f"{type(anchor).__name__.lower()}-{hashlib.sha256(repr(anchor).encode()).hexdigest()[:12]}"


class Library:
    reports_errors = True  # whether a kernel can end the run

    def __init__(self, machine: Machine, choose: Chooser | None) -> None:
        self.machine = machine
        self.functions: dict[tvm.ir.GlobalVar, tirx.PrimFunc] = {}
        self.launches: dict[relax.Var, Launch] = {}
        self._choose = choose
        self._names: dict[Kernel, tvm.ir.GlobalVar] = {}

    def tiling(self, anchor: Any) -> Any:
        if not self._choose:
            return next(self._tilings(anchor))
        tilings = {astuple(tiling): tiling for tiling in self._tilings(anchor)}
        return tilings[self._choose(_key(anchor), list(tilings))]

    def call(
        self, kernel: Kernel, values: list[relax.Expr], into: relax.Expr | None, layers: list[str]
    ) -> relax.VarBinding:
        """Run `kernel`. Its output is a new tensor, or `into` updated."""
        if kernel not in self._names:
            text = f"{kernel.kind}_{len(self._names)}"
            self._names[kernel] = self.add(text, self._function(text, kernel))
        name, output = self._names[kernel], kernel.parameters[-1]
        ty = relax.TensorType(output.shape, output.dtype)
        if into is None:
            call = relax.call_tir(name, relax.Tuple(values), ty)
        else:
            call = relax.call_tir_inplace(name, relax.Tuple([*values, into]), len(values), ty)
        result = relax.Var(kernel.kind, ty)
        key = _key(kernel.anchor) if kernel.anchor and kernel.tiling else ""
        work = kernel.anchor.depth * kernel.formula.rows * kernel.formula.width if kernel.anchor else 0
        self.launches[result] = Launch(name.name_hint, tuple(dict.fromkeys(layers)), key, typical(work))
        return relax.VarBinding(result, call)

    def _tilings(self, anchor: Anchor) -> Any:
        return anchor.tilings(self.machine)

    def _function(self, name: str, kernel: Kernel) -> tirx.PrimFunc:
        return kernel.function(self.machine)

    def add(self, name: str, function: tirx.PrimFunc) -> tvm.ir.GlobalVar:
        var = tvm.ir.GlobalVar(name)
        self.functions[var] = function.with_attr(FINISHED, True)
        relax.expr._update_type(var, self.functions[var].ty)
        return var
