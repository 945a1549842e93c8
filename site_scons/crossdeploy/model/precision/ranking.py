"""Finds, within a time limit, the layers that made a model fail the gate."""

from __future__ import annotations

import heapq
import itertools
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy.arrays import load_arrays
from crossdeploy.model.accuracy.criteria import WEIGHT_BITS
from crossdeploy.model.onnx.reading import read_prepared
from crossdeploy.model.precision import sensitivity
from crossdeploy.model.precision.int8 import Quantized, reduced_layers
from crossdeploy.model.precision.layers import Probe, weighted_layers
from crossdeploy.model.precision.plan import SampleSet
from crossdeploy.model.precision.samples import Samples
from crossdeploy.model.precision.weights import WeightsInBlocks

Suspects = list[tuple[list[str], float]]  # a layer, or a run of layers, and the loss that it causes
_SHOWN = 3
# The samples are as many as leave time for about this many tries.
_TRIES = 40


def worst_layers_in_child(*, seconds: int, **arguments: Any) -> Suspects:
    """One try on a very large model can outlast the limit, so at twice the limit this process is ended."""
    signal.alarm(2 * seconds)
    try:
        return worst_layers(seconds=seconds, **arguments)
    finally:
        signal.alarm(0)


def worst_layers(
    *,
    prepared: Path,
    graph: Path,
    precision: str = "",
    ranges: Path | None,
    per_channel: bool,
    inputs: Path,
    held_out: SampleSet | None,
    sample: Path,
    seconds: float,
) -> Suspects:
    deadline = time.monotonic() + seconds
    if precision in WEIGHT_BITS:
        model, still_float = read_prepared(prepared), WeightsInBlocks(read_prepared(graph), precision).layers
        in_blocks = WeightsInBlocks(model, precision)
        layers = [name for name in in_blocks.layers if name not in still_float]
    else:
        model, in_blocks = read_prepared(prepared), None
        layers = reduced_layers(read_prepared(graph), weighted_layers(model))
    if not layers:
        return []
    stream: Iterator[sensitivity.Inputs] = iter([load_arrays(sample)])
    if held_out:
        stream = (each.inputs for each in Samples(held_out, read_json(inputs)))
    samples, expected, probe = [], [], Probe(model)
    enough = time.monotonic() + seconds / _TRIES
    for arrays in itertools.islice(stream, sensitivity.SAMPLES):
        samples.append(arrays)
        expected.append(probe(arrays))
        if time.monotonic() > enough:
            break
    del probe
    if in_blocks:
        return by_halving(
            layers, lambda names: sensitivity.loss(in_blocks.only(names), samples, expected), deadline
        )
    if not ranges:
        losses = sensitivity.fp16_losses(model, layers, samples)
        return [([name], loss) for name, loss in losses.items()][:_SHOWN]
    quantized = Quantized(model, read_json(ranges)["ranges"], per_channel)
    return by_halving(
        layers, lambda names: sensitivity.loss(quantized.only(names), samples, expected), deadline
    )


def by_halving(layers: Sequence[str], loss: Callable[[list[str]], float], deadline: float) -> Suspects:
    """Halve the run of layers that loses most, until the worst are single layers or the time is up."""
    worst: Suspects = []
    runs = [(-loss(list(layers)), list(layers))]
    while runs and len(worst) < _SHOWN:
        negated, run = heapq.heappop(runs)
        if len(run) == 1 or time.monotonic() > deadline:
            worst.append((run, -negated))
        else:
            for half in (run[: len(run) // 2], run[len(run) // 2 :]):
                heapq.heappush(runs, (-loss(half), half))
    return sorted(worst, key=lambda suspect: -suspect[1])
