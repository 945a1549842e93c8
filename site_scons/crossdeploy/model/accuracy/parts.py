"""Finds the parts of an output that have scales of their own, such as scores of 0 to 1 beside pixel boxes.

Parts are found in the values and not in the graph, since exporters join them in too many ways.
A part is a set of positions along one axis whose values are far smaller than those at the others.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# A new part starts this far below the largest of the last part, and this far below its smallest.
_SPAN, _GAP = 16, 4
# With fewer values at each position, one that is small by chance would pass for a part.
FEWEST_VALUES = 8
# Probabilities below this count as zero, and so do values below this share of an output that stays under 1.
NEGLIGIBLE = 0.05
_RANGES_SHOWN = 3


@dataclass(frozen=True)
class Part:
    axis: int
    positions: np.ndarray  # in order

    def __str__(self) -> str:
        """Return it as NumPy would index it, such as [:, 4:84]."""
        runs = np.split(self.positions, np.flatnonzero(np.diff(self.positions) > 1) + 1)
        ranges = [f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs[:_RANGES_SHOWN]]
        more = " and more" * (len(runs) > _RANGES_SHOWN)
        return f"[{':, ' * self.axis}{' and '.join(ranges)}{more}]"


def finite(array: np.ndarray) -> np.ndarray:
    """Return the array with zero in place of NaN and infinities."""
    known = np.isfinite(array)
    return array if known.all() else np.where(known, array, 0)


def products_along(axis: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the sum of a * b at each position of an axis, in double precision but with no wide copy."""
    axes = list(range(a.ndim))
    return np.einsum(a, axes, b, axes, [axis], dtype=np.float64)


def peaks_along(axis: int, array: np.ndarray) -> np.ndarray:
    others = tuple(other for other in range(array.ndim) if other != axis)
    return np.maximum(array.max(others, initial=0), -array.min(others, initial=0)).astype(np.float64)


def split_by_scale(axis: int, squares: np.ndarray) -> Iterator[Part]:
    """Yield the parts below the largest, given the sum of squares at each position. Zeros have no scale."""
    order = np.argsort(-squares, kind="stable")[: np.count_nonzero(squares)]
    sizes = np.sqrt(squares[order])
    starts = [0]
    for gap in np.flatnonzero(sizes[:-1] >= _GAP * sizes[1:]) + 1:
        if sizes[starts[-1]] >= _SPAN * sizes[gap]:
            starts.append(int(gap))
    for start, end in itertools.pairwise([*starts[1:], len(order)]):
        yield Part(axis, np.sort(order[start:end]))


def least_scale(peak: float) -> float:
    """Return the size below which nothing counts, in an output whose largest value is `peak`."""
    return NEGLIGIBLE * min(peak, 1)


def scales(expected: np.ndarray) -> np.ndarray:
    """Return, in a shape that broadcasts to the output's, the largest value in each element's own part."""
    values = finite(expected)
    peak = float(max(values.max(initial=0), -values.min(initial=0)))
    result = np.full((1,) * values.ndim, peak, np.promote_types(values.dtype, np.float32))
    for axis, length in enumerate(values.shape):
        if length < 2 or values.size < length * FEWEST_VALUES:
            continue
        if parts := list(split_by_scale(axis, products_along(axis, values, values))):
            peaks, along = peaks_along(axis, values), np.full(length, peak, result.dtype)
            for part in parts:
                along[part.positions] = max(peaks[part.positions].max(), least_scale(peak))
            result = np.minimum(result, along.reshape((-1,) + (1,) * (values.ndim - 1 - axis)))
    return result
