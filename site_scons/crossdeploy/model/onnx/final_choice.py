"""An If that ends a model with state, as a merged decoder's does. Its sides' results may differ in size.

A prepared graph has both sides flat, so that precisions see every layer. Each result is then picked from a
sequence of two, since Where cannot take two sizes. The compiler makes each side a branch of its own again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from crossdeploy.core.sizes import symbols_of
from crossdeploy.model.onnx.builder import Call
from crossdeploy.model.onnx.open_sizes import LARGEST_PRODUCT, OpenSizes
from crossdeploy.model.onnx.values import Value

CHOICE_NODE = "crossdeploy.choice/"  # the names of the nodes that pick start with this


def pick(call: Call, pairs: list[tuple[Value, Value]]) -> tuple[Value, ...]:
    """Each pair has what the If gives when its condition holds, and what it gives otherwise."""
    graph = call.graph
    index, results = call.operands[0].reshape().cast(np.int64), []
    for number, (first, second) in enumerate(pairs):
        for side in (first, second):
            graph.sizes.compute(side)
        name = f"{CHOICE_NODE}{number}"
        dims = tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=False))
        dims = dims if first.rank == second.rank else (None,) * max(first.rank, second.rank)
        results.append(graph.value(name, dtype=first.dtype, dims=dims))
        graph.sizes.name_unknown(results[-1], LARGEST_PRODUCT)
        graph.nodes += [
            helper.make_node(
                "SequenceConstruct", [second.name, first.name], [f"{name}/both"], f"{name}/both"
            ),
            helper.make_node("SequenceAt", [f"{name}/both", index.name], [results[-1].name], name),
        ]
    return tuple(results)


@dataclass(frozen=True)
class FinalChoice:
    index: str  # the tensor that is 1 if the condition holds, and otherwise 0
    sides: tuple[Mapping[str, str], ...]  # for each index, the tensor that each result is

    @staticmethod
    def of(graph: onnx.GraphProto) -> FinalChoice | None:
        nodes = [node for node in graph.node if node.name.startswith(CHOICE_NODE)]
        pairs = {node.output[0]: node.input for node in nodes if node.op_type == "SequenceConstruct"}
        picks = [node for node in nodes if node.op_type == "SequenceAt"]
        sides = tuple({node.output[0]: pairs[node.input[0]][side] for node in picks} for side in (0, 1))
        return FinalChoice(picks[0].input[1], sides) if picks else None


def results_of(graph: onnx.GraphProto) -> list[list[str]]:
    """Return the tensors that the outputs are: one list, or one for each side of a final choice."""
    choice, outputs = FinalChoice.of(graph), [item.name for item in graph.output]
    return [[side.get(name, name) for name in outputs] for side in choice.sides] if choice else [outputs]


def nodes_for(model: onnx.ModelProto, tensors: Iterable[str]) -> list[onnx.NodeProto]:
    """Return the nodes that these tensors come from, and those that decide their sizes."""
    graph, table = model.graph, OpenSizes.of(model)
    symbols = {
        item.name: {s.name for size in table.dims(item.type) or () for s in symbols_of(size or 0)}
        - table.given
        for item in (*graph.value_info, *graph.output)
    }
    sources = {name: tensor for tensor, names in table.read_from.items() for name in names}
    for tensor in (name for node in graph.node for name in node.output):
        for name in symbols.get(tensor, ()):
            sources.setdefault(name, tensor)
    needed, kept = set(tensors), []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(filter(None, node.input))
            needed.update(sources[name] for output in node.output for name in symbols.get(output, ()))
    return kept[::-1]
