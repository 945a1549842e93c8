"""Weights of 4 or 8 bits with a scale for each block, as MatMulNBits and GatherBlockQuantized hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

DOMAIN = "com.microsoft"
PRODUCT, LOOKUP = "MatMulNBits", "GatherBlockQuantized"
BLOCK_SIZES = (256, 128, 64, 32, 16)  # that ONNX Runtime takes
# The `accuracy_level` that lets a product round its other operand to 8 bits.
EIGHT_BIT_ACTIVATIONS = 4


def pack_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Put several values of the last axis into each byte, the first in the lowest bits."""
    count = 8 // bits
    values = values.astype(np.uint8, copy=False)
    if missing := -values.shape[-1] % count:
        values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)])
    packed = np.array(values[..., ::count], order="C")
    for place in range(1, count):
        packed |= values[..., place::count] << place * bits
    return packed


def unpack_bits(packed: np.ndarray, bits: int) -> np.ndarray:
    parts = [packed >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Blocks:
    """A matrix of (code - zero) * scale. A product sums along its rows, and a look-up picks some of them."""

    codes: np.ndarray  # uint8 [row, block, byte], without sign
    scales: np.ndarray  # float32 [row, block]
    zeros: np.ndarray | None  # float32 [row, block]; None if each is the middle code
    bits: int

    @staticmethod
    def of(codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None, bits: int) -> Blocks:
        """`codes` is [row, block, element]."""
        if zeros is not None:
            zeros = None if (zeros == 2 ** (bits - 1)).all() else np.ascontiguousarray(zeros, np.float32)
        return Blocks(pack_bits(codes, bits), np.ascontiguousarray(scales, np.float32), zeros, bits)

    @staticmethod
    def from_operands(arrays: Sequence[np.ndarray], attributes: Mapping[str, Any]) -> Blocks:
        """Read what `operands` and `attributes` gave."""
        (codes, scales, *given), bits = arrays, attributes["bits"]
        zeros = given[0] if given else None
        if zeros is not None and zeros.dtype == np.uint8:
            zeros = unpack_bits(zeros, bits)[:, : scales.shape[1]].astype(np.float32)
        return Blocks(codes.reshape(*scales.shape, -1), scales, zeros, bits)

    @property
    def rows(self) -> int:
        return len(self.codes)

    @property
    def size(self) -> int:
        """The elements in a block."""
        return self.codes.shape[2] * 8 // self.bits

    @property
    def count(self) -> int:
        """The blocks in a row."""
        return self.codes.shape[1]

    @property
    def depth(self) -> int:
        return self.count * self.size

    @property
    def middle(self) -> int:
        return 2 ** (self.bits - 1)

    @property
    def has_whole_zeros(self) -> bool:
        return self.zeros is None or bool((self.zeros.round().clip(0, 2**self.bits - 1) == self.zeros).all())

    def operands(self, operator: str) -> list[np.ndarray]:
        """Return the codes, the scales and any zero points of a node."""
        arrays = [self.codes if operator == PRODUCT else self.codes.reshape(self.rows, -1), self.scales]
        if self.zeros is not None:
            arrays.append(pack_bits(self.zeros, self.bits) if self.has_whole_zeros else self.zeros)
        return arrays

    def attributes(self, operator: str) -> dict[str, Any]:
        own = {"K": self.depth, "N": self.rows} if operator == PRODUCT else {"quantize_axis": 1}
        return {"bits": self.bits, "block_size": self.size, **own}
