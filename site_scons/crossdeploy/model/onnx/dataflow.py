"""Which nodes of a prepared graph feed which, and some of its nodes as a graph of their own."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence

import onnx

from crossdeploy.model.onnx.census import fixed_shape, multiply_adds, typical_shapes
from crossdeploy.model.onnx.open_sizes import OpenSizes
from crossdeploy.model.onnx.random_operators import is_random
from crossdeploy.model.onnx.reading import all_nodes
from crossdeploy.model.onnx.values import is_plain


class Dataflow:
    """A node is known by its position in the graph."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.model, self.nodes = model, list(graph.node)
        self.types = {item.name: item.type for item in (*graph.input, *graph.value_info, *graph.output)}
        self.outputs = [item.name for item in graph.output]
        self.producers = {name: at for at, node in enumerate(self.nodes) for name in node.output if name}
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        known = self.types.keys() | self.producers.keys() | self.weights.keys()
        self.reads = [[name for name in _names_read(node) if name in known] for node in self.nodes]
        # Nodes that only decode weights. Each graph that needs one gets a copy.
        self.constant: set[int] = set()
        self.readers: list[set[int]] = [set() for _ in self.nodes]
        for at, node in enumerate(self.nodes):
            if all(map(self.is_constant, self.reads[at])) and not is_random(node):
                self.constant.add(at)
            for source in self.sources(at):
                self.readers[source].add(at)
        shapes = typical_shapes(model) | {name: list(tensor.dims) for name, tensor in self.weights.items()}
        self.multiply_adds = [multiply_adds(node, shapes) for node in self.nodes]
        self.elements = [sum(math.prod(shapes.get(name, ())) for name in node.output) for node in self.nodes]

    def is_constant(self, name: str) -> bool:
        return name in self.weights or self.producers.get(name) in self.constant

    def sources(self, at: int) -> set[int]:
        return {self.producers[name] for name in self.reads[at] if name in self.producers}

    def downstream(self, first: Collection[int]) -> set[int]:
        """Return these nodes, and all that depend on them."""
        found = set(first)
        for at in range(min(found, default=len(self.nodes)), len(self.nodes)):
            if not found.isdisjoint(self.sources(at)):
                found.add(at)
        return found

    def shape(self, name: str) -> list[int] | None:
        """Return None unless the tensor's shape is fixed."""
        return fixed_shape(self.types.get(name, onnx.TypeProto()))

    def reads_fixed_shapes(self, at: int) -> bool:
        return all(self.is_constant(name) or self.shape(name) is not None for name in self.reads[at])

    def dtype(self, name: str) -> str:
        """Return nothing for a type that a bundle cannot pass."""
        if not (kind := self.types.get(name, onnx.TypeProto()).tensor_type.elem_type):
            return ""
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind)
        return dtype.name if is_plain(dtype) else ""

    def entering(self, nodes: Collection[int]) -> list[str]:
        """Return the tensors that these nodes must be given."""
        read = dict.fromkeys(name for at in sorted(nodes) for name in self.reads[at])
        return [n for n in read if not self.is_constant(n) and self.producers.get(n) not in nodes]

    def leaving(self, nodes: Collection[int]) -> list[str]:
        """Return the tensors of these nodes that others read, or that are outputs."""
        others = {reader for at in nodes for reader in self.readers[at] if reader not in nodes}
        wanted = {*self.outputs, *(name for at in others for name in self.reads[at])}
        return [name for at in sorted(nodes) for name in self.nodes[at].output if name in wanted]

    def extract(
        self, nodes: Collection[int], inputs: Sequence[str], outputs: Sequence[str]
    ) -> onnx.ModelProto:
        """Return these nodes as a model, with the weights that they read."""
        kept, needed = [], set(outputs)
        for at in reversed(range(len(self.nodes))):
            if at in nodes or (at in self.constant and not needed.isdisjoint(self.nodes[at].output)):
                kept.append(self.nodes[at])
                needed.update(self.reads[at])
        made = {name for node in kept for name in node.output}
        part = onnx.ModelProto(ir_version=self.model.ir_version)
        domains = {"", *(inner.domain for node in kept for inner in _with_inner(node))}
        part.opset_import.extend(item for item in self.model.opset_import if item.domain in domains)
        part.graph.name = self.model.graph.name
        part.graph.node.extend(reversed(kept))
        part.graph.initializer.extend(tensor for name, tensor in self.weights.items() if name in needed)
        part.graph.input.extend(self._declared(inputs))
        part.graph.output.extend(self._declared(outputs))
        part.graph.value_info.extend(self._declared(n for n in self.types if n in made and n not in outputs))
        part.metadata_props.extend(self.model.metadata_props)
        if all(self.shape(name) is not None for name in made if name):
            OpenSizes().write_to(part)
        return part

    def _declared(self, names: Iterable[str]) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto(name=name, type=self.types[name]) for name in names]


def _with_inner(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [node, *(inner for attribute in node.attribute for inner in all_nodes(attribute.g))]


def _names_read(node: onnx.NodeProto) -> list[str]:
    """A loop's body may read tensors from around it."""
    return list(dict.fromkeys(name for each in _with_inner(node) for name in each.input if name))
