"""int8-weights and int4-weights: the matrices of products and look-ups go into blocks, with no data."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from crossdeploy.core import terminal
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.accuracy.criteria import WEIGHT_BITS
from crossdeploy.model.onnx import blocks
from crossdeploy.model.onnx.opsets import opsets_of
from crossdeploy.model.onnx.reading import attributes_of, read_prepared
from crossdeploy.model.onnx.stored import array_of, raw_size, weights_size
from crossdeploy.model.onnx.writing import write_model
from crossdeploy.model.precision.layers import Layers, Probe, layer_name, pinned_layers, rebuilt
from crossdeploy.model.precision.rounding import BLOCK, to_blocks

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_SHORTEST_SIDE = 16  # a narrower matrix would be mostly padding


def _attribute(node: onnx.NodeProto, name: str, default: Any = 0) -> Any:
    return attributes_of(node).get(name, default)


class WeightsInBlocks:
    """A model whose layers can each be had with float weights, or with weights in blocks."""

    def __init__(self, model: onnx.ModelProto, precision: str) -> None:
        self.model, self._bits = model, WEIGHT_BITS[precision]
        tensors = {t.name: t for t in model.graph.initializer if t.data_type in _FLOATS and len(t.dims) == 2}
        self._matrices = {name: t for name, t in tensors.items() if min(t.dims) >= _SHORTEST_SIDE}
        self._types = {name: tensor.data_type for name, tensor in self._matrices.items()}
        self.layers: Layers = {}
        for node in model.graph.node:
            source = self._matrices.get(node.input[0]) if node.op_type == "Cast" else None
            if source and _attribute(node, "to") in _FLOATS:
                self._matrices[node.output[0]], self._types[node.output[0]] = source, _attribute(node, "to")
            if self._weights_of(node) in self._matrices and not self._reads_position_table(node):
                self.layers.setdefault(layer_name(node), []).append(node)
        self._finest = set(self._vocabulary_matrices())
        self._weights: list[onnx.TensorProto] = []
        self._made: dict[tuple[str, str, bool], tuple[list[str], dict[str, Any]]] = {}
        self._replacements: dict[str, list[onnx.NodeProto]] = {}

    @staticmethod
    def _weights_of(node: onnx.NodeProto) -> str:
        if node.op_type == "Gather" and not node.domain:
            return node.input[0] if _attribute(node, "axis") in (0, -2) else ""
        return node.input[1] if node.op_type in ("Gemm", "MatMul") and not node.domain else ""

    @staticmethod
    def _is_transposed(node: onnx.NodeProto) -> bool:
        """Whether it sums down the columns of its weights."""
        return node.op_type != "Gather" and not _attribute(node, "transB")

    def _shape(self, node: onnx.NodeProto) -> tuple[int, ...]:
        return tuple(self._matrices[self._weights_of(node)].dims)[:: -1 if self._is_transposed(node) else 1]

    def _matrix(self, node: onnx.NodeProto) -> np.ndarray:
        array = array_of(self._matrices[self._weights_of(node)])
        return array.T if self._is_transposed(node) else array

    def _reads_position_table(self, node: onnx.NodeProto) -> bool:
        """Tables of sines and cosines give positions, which nothing was trained to have roughly."""
        if node.op_type != "Gather":
            return False
        table = self._matrix(node)
        a, b, c, d = rows = table[len(table) // 2 :][:4].astype(np.float64)
        # Along a wave, the sum of a value's neighbours is a fixed multiple of it.
        return bool(np.abs(b * (b + d) - c * (a + c)).mean() < 0.02 * (rows * rows).mean())

    def _vocabulary_matrices(self) -> Iterator[str]:
        """An output layer that scores each row of a table keeps 8 bits, as does a table tied to it."""
        nodes = [node for nodes in self.layers.values() for node in nodes]
        tables = [node for node in nodes if node.op_type == "Gather"]
        products = [node for node in nodes if node.op_type != "Gather"]
        longest = max((self._shape(node)[0] for node in nodes), default=0)
        for product in (node for node in products if self._shape(node)[0] == longest):
            for table in (node for node in tables if self._shape(node) == self._shape(product)):
                if product.output[0] in self._last_results():
                    yield product.name
                    if np.array_equal(self._matrix(table), self._matrix(product)):
                        yield table.name

    def _last_results(self) -> set[str]:
        """The tensors that no other product with weights depends on."""
        needed: set[str] = set()
        for node in reversed(self.model.graph.node):
            if self._weights_of(node) in self._matrices or not needed.isdisjoint(node.output):
                needed.update(node.input)
        return {name for node in self.model.graph.node for name in node.output} - needed

    def only(self, layers: Collection[str]) -> onnx.ModelProto:
        """Return the model with these layers' weights in blocks."""
        chosen = {node.name for name in layers for node in self.layers[name]}
        nodes: list[onnx.NodeProto] = []
        for node in self.model.graph.node:
            if node.name in chosen and node.name not in self._replacements:
                self._replacements[node.name] = self._replace(node)
            nodes += self._replacements[node.name] if node.name in chosen else [node]
        read = {name for node in nodes for name in node.input} | {
            item.name for item in self.model.graph.output
        }
        nodes = [node for node in nodes if node.output[0] not in self._matrices.keys() - read]
        result = rebuilt(self.model, nodes, (*self.model.graph.initializer, *self._weights))
        if chosen and blocks.DOMAIN not in opsets_of(result):
            result.opset_import.append(helper.make_opsetid(blocks.DOMAIN, 1))
        return result

    def _constant(self, array: Any, name: str) -> str:
        self._weights.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def _in_blocks(self, node: onnx.NodeProto, operator: str) -> tuple[list[str], dict[str, Any]]:
        """Return the names of the codes and scales, and the attributes that describe them."""
        bits = 8 if node.name in self._finest else self._bits
        name = self._matrices[self._weights_of(node)].name
        key = (f"{name}/int{bits}", operator, self._is_transposed(node))
        if key not in self._made:
            weights = to_blocks(self._matrix(node), bits)
            stem = key[0] + f"_{len(self._made)}" * any(made[0] == key[0] for made in self._made)
            names = map(self._constant, weights.operands(operator), (stem, f"{stem}/scales"))
            self._made[key] = list(names), weights.attributes(operator)
        return self._made[key]

    def _replace(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        steps: list[onnx.NodeProto] = []

        def add(operator: str, *operands: Any, **attributes: Any) -> str:
            name = f"{node.name}/blocks{len(steps)}"
            given = [
                x if isinstance(x, str) else self._constant(x, f"{name}/{n}") for n, x in enumerate(operands)
            ]
            steps.append(helper.make_node(operator, given, [name], name, layer_name(node), **attributes))
            return name

        kind, depth = self._types[self._weights_of(node)], self._shape(node)[1]
        if node.op_type == "Gather":
            (codes, scales), attributes = self._in_blocks(node, blocks.LOOKUP)
            result = add(blocks.LOOKUP, codes, node.input[1], scales, domain=blocks.DOMAIN, **attributes)
            result = add("Slice", result, [0], [depth], [-1]) if depth % BLOCK else result
        else:
            operands, attributes = self._in_blocks(node, blocks.PRODUCT)
            x = add("Transpose", node.input[0], perm=[1, 0]) if _attribute(node, "transA") else node.input[0]
            x = x if kind == TensorProto.FLOAT else add("Cast", x, to=TensorProto.FLOAT)
            attributes = attributes | {"K": depth, "accuracy_level": blocks.EIGHT_BIT_ACTIVATIONS}
            result = add(blocks.PRODUCT, x, *operands, domain=blocks.DOMAIN, **attributes)
        result = result if kind == TensorProto.FLOAT else add("Cast", result, to=kind)

        def scaled(x: str, factor: float) -> str:
            return (
                x if factor == 1 else add("Mul", x, np.array(factor, helper.tensor_dtype_to_np_dtype(kind)))
            )

        result = scaled(result, _attribute(node, "alpha", 1))
        if any(node.input[2:]):
            add("Add", result, scaled(node.input[2], _attribute(node, "beta", 1)))
        steps[-1].output[0] = node.output[0]
        return steps


def write_in_blocks(
    out: Path, *, model: Path, precision: str, keep_float: Sequence[str], sample: Path
) -> None:
    graph = read_prepared(model)
    weights, pinned = WeightsInBlocks(graph, precision), pinned_layers(graph, keep_float)
    result = weights.only([name for name in weights.layers if name not in pinned])
    own = {tensor.name for tensor in graph.graph.initializer if tensor.data_type in _FLOATS}
    kept = sum(raw_size(tensor) for tensor in result.graph.initializer if tensor.name in own)
    if not pinned and kept * 2 > weights_size(graph):
        terminal.warn(
            f"{precision} leaves {kept / weights_size(graph):.0%} of the weights in float, as it takes only "
            "matrix products and look-ups; for convolutions, use precision=int8"
        )
    write_model(result, out / "model.onnx")
    save_arrays(out / "simulated", Probe(result)(load_arrays(sample)))
