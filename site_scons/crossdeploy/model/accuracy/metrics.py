"""How alike two outputs are, where they need not be equal: by cosine, or by the share that matches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossdeploy.config.model import Limits
from crossdeploy.model.accuracy import parts

Output = Mapping[str, Any]  # one of the "outputs" in a model's description

_MIN_COSINE = {"fp16": 0.999, "int4-weights": 0.9}
_MIN_MATCH = 0.9
# Two detections are the same if each number is within this share of the largest in its column.
_NEAR = 0.05
_MAX_ROWS = 2000


def _data_axes(output: Output) -> list[int]:
    """Return the axes whose length the data decides."""
    open_axes = [axis for axis, size in enumerate(output["shape"]) if size < 0]
    return [axis for axis in open_axes if axis in output.get("data_axes", open_axes)]


def measure_name(output: Output) -> str:
    """A cosine says nothing about indices, or about lists whose length depends on the data."""
    return "cosine" if "float" in output["dtype"] and not _data_axes(output) else "match"


def stated_limit(limits: Limits, output: Output) -> float | None:
    """Return what the model file itself asks of this output."""
    general = limits.min_cosine if measure_name(output) == "cosine" else limits.min_match
    return limits.outputs.get(output["name"], {}).get(f"min_{measure_name(output)}", general)


def least_allowed(limits: Limits, precision: str, output: Output) -> float:
    if (stated := stated_limit(limits, output)) is not None:
        return stated
    return _MIN_COSINE.get(precision, 0.99) if measure_name(output) == "cosine" else _MIN_MATCH


@dataclass(frozen=True)
class Measure:
    score: float  # 1 at best
    text: str
    scored: bool = True  # whether the text shows the score

    def shortfall(self, least: float) -> str:
        return f"{self.text} is below {least:g}" if self.scored else self.text


class Tally:
    """One output's similarity over one sample or many: as a whole, and in each part with its own scale."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.samples = 0
        self._total = 0.0
        # For each axis, at each position: the sums of expected², found² and expected * found; and the peak.
        self._sums: dict[int, np.ndarray] = {}
        self._peaks: dict[int, np.ndarray] = {}
        self._values = 0

    def add(self, expected: np.ndarray, found: np.ndarray) -> None:
        self.samples += 1
        self._total += similarity(self.output, expected, found)
        if measure_name(self.output) != "cosine" or expected.shape != found.shape or not expected.size:
            return
        a, b = (parts.finite(np.atleast_1d(array)) for array in (expected, found))
        self._values += a.size
        # Positions along an open axis do not correspond from one sample to the next.
        declared = self.output["shape"]
        axes = [n for n, length in enumerate(a.shape) if length > 1 and -1 not in declared[n : n + 1]]
        if not axes:
            a, b = a.reshape(1, -1), b.reshape(1, -1)
        for axis in axes or [0]:
            sums = np.stack([parts.products_along(axis, *pair) for pair in ((a, a), (b, b), (a, b))])
            peaks = np.maximum(parts.peaks_along(axis, a), parts.peaks_along(axis, b))
            self._sums[axis] = self._sums.get(axis, 0) + sums
            self._peaks[axis] = np.maximum(self._peaks.get(axis, 0), peaks)

    @property
    def mean(self) -> float:
        return self._total / self.samples

    def worst(self) -> Measure:
        return min(self.measures(), key=lambda measure: measure.score)

    def measures(self) -> Iterator[Measure]:
        """Yield the mean over the samples first. The others pool all samples, as a part may be sparse."""
        name = f"'{self.output['name']}'"
        yield Measure(self.mean, f"{measure_name(self.output)} {self.mean:.5f} for {name}")
        if not self._sums:
            return
        peak = max(float(peaks.max()) for peaks in self._peaks.values())
        if self._values >= parts.FEWEST_VALUES and peak >= parts.NEGLIGIBLE:
            yield from _size(name, *next(iter(self._sums.values())).sum(1)[:2])
        for axis, sums in self._sums.items():
            if self._values < sums.shape[1] * parts.FEWEST_VALUES:
                continue
            for part in parts.split_by_scale(axis, sums[0]):
                if self._peaks[axis][part.positions].max() >= parts.least_scale(peak):
                    expected, found, both = sums[:, part.positions].sum(1)
                    alike = min(both / math.sqrt(expected) / math.sqrt(found), 1) if found else 0.0
                    yield Measure(float(alike), f"cosine {alike:.5f} for {name}{part}")
                    yield from _size(f"{name}{part}", expected, found)


def _size(name: str, expected: float, found: float) -> Iterator[Measure]:
    """A cosine is blind to size. This scores an error of size as a cosine scores one that is as large."""
    if expected and math.isfinite(ratio := math.sqrt(found / expected)):
        text = f"{name} is {ratio:.3g} times as large as the original's"
        yield Measure(2 * ratio / (1 + ratio * ratio), text, scored=False)


def similarity(output: Output, expected: np.ndarray, found: np.ndarray) -> float:
    if measure_name(output) == "cosine":
        return cosine(expected, found)
    if _data_axes(output) and expected.ndim == found.ndim > 0:
        return _rows_matched(expected, found, _data_axes(output)[0])
    return float((expected == found).mean()) if expected.shape == found.shape else 0.0


def cosine(expected: np.ndarray, found: np.ndarray) -> float:
    """Return 0 for other shapes, or for a NaN or an infinity that only one side has."""
    if expected.shape != found.shape:
        return 0.0
    a, b = (x.ravel() if x.dtype.kind == "f" else x.astype(np.float64).ravel() for x in (expected, found))
    if not (finite := np.isfinite(a) & np.isfinite(b)).all():
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return 0.0
        a, b = a[finite], b[finite]
    norms = math.sqrt(dot(a, a)) * math.sqrt(dot(b, b))
    return min(dot(a, b) / norms, 1.0) if norms else float(np.array_equal(a, b))


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """In double precision, with no wide copy."""
    return float(np.einsum("i,i", a.ravel(), b.ravel(), dtype=np.float64, casting="same_kind"))


def _rows_matched(expected: np.ndarray, found: np.ndarray, axis: int) -> float:
    """Return the share of rows, on both sides, that the other side has too, in any order."""
    if not expected.size or not found.size:
        return float(expected.size == found.size)
    a, b = (np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1).astype(np.float64) for x in (expected, found))
    if a.shape[1] != b.shape[1]:
        return 0.0
    near = _NEAR * np.abs(a).max(0) if expected.dtype.kind == "f" else 0
    free = np.ones(len(b), bool)
    tried = a[:: -(-len(a) // _MAX_ROWS)]
    for row in tried:
        gaps = np.abs(b - row)
        if (candidates := free & (gaps <= near).all(1)).any():
            free[np.where(candidates, gaps.sum(1), np.inf).argmin()] = False
    return min(2 * float((~free).sum()) * len(a) / len(tried) / (len(a) + len(b)), 1.0)
