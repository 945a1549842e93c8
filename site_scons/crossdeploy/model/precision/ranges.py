"""Calibration: the range of each tensor that enters a quantised layer, from two passes over the samples."""

from __future__ import annotations

import decimal
import math
from pathlib import Path

import numpy as np
import onnx

from crossdeploy.core import terminal
from crossdeploy.core.digests import data_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.core.steps import variant_name
from crossdeploy.model.onnx.identity import identity_of
from crossdeploy.model.onnx.reading import read_prepared
from crossdeploy.model.precision.decisions import Decisions, decide
from crossdeploy.model.precision.layers import Probe, activations, weighted_layers
from crossdeploy.model.precision.plan import Kept, SampleSet
from crossdeploy.model.precision.samples import Samples

ADVISED_SAMPLES = 100
_BINS = 2048
_LEVELS = 256
# Three digits lose nothing that eight bits could keep, and hide most differences between build machines.
_DIGITS = 3


def calibrate(
    out: Path,
    *,
    model: Path,
    inputs: Path,
    samples: SampleSet | None,
    method: str,
    percentile: float,
    kept: Kept | None,
) -> list[Path]:
    graph = read_prepared(model)
    layers = weighted_layers(graph)
    if not layers:
        cause = "there is nothing to quantise: no convolution or matrix product has fp32 weights"
        raise UserError(
            cause, "use precision=fp32, which also keeps a model that is quantised already as it is"
        )
    tensors = activations(layers)

    def compute() -> Decisions:
        assert samples
        stream = Samples(samples, read_json(inputs))
        if min(stream.available, samples.limit) < ADVISED_SAMPLES:
            terminal.warn(
                f"calibrating on only {len(stream)} samples; {ADVISED_SAMPLES} or more give safer ranges"
            )
        ranges = measure_ranges(graph, tensors, stream, method, percentile)
        return {"method": method, "samples": len(stream), "ranges": ranges}

    def is_sound(decisions: Decisions) -> bool:
        ranges = decisions.get("ranges")
        return isinstance(ranges, dict) and all(_is_range(ranges.get(name)) for name in tensors)

    return decide(
        out,
        kept,
        model=data_digest([identity_of(graph, model), read_json(inputs)]),
        data=variant_name(samples, method, percentile) if samples else "",
        compute=compute,
        is_sound=is_sound,
    )


def _is_range(pair: object) -> bool:
    numbers = isinstance(pair, list) and len(pair) == 2 and all(isinstance(end, int | float) for end in pair)
    return numbers and isinstance(pair, list) and -1e38 < pair[0] <= pair[1] < 1e38


def measure_ranges(
    model: onnx.ModelProto, tensors: list[str], samples: Samples, method: str, percentile: float
) -> dict[str, list[float]]:
    probe = Probe(model, tensors)
    ends = {name: [0.0, 0.0] for name in tensors}  # zero must be exact, for padding
    with terminal.Progress("measure ranges", len(samples) * (1 if method == "minmax" else 2)) as progress:
        for sample in samples:
            for name, values in zip(tensors, probe(sample.inputs), strict=False):
                low, high = float(values.min(initial=0)), float(values.max(initial=0))
                if not math.isfinite(high - low):
                    fix = "check that sample, and the preprocessing under 'inputs'"
                    raise UserError(f"the tensor '{name}' is not finite for the sample {sample.name}", fix)
                ends[name] = [min(ends[name][0], low), max(ends[name][1], high)]
            progress.advance()
        counts = {name: np.zeros(_BINS, np.int64) for name in tensors if ends[name][0] < ends[name][1]}
        for sample in samples if method != "minmax" else ():
            for name, values in zip(tensors, probe(sample.inputs), strict=False):
                if name in counts:
                    # After a ReLU most values are zero. That is kept exactly, and would swamp the entropy.
                    counts[name] += _histogram(
                        values[values != 0] if method == "entropy" else values, *ends[name]
                    )
            progress.advance()
    for name, histogram in counts.items() if method != "minmax" else ():
        edges = np.linspace(ends[name][0], ends[name][1], _BINS + 1)
        first, last = (
            _by_entropy(histogram, edges) if method == "entropy" else _by_percentile(histogram, percentile)
        )
        ends[name] = [min(edges[first], 0), max(edges[last], 0)]
    return {name: [-_rounded_up(-low) + 0.0, _rounded_up(high)] for name, (low, high) in ends.items()}


def _histogram(values: np.ndarray, low: float, high: float) -> np.ndarray:
    bins = ((values.ravel() - low) / np.float32(high - low) * _BINS).astype(np.intp)
    return np.bincount(bins.clip(0, _BINS - 1, out=bins), minlength=_BINS)


def _rounded_up(value: float) -> float:
    # The first rounding keeps a bound such as ReLU6's from growing by a digit through its last bit.
    return float(decimal.Context(_DIGITS, decimal.ROUND_CEILING).create_decimal(f"{value:.6g}"))


def _by_percentile(histogram: np.ndarray, percentile: float) -> tuple[int, int]:
    running = histogram.cumsum()
    tail = running[-1] * (100 - percentile) / 200
    return int(np.searchsorted(running, tail, "right")), int(np.searchsorted(running, running[-1] - tail)) + 1


def _by_entropy(histogram: np.ndarray, edges: np.ndarray) -> tuple[int, int]:
    """Return the bins to keep so that the quantised distribution diverges least from the measured one."""
    reach = max(-edges[0], edges[-1])
    best = (math.inf, 0, _BINS)
    for share in np.linspace(1, 0.125, 57):
        first = int(np.searchsorted(edges, -reach * share))
        last = int(np.searchsorted(edges, reach * share, "right")) - 1
        inside = histogram[first:last].astype(np.float64)
        if len(inside) < _LEVELS or not inside.any():
            break
        clipped = inside.copy()
        clipped[0] += histogram[:first].sum()
        clipped[-1] += histogram[last:].sum()
        level, used = np.arange(len(inside)) * _LEVELS // len(inside), clipped > 0
        smoothed = (np.bincount(level, inside) / np.maximum(np.bincount(level, used), 1))[level]
        p, q = clipped[used] / clipped.sum(), np.maximum(smoothed[used], 1e-4) / inside.sum()
        best = min(best, (float((p * np.log(p / q)).sum()), first, last))
    return best[1:]
