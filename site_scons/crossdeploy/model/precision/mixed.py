"""Chooses the fewest layers to keep in float so that the rest, at int8, meets the gate."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from crossdeploy.config.model import Limits
from crossdeploy.core.digests import data_digest
from crossdeploy.core.files import read_json, write_json
from crossdeploy.core.steps import variant_name
from crossdeploy.model.accuracy.scores import Labels, empty_scores
from crossdeploy.model.onnx.census import graph_outputs
from crossdeploy.model.onnx.reading import read_prepared
from crossdeploy.model.precision import sensitivity
from crossdeploy.model.precision.decisions import Decisions, decide
from crossdeploy.model.precision.int8 import Quantized
from crossdeploy.model.precision.layers import Probe, pinned_layers, weighted_layers
from crossdeploy.model.precision.plan import Kept, SampleSet
from crossdeploy.model.precision.samples import Samples

# The search runs on ONNX Runtime, and the gate on compiled code, which rounds a little differently.
_MARGIN = 1.1
# Each try costs a pass over the held-out samples.
_MAX_PRUNED = 12


def choose(
    out: Path,
    *,
    model: Path,
    ranges: Path,
    per_channel: bool,
    keep_float: Sequence[str],
    inputs: Path,
    samples: SampleSet | None,
    held_out: SampleSet | None,
    limits: Limits,
    labels: Path | None,
    kept: Kept | None,
) -> list[Path]:
    graph, calibrated, described = read_prepared(model), read_json(ranges), read_json(inputs)
    layers, pinned = weighted_layers(graph), pinned_layers(graph, keep_float)

    def compute() -> Decisions:
        assert samples and held_out
        quantized = Quantized(graph, calibrated["ranges"], per_channel)
        with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
            meets = _gate(quantized, Samples(held_out, described), Labels(labels), limits, Path(scratch))
            if meets(frozenset(pinned)):
                return {"float_layers": {}}
            few = [
                sample.inputs
                for sample in Samples(dataclasses.replace(samples, limit=sensitivity.SAMPLES), described)
            ]
            losses = sensitivity.int8_losses(quantized, [name for name in layers if name not in pinned], few)
            chosen = fewest(list(losses), lambda names: meets(frozenset([*pinned, *names])))
        return {"float_layers": {name: float(f"{losses[name]:.2g}") for name in chosen}}

    def is_sound(decisions: Decisions) -> bool:
        names = decisions.get("float_layers")
        return isinstance(names, dict) and names.keys() <= layers.keys()

    watched = decide(
        out,
        kept,
        model=data_digest([calibrated["model"], calibrated["ranges"], per_channel]),
        data=variant_name(held_out, limits, labels, keep_float) if samples and held_out else "",
        compute=compute,
        is_sound=is_sound,
    )
    names = [
        name for name in layers if name in pinned or name in read_json(out / "decisions.json")["float_layers"]
    ]
    write_json(out / "layers.json", {"float": names, "count": len(layers)})
    return watched


def fewest(ranked: list[str], meets: Callable[[list[str]], bool]) -> list[str]:
    """Return the shortest start of the ranking that meets the gate, less the layers it can do without."""
    count = bisect.bisect_left(range(len(ranked)), True, key=lambda count: meets(ranked[:count]))
    chosen = ranked[:count]
    for name in chosen[-2::-1][:_MAX_PRUNED]:
        if meets(fewer := [other for other in chosen if other != name]):
            chosen = fewer
    return chosen


def _gate(
    quantized: Quantized, samples: Samples, labels: Labels, limits: Limits, scratch: Path
) -> Callable[[frozenset[str]], bool]:
    original, count, classes = Probe(quantized.model), len(samples.inputs), []
    for index, sample in enumerate(samples):
        np.savez(scratch / f"{index}.npz", *sample.inputs, *original(sample.inputs))
        classes.append(labels.of(sample.name))

    @functools.cache
    def meets(float_layers: frozenset[str]) -> bool:
        probe = Probe(quantized.without(float_layers))
        scores = empty_scores(samples.inputs, graph_outputs(quantized.model))
        for index, label in enumerate(classes):
            with np.load(scratch / f"{index}.npz") as archive:
                arrays = list(archive.values())
            scores.add(arrays[count:], probe(arrays[:count]), label)
        return not scores.shortfalls(limits, "mixed", _MARGIN)

    return meets
