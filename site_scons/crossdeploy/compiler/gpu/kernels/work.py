"""What the heavy part of a GPU's kernel must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from crossdeploy.compiler.codegen.kernel import KernelWork
from crossdeploy.compiler.gpu.kernels.code import SourceWriter
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.compiler.ir.formula import Formula


class GpuWork(KernelWork, ABC):
    @abstractmethod
    def tilings(self, gpu: Gpu) -> Iterator[Any]:
        """Tilings worth trying, the one expected to be fastest first."""

    @abstractmethod
    def emit(self, code: SourceWriter, tiling: Any, formula: Formula) -> None: ...
