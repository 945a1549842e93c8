"""A quantised constant, however its file lays it out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossdeploy.model.onnx.blocks import BLOCK_SIZES, Blocks
from crossdeploy.model.onnx.builder import Builder
from crossdeploy.model.onnx.values import Value

CODE_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8}
_USUAL_BLOCK = 32


@dataclass(frozen=True, eq=False)
class CodedTensor:
    """Its value is (code - zero) * scale. Along `axis`, each run of `block` codes shares the other two."""

    name: str
    codes: np.ndarray  # uint8: signed ones are moved up, with their zeros
    scales: np.ndarray  # with the rank of the codes; an axis of one element is shared
    zeros: np.ndarray
    bits: int
    axis: int
    block: int

    @staticmethod
    def of(
        name: str, codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None, axis: int, block: int
    ) -> CodedTensor:
        """From the operands and attributes of DequantizeLinear."""
        bits = CODE_BITS[codes.dtype.name]
        shift = 0 if codes.dtype.name.startswith("u") else 2 ** (bits - 1)
        axis = axis % codes.ndim if block or scales.size > 1 else 0
        if not block:
            scales = scales.reshape([-1 if other == axis else 1 for other in range(codes.ndim)])
            block = codes.shape[axis] if scales.size == 1 else 1
        if scales.shape[axis] != math.ceil(codes.shape[axis] / block):
            raise ValueError("it does not have one scale for each block")
        zeros = np.zeros((), np.int8) if zeros is None else zeros
        zeros = np.full(scales.shape, zeros.flat[0]) if zeros.size == 1 else zeros.reshape(scales.shape)
        unsigned = (codes if bits == 8 else codes.astype(np.int8)).view(np.uint8) + np.uint8(shift)
        return CodedTensor(name, unsigned, scales, zeros.astype(np.float32) + shift, bits, axis, block)

    @property
    def in_blocks(self) -> bool:
        """Whether it has more scales than one for each row, or for each column."""
        return 1 < self.block < self.codes.shape[self.axis]

    def transposed(self, order: Sequence[int]) -> CodedTensor:
        codes, scales, zeros = (x.transpose(order) for x in (self.codes, self.scales, self.zeros))
        return replace(self, codes=codes, scales=scales, zeros=zeros, axis=list(order).index(self.axis))

    def value(self) -> np.ndarray:
        owners = np.arange(self.codes.shape[self.axis]) // self.block
        zeros, scales = (x.astype(np.float32).take(owners, self.axis) for x in (self.zeros, self.scales))
        return (self.codes - zeros) * scales

    def floats(self, graph: Builder) -> Value:
        """The codes stay bytes in the file, since a DequantizeLinear is never folded."""
        shape, axis = self.codes.shape, self.axis
        codes = _cut(self.codes, axis, min(self.block, shape[axis]))
        # Flat, it is not taken for a matrix with one scale.
        wide = graph.op("DequantizeLinear", graph.constant(codes.ravel(), self.name), np.float32(1))
        zeros, scales = (np.expand_dims(x, axis + 1).astype(np.float32) for x in (self.zeros, self.scales))
        padded = math.prod(codes.shape[axis : axis + 2])
        result = (wide.reshape(*codes.shape) - zeros) * scales
        result = result.reshape(*shape[:axis], padded, *shape[axis + 1 :])
        return result if padded == shape[axis] else result.slice(axis, 0, shape[axis])

    def row_blocks(self) -> tuple[Blocks, int] | None:
        """Return a matrix in blocks along its rows, and how many elements of each block are not padding."""
        (rows, depth), scales, zeros = self.codes.shape, self.scales, self.zeros
        whole = scales.shape[1] == 1
        if self.axis == 0 and not whole:
            return None
        if self.axis == 0:
            scales, zeros = (x[np.arange(rows) // self.block] for x in (scales, zeros))
        block = self.block if self.axis == 1 and (self.block in BLOCK_SIZES or not whole) else depth
        size = used = next((size for size in BLOCK_SIZES if block % size == 0), 0)
        if not size and whole:
            size = used = _USUAL_BLOCK
        elif not size:
            size, used = min((size for size in BLOCK_SIZES if size > block), default=0), block
        if not size or used * 2 < size:
            return None
        codes = _cut(self.codes, 1, used)
        if used < size:
            codes = np.pad(codes, [(0, 0), (0, 0), (0, size - used)])
        owners = np.arange(codes.shape[1]) * used // block
        scales, zeros = (np.broadcast_to(x, (rows, scales.shape[1]))[:, owners] for x in (scales, zeros))
        return Blocks.of(codes, scales, zeros, max(self.bits, 4)), used


def _cut(codes: np.ndarray, axis: int, block: int) -> np.ndarray:
    if missing := -codes.shape[axis] % block:
        codes = np.pad(codes, [(0, missing * (other == axis)) for other in range(codes.ndim)])
    return codes.reshape(*codes.shape[:axis], -1, block, *codes.shape[axis + 1 :])
