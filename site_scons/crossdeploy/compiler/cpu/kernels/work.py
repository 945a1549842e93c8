"""What the heavy part of a CPU's kernel must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from crossdeploy.compiler.codegen.kernel import KernelWork
from crossdeploy.compiler.cpu.kernels.code import TirWriter
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Formula


class CpuWork(KernelWork, ABC):
    @abstractmethod
    def tilings(self, machine: Machine) -> Iterator[Any]:
        """Tilings worth trying, the one expected to be fastest first."""

    @abstractmethod
    def emit(self, code: TirWriter, tiling: Any, formula: Formula) -> None: ...
