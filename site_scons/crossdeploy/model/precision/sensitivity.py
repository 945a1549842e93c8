"""How much each layer, reduced by itself, changes the outputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx

from crossdeploy.core import terminal
from crossdeploy.model.accuracy.metrics import cosine
from crossdeploy.model.accuracy.scores import empty_scores
from crossdeploy.model.onnx.census import graph_outputs
from crossdeploy.model.precision.int8 import Quantized
from crossdeploy.model.precision.layers import Probe, weighted_layers

SAMPLES = 8
Inputs = Sequence[np.ndarray]


def int8_losses(quantized: Quantized, layers: Collection[str], samples: Sequence[Inputs]) -> dict[str, float]:
    """Return 1 - cosine at the outputs with each layer alone at int8, worst first."""
    expected = list(map(Probe(quantized.model), samples))
    losses = {}
    with terminal.Progress("weigh layers", len(layers)) as progress:
        for layer in layers:
            losses[layer] = loss(quantized.only([layer]), samples, expected)
            progress.advance()
    return _worst_first(losses)


def loss(model: onnx.ModelProto, samples: Sequence[Inputs], expected: Sequence[Inputs]) -> float:
    probe, scores = Probe(model), empty_scores([], graph_outputs(model))
    for inputs, outputs in zip(samples, expected, strict=True):
        scores.add(outputs, probe(inputs))
    return scores.loss


def fp16_losses(
    model: onnx.ModelProto, layers: Collection[str], samples: Sequence[Inputs]
) -> dict[str, float]:
    """Return 1 - cosine from rounding what each layer takes and gives. A tensor that overflows loses all."""
    found = weighted_layers(model)
    owners = [
        (name, layer) for layer in layers for node in found[layer] for name in (node.input[0], node.output[0])
    ]
    tensors = list(dict(owners))
    probe, losses = Probe(model, tensors), dict.fromkeys(layers, 0.0)
    for inputs in samples if tensors else ():
        values = dict(zip(tensors, probe(inputs), strict=True))
        for name, layer in owners:
            with np.errstate(over="ignore"):
                losses[layer] = max(losses[layer], 1 - cosine(values[name], values[name].astype(np.float16)))
    return _worst_first(losses)


def _worst_first(losses: dict[str, float]) -> dict[str, float]:
    return dict(sorted(losses.items(), key=lambda item: -item[1]))
