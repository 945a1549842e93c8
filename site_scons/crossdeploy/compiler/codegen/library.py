"""The kernels of one model, and the Relax that calls them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Any, ClassVar

import tvm
from tvm import relax, tirx

from crossdeploy.compiler.codegen.kernel import KernelSpec, KernelWork
from crossdeploy.compiler.codegen.weights_file import WeightsFile
from crossdeploy.compiler.ir.tir_sizes import SizeVariables
from crossdeploy.compiler.ir.traits import Traits
from crossdeploy.core.sizes import symbol, typical

# Marks a function as vector code already, which TVM's scheduling and lowering passes must leave alone.
FINISHED = "crossdeploy.finished"

Numbers = tuple[int, ...]
# Given the key of a piece of work and the tilings that suit it, the default first, returns one of them.
Chooser = Callable[[str, Sequence[Numbers]], Numbers]


@dataclass(frozen=True)
class KernelCall:
    """What one call in the compiled model does."""

    kernel: str
    layers: tuple[str, ...]
    key: str = ""  # of its work, if there are several ways to tile that; of each, with spaces, for a chain
    multiply_adds: int = 0
    weights: tuple[str, ...] = ()  # the name and the format of each
    reason: str = ""  # why it is TVM's generic code, if it is


class KernelLibrary(ABC):
    reports_errors: ClassVar[bool]  # whether a kernel can end the run

    def __init__(self, traits: Traits, sizes: SizeVariables, choose: Chooser | None) -> None:
        self.traits, self.sizes = traits, sizes
        self.functions: dict[tvm.ir.GlobalVar, tirx.PrimFunc] = {}
        self.calls: dict[relax.Var, KernelCall] = {}
        self.weights: WeightsFile | None = None  # without it, weights stay among the constants
        self._choose = choose
        self._names: dict[object, tvm.ir.GlobalVar] = {}

    @abstractmethod
    def tilings(self, work: KernelWork) -> Iterator[Any]:
        """Tilings worth trying, the one expected to be fastest first."""

    @abstractmethod
    def function(self, name: str, kernel: KernelSpec) -> tirx.PrimFunc: ...

    def tiling(self, work: KernelWork) -> Any:
        if not self._choose:
            return next(self.tilings(work))
        tilings = {astuple(tiling): tiling for tiling in self.tilings(work)}
        return tilings[self._choose(work.key, list(tilings))]

    def result_of(self, kernel: KernelSpec) -> relax.Var:
        output = kernel.parameters[-1]
        shape = [self.sizes.expression(size) for size in output.shape]
        return relax.Var(kernel.kind, relax.TensorType(shape, output.dtype))

    def write_weights(self, values: Sequence[relax.Expr]) -> list[relax.Expr]:
        """Return `values` with a stand-in for each weight, so that its packed copy can be freed."""
        return list(map(self.weights.take, values) if self.weights else values)

    def call(
        self,
        kernel: KernelSpec,
        values: list[relax.Expr],
        into: relax.Expr | None,
        layers: Sequence[str],
        weights: Sequence[str] = (),
        result: relax.Var | None = None,
    ) -> relax.VarBinding:
        """Run `kernel`. Its output is a new tensor, or `into` updated."""
        if (key := kernel.key) not in self._names:
            text = f"{kernel.kind}_{len(self._names)}"
            self._names[key] = self.add(text, self.function(text, kernel))
        result = self.result_of(kernel) if result is None else result
        name, ty, work = self._names[key], result.ty, kernel.work
        arguments = [
            *values,
            *(self.sizes.expression(symbol(s.name, *s.bounds, s.typical)) for s in kernel.symbols),
        ]
        if into is None:
            call = relax.call_tir(name, relax.Tuple(arguments), ty)
        else:
            call = relax.call_tir_inplace(name, relax.Tuple([*arguments, into]), len(arguments), ty)
        self.calls[result] = KernelCall(
            name.name_hint,
            tuple(dict.fromkeys(filter(None, layers))),
            work.key if work and kernel.tiling else "",
            typical(work.depth * kernel.formula.rows * kernel.formula.width) if work else 0,
            tuple(dict.fromkeys(weights)),
        )
        return relax.VarBinding(result, call)

    def add(self, name: str, function: tirx.PrimFunc) -> tvm.ir.GlobalVar:
        var = tvm.ir.GlobalVar(name)
        self.functions[var] = function.with_attr(FINISHED, True)
        relax.expr._update_type(var, self.functions[var].ty)
        return var
