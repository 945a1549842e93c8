"""Rounds a matrix to blocks of 4 or 8 bits, to the same bits on every build machine."""

from __future__ import annotations

import numpy as np

from crossdeploy.model.onnx.blocks import Blocks, pack_bits

BLOCK = 32
# The codes that a block's largest weight is tried at. The side that has one code more is given to it.
_PEAKS = {4: (8, 7, 7.5, 8.4, 8.8), 8: (127,)}
_AT_ONCE = 2048  # blocks, which then stay in the cache
# Within these, halves hold every scale that matters.
_HALF_SCALES = (2.0**-14, 2.0**15)


def to_blocks(matrix: np.ndarray, bits: int) -> Blocks:
    """Each row is cut into blocks, after zeros have made it long enough."""
    rows, count = len(matrix), -(-matrix.shape[1] // BLOCK)
    largest = max(float(matrix.max()), -float(matrix.min())) / 2 ** (bits - 1)
    kind = np.float16 if _HALF_SCALES[0] <= largest <= _HALF_SCALES[1] else np.float32
    codes, scales = np.empty((rows, count, BLOCK * bits // 8), np.uint8), np.empty((rows, count), np.float32)
    step = max(_AT_ONCE // count, 1)
    for start in range(0, rows, step):
        part = np.pad(matrix[start : start + step], [(0, 0), (0, count * BLOCK - matrix.shape[1])])
        # With a block in each column, every sum adds its terms in order, whatever the CPU.
        columns = np.ascontiguousarray(part.reshape(-1, BLOCK).T, np.float32)
        scale = _best_scales(columns, bits).astype(kind).astype(np.float32)
        whole = _codes(columns / np.where(scale == 0, 1, scale), bits) + 2 ** (bits - 1)
        codes[start : start + step] = pack_bits(whole.T, bits).reshape(len(part), count, -1)
        scales[start : start + step] = scale.reshape(len(part), count)
    return Blocks(codes, scales, None, bits)


def _codes(steps: np.ndarray, bits: int) -> np.ndarray:
    return np.rint(steps).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _best_scales(blocks: np.ndarray, bits: int) -> np.ndarray:
    """Of a few scales, each fitted by least squares, the one with least error."""
    high, low = blocks.max(0), blocks.min(0)
    peak = np.where(high > -low, high, low)
    if len(_PEAKS[bits]) == 1:
        return peak / np.float32(-_PEAKS[bits][0])
    shares = blocks / np.where(peak == 0, 1, peak)
    best, most = np.zeros_like(peak), np.zeros_like(peak)
    for code in _PEAKS[bits]:
        codes = _codes(shares * np.float32(-code), bits)
        along, norm = (codes * shares).sum(0), (codes * codes).sum(0)
        scale = along / np.where(norm == 0, 1, norm)
        best, most = np.where(scale * along > most, scale, best), np.maximum(scale * along, most)
    return best * peak
