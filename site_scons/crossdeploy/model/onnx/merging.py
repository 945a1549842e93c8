"""Folds scales and shifts, batch normalisation among them, into the convolution that they follow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx

from crossdeploy.model.onnx.builder import Builder, Call


def merge_into_convolutions(graph: Builder, outputs: Sequence[str]) -> None:
    readers = Counter([*outputs, *(name for node in graph.nodes for name in node.input)])
    convolutions: dict[str, onnx.NodeProto] = {}
    kept = []
    for node in graph.nodes:
        source = next((name for name in node.input if name in convolutions and readers[name] == 1), None)
        if source and (change := _scale_and_shift(graph, node, source)):
            convolution = convolutions[source]
            _absorb(graph, convolution, *change)
            convolution.output[0] = node.output[0]
            convolutions[node.output[0]] = convolution
            continue
        kept.append(node)
        if node.op_type == "Conv" and graph.values[node.output[0]].is_known:
            weights = [graph.values[name].constant for name in node.input[1:] if name]
            if all(array is not None and array.dtype == np.float32 for array in weights):
                convolutions[node.output[0]] = node
    graph.nodes = kept


def _scale_and_shift(
    graph: Builder, node: onnx.NodeProto, source: str
) -> tuple[np.ndarray, np.ndarray] | None:
    others = [graph.values[name] for name in node.input if name and name != source]
    if node.domain or any(other.constant is None for other in others):
        return None
    shape = graph.values[source].shape
    call = Call(graph, node, others, {})
    if node.op_type == "BatchNormalization" and len(node.output) == 1 and not call.get("training_mode"):
        gain, offset, mean, variance = (other.array.astype(np.float64) for other in others)
        scale = gain / np.sqrt(variance + call.get("epsilon", 1e-5))
        return scale, offset - mean * scale
    if node.op_type in ("Add", "Mul") and others[0].rank <= len(shape):
        spread = (1,) * (len(shape) - others[0].rank) + others[0].shape
        if spread[1] in (1, shape[1]) and others[0].array.size == spread[1]:
            amount = np.broadcast_to(others[0].array.ravel().astype(np.float64), shape[1])
            return (np.ones(shape[1]), amount) if node.op_type == "Add" else (amount, np.zeros(shape[1]))
    return None


def _absorb(graph: Builder, node: onnx.NodeProto, scale: np.ndarray, shift: np.ndarray) -> None:
    weight, *bias = (graph.values[name] for name in node.input[1:] if name)
    if (scale != 1).any():
        scaled = weight.array * scale.reshape(-1, *[1] * (weight.rank - 1))
        node.input[1] = graph.constant(scaled.astype(np.float32), weight.name).name
    shifted = shift + (bias[0].array * scale if bias else 0)
    node.input[2:] = [graph.constant(shifted.astype(np.float32), f"{node.name}/bias").name]
