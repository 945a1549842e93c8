"""What the kernels need to know about a CPU, read from LLVM's description of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import tvm
from tvm.target import codegen

from crossdeploy.compiler.ir.traits import Traits


@dataclass(frozen=True)
class IntegerDot:
    """How a CPU best multiplies quantised activations by int8 weights, into 32-bit lanes."""

    activation: str  # the type that quantised tensors are kept in
    group: int  # products that one instruction adds into each lane
    intrinsic: str | None = None  # None: a widening multiply, which LLVM selects by itself


@dataclass(frozen=True)
class SharedLayout:
    """What the CPU variants of one model agree on, so that all can read one copy of the weights."""

    # For each type of weights that they would lay out differently, the lanes of their widest vector of sums.
    lanes: Mapping[str, int] = field(hash=False)
    group: int  # of the largest dot product


@dataclass(frozen=True, kw_only=True)
class Machine:
    vector_bytes: int  # 4 where there are no vectors
    registers: int
    pointers: int  # integer registers that a tile can spend on the addresses of its rows
    dot: IntegerDot
    byte_pairs: str | None = None  # an intrinsic that adds two products of bytes into 16 bits
    matrix_dot: str | None = None  # an intrinsic that multiplies 2 x 8 bytes by 8 x 2
    half_arithmetic: bool = False
    half_conversion: bool = False
    multiplies_by_lane: bool = False
    maximum_keeps_nan: bool = False
    address_bits: int = 64
    shared: SharedLayout | None = None
    first_methods: bool = (
        False  # whether layers keep the kernels that the first release's tuning records name
    )

    def lanes(self, dtype: str, extent: int) -> int:
        """Lanes of the widest vector of `dtype` that fits both a register and `extent` elements."""
        if self.vector_bytes == 4:
            return 1
        return min(self.vector_bytes // np.dtype(dtype).itemsize, 1 << max(extent, 1).bit_length() - 1)

    def shares(self, weights: str) -> bool:
        """Whether weights of this type lie in the shared layout."""
        return self.shared is not None and weights in self.shared.lanes

    def as_seen_by(self, types: Collection[str]) -> "Machine":
        """Without the instructions that only other types of tensor would use."""
        machine = self
        if "int8" not in types:
            machine = replace(machine, dot=_WIDENING, byte_pairs=None, matrix_dot=None)
        if "float16" not in types:
            machine = replace(machine, half_arithmetic=False, half_conversion=False)
        return machine

    @property
    def traits(self) -> Traits:
        return Traits(
            codes=self.dot.activation,
            half_arithmetic=self.half_arithmetic,
            half_conversion=self.half_conversion,
            packs_halves=self.half_conversion or self.shares("float16"),
            integer_products=True,
            winograd=True,
            wider_winograd=not self.first_methods,
            joins_attention=True,
            branches=True,
            open_sizes=True,
        )


_WIDENING = IntegerDot("int16", 1)


def describe(target: tvm.target.Target) -> Machine:
    def has(feature: str) -> bool:
        return bool(codegen.target_has_features(feature, target))

    arch = str(target.attrs.get("mtriple") or codegen.llvm_get_system_triple()).split("-")[0]
    if arch == "x86_64":
        width = 64 if has("avx512bw") else 32 if has("avx2") else 16
        if width == 64 and has("avx512vnni"):
            dot = IntegerDot("uint8", 4, "llvm.x86.avx512.vpdpbusd.512")
        elif width == 32 and has("avxvnni"):
            dot = IntegerDot("uint8", 4, "llvm.x86.avx512.vpdpbusd.256")
        else:
            # Not pmaddubsw, which saturates.
            name = {64: "avx512.pmaddw.d.512", 32: "avx2.pmadd.wd", 16: "sse2.pmadd.wd"}[width]
            dot = IntegerDot("int16", 2, f"llvm.x86.{name}")
        pairs = {64: "avx512.pmaddubs.w.512", 32: "avx2.pmadd.ub.sw", 16: "ssse3.pmadd.ub.sw.128"}[width]
        return Machine(
            vector_bytes=width,
            registers=32 if width == 64 else 16,
            pointers=8,
            dot=dot,
            byte_pairs=f"llvm.x86.{pairs}" if has("ssse3") else None,
            half_conversion=has("f16c"),
        )
    if arch in ("aarch64", "arm64"):
        return Machine(
            vector_bytes=16,
            registers=32,
            pointers=12,
            dot=IntegerDot("int8", 4, "llvm.aarch64.neon.sdot") if has("dotprod") else _WIDENING,
            matrix_dot="llvm.aarch64.neon.smmla" if has("dotprod") and has("i8mm") else None,
            half_arithmetic=has("fullfp16"),
            half_conversion=True,
            multiplies_by_lane=True,
            maximum_keeps_nan=True,
        )
    if arch.startswith("arm") and has("neon"):
        return Machine(
            vector_bytes=16,
            registers=16,
            pointers=6,
            dot=_WIDENING,
            half_conversion=has("fp16"),
            address_bits=32,
        )
    if arch.startswith("riscv") and has("v"):
        return Machine(vector_bytes=16, registers=32, pointers=12, dot=_WIDENING)
    return Machine(
        vector_bytes=4, registers=24, pointers=4, dot=_WIDENING, address_bits=64 if "64" in arch else 32
    )
