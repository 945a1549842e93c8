"""Random operators. They all become RandomUniformLike or RandomNormalLike, on one counter-based generator.

A node's `seed` attribute names its stream. An element's bits depend only on the handle's seed, the
number of the run, the stream and the element's position. So no thread or tiling changes them, and NumPy can
compute them too.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossdeploy.model.onnx.reading import attributes_of

NOISE = ("RandomNormalLike", "RandomUniformLike")
RANDOM = (*NOISE, "Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")
STREAM_BITS = 24  # all that a float attribute holds exactly
MULTIPLIERS = _GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def _mix(x: Any, number: Callable[[int], Any]) -> Any:
    """The finaliser of SplitMix64, on NumPy's or TVM's uint64."""
    x = (x ^ (x >> number(30))) * number(_FIRST)
    x = (x ^ (x >> number(27))) * number(_SECOND)
    return x ^ (x >> number(31))


def stream_key(seed: Any, run: Any, stream: int, number: Callable[[int], Any]) -> Any:
    key = _mix(seed + number(_GOLDEN), number)
    return _mix(_mix(key + run, number) + number(stream), number)


def fractions(key: Any, index: Any, number: Callable[[int], Any]) -> list[Any]:
    """Return two independent float32 values from 0 to below 1."""
    bits = _mix(key + (index + number(1)) * number(_GOLDEN), number)
    return [((bits >> number(shift)) & number(2**24 - 1)).astype("float32") * 2.0**-24 for shift in (40, 8)]


def first_values(node: onnx.NodeProto, count: int) -> np.ndarray:
    """Return what a node of NOISE gives in the first run with the seed 0."""
    given = attributes_of(node)
    zero = np.zeros(1, np.uint64)
    key = stream_key(zero, zero, int(given["seed"]), np.uint64)
    first, second = fractions(key, np.arange(count, dtype=np.uint64), np.uint64)
    if node.op_type == "RandomUniformLike":
        return first * (given.get("high", 1.0) - given.get("low", 0.0)) + given.get("low", 0.0)
    normal = np.sqrt(-2 * np.log(1 - first)) * np.cos(second * (2 * np.pi))
    return normal * given.get("scale", 1.0) + given.get("mean", 0.0)


def is_random(node: onnx.NodeProto) -> bool:
    return node.op_type in RANDOM and node.domain in ("", "ai.onnx")


class NodeList:
    """The nodes that take one node's place."""

    def __init__(self, replaced: onnx.NodeProto, label: str) -> None:
        self._replaced, self._label = replaced, label
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        names = [
            x if isinstance(x, str) else self.add("Constant", value=numpy_helper.from_array(x))
            for x in operands
        ]
        name = f"{self._replaced.output[0]}/{self._label}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def cast(self, x: str, dtype: int | None, like: str) -> str:
        """Cast to `dtype`; or, without one, to the type of the tensor `like`."""
        return self.add("Cast", x, to=dtype) if dtype else self.add("CastLike", x, like)

    def finish(self) -> list[onnx.NodeProto]:
        self.nodes[-1].output[0], self.nodes[-1].name = self._replaced.output[0], self._replaced.name
        return self.nodes


def replace_random(
    graph: onnx.GraphProto, replacement: Callable[[onnx.NodeProto], list[onnx.NodeProto]]
) -> None:
    for index in reversed(range(len(graph.node))):
        for attribute in graph.node[index].attribute:
            if attribute.HasField("g"):
                replace_random(attribute.g, replacement)
        if is_random(graph.node[index]):
            nodes = replacement(graph.node[index])
            del graph.node[index]
            for node in reversed(nodes):
                graph.node.insert(index, node)


def as_noise(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Return a random operator in terms of NOISE, for opset 13 or later."""
    given = attributes_of(node)
    stream = zlib.crc32(f"{node.output[0]} {given.pop('seed', '')}".encode()) % 2**STREAM_BITS
    steps, seed = NodeList(node, "noise"), float(stream)
    if node.op_type in NOISE:
        steps.add(node.op_type, node.input[0], seed=seed, **given)
    elif node.op_type == "Bernoulli":
        drawn = steps.add("Less", steps.add("RandomUniformLike", node.input[0], seed=seed), node.input[0])
        steps.cast(drawn, given.get("dtype"), like=node.input[0])
    elif node.op_type == "Multinomial":
        shares = steps.add("Softmax", steps.add("Cast", node.input[0], to=onnx.TensorProto.FLOAT), axis=1)
        below = steps.add("Unsqueeze", steps.add("CumSum", shares, np.array(1)), np.array([1]))
        total = steps.add("Gather", below, np.array([-1]), axis=2)
        total = steps.add("Expand", total, np.array([1, given.get("sample_size", 1), 1]))
        drawn = steps.add("Mul", steps.add("RandomUniformLike", total, seed=seed), total)
        passed = steps.add("Cast", steps.add("Greater", below, drawn), to=onnx.TensorProto.FLOAT)
        steps.add(
            "Cast",
            steps.add("ArgMax", passed, axis=2, keepdims=0),
            to=given.get("dtype", onnx.TensorProto.INT32),
        )
    else:
        like = steps.add("ConstantOfShape", np.array(given.pop("shape"), np.int64))
        steps.add(f"{node.op_type}Like", like, seed=seed, **given)
    return steps.finish()
