"""What a board file says of its GPU. Imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass, fields

from crossdeploy.compiler.ir.traits import Traits
from crossdeploy.config.board import Board

# Vulkan promises no more work-groups than this along an axis.
MOST_GROUPS = 65535
_OPENCL_BUFFERS = 16


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """All that decides a kernel. The fields after `api` are the board file's keys, with their defaults."""

    api: str  # opencl or vulkan
    work_group_size: int = 128
    local_memory: int = 16384
    fp16: bool = False
    int64: bool = False
    buffers: int = 8
    registers: int = 64
    parallelism: int = 4096

    @staticmethod
    def of(board: Board, api: str) -> Gpu:
        given, names = board.backends[api], [field.name for field in fields(Gpu)]
        return Gpu(api=api, **{name: given[name] for name in names if name in given})

    @property
    def traits(self) -> Traits:
        """Tensors stay as narrow as the model has them, and kernels widen them."""
        return Traits(
            codes="int8",
            half_arithmetic=True,
            half_conversion=True,
            convolves_in_place=True,
            most_loads=(self.buffers if self.api == "vulkan" else _OPENCL_BUFFERS) - 1,
        )

    @property
    def threads(self) -> int:
        """The largest work-group that we use: a power of two. Larger ones only starve of registers."""
        return min(256, 1 << self.work_group_size.bit_length() - 1)

    @property
    def scope(self) -> str:
        """What tuning records are filed under, as a CPU's are under its name."""
        sizes = f"{self.work_group_size}-{self.local_memory}-{self.registers}-{self.parallelism}"
        return f"{self.api}-{sizes}{'-fp16' * self.fp16}"
