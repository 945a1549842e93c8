"""Goes between sizes and tensors, in a graph that is being built.

Arithmetic on shapes adds no nodes. Only where a node that stays needs sizes as an operand are they computed,
by nodes that keep the file valid ONNX. The compiler passes over those, and uses the sizes themselves.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper

from crossdeploy.core import sizes
from crossdeploy.core.sizes import Atom, Size, Symbol
from crossdeploy.model.onnx.open_sizes import LARGEST_FROM_DATA, OpenSizes, size_array
from crossdeploy.model.onnx.values import Unsupported, Value

if TYPE_CHECKING:
    from crossdeploy.model.onnx.builder import Builder

# The names of the nodes that compute sizes start with this.
SIZE_NODE = "crossdeploy.size/"
_OPERATORS = {"quotient": "Div", "remainder": "Mod", "min": "Min", "max": "Max"}
_KEEP_ELEMENTS = ("Reshape", "Squeeze", "Unsqueeze")
_MOST_ELEMENTS = 64


class SizeTensors:
    def __init__(self, graph: Builder, table: OpenSizes) -> None:
        self._graph, self.table = graph, table
        self._sources: dict[str, tuple[Value, int, Size]] = {}  # a tensor, an axis, and the size along it
        self._elements: dict[str, tuple[Value, int]] = {}
        self._computed: dict[object, str] = {}
        self._read: dict[tuple[str, int] | Size, list[Size]] = {}

    def note_shape(self, value: Value) -> None:
        """Remember which symbols this tensor's shape gives away."""
        for axis, size in enumerate(value.dims or ()):
            if size is not None and (linear := sizes.linear(size)):
                self._sources.setdefault(linear[0].name, (value, axis, size))

    def name_unknown(self, value: Value, greatest: int) -> None:
        """Give a symbol to each of a tensor's sizes that only the data decides."""
        if value.dims is not None and None in value.dims:
            value.dims = tuple(
                self.table.declare("found", 0, greatest) if n is None else n for n in value.dims
            )
            self.note_shape(value)

    def rename(self, value: Value, axis: int) -> Value:
        """Give a new tensor's size a symbol of its own, in place of a long sum."""
        size = value.shape[axis]
        if len(sizes.terms_of(size)) > 1:
            if size not in self._read:
                self._read[size] = [self.table.declare("total", *sizes.bounds(size), sizes.typical(size))]
            value.dims = (*value.shape[:axis], *self._read[size], *value.shape[axis + 1 :])
            self.note_shape(value)
        return value

    def tensors_behind(self, node: onnx.NodeProto) -> Iterator[str]:
        """Yield the tensors that define the symbols in the shapes of a node's results."""
        for name in node.output:
            if name in self._graph.values:
                yield from self.tensors_giving(self._graph.values[name].dims or ())

    def tensors_giving(self, shape: Sequence[Size | None]) -> Iterator[str]:
        for size in shape:
            for symbol in sizes.symbols_of(size or 0):
                yield (self._elements.get(symbol.name) or self._sources[symbol.name])[0].name

    @contextlib.contextmanager
    def inner_scope(self) -> Iterator[None]:
        """Sizes that are read inside a loop's body are not known after it."""
        outer = dict(self._read)
        try:
            yield
        finally:
            self._read = outer

    def read(self, value: Value, greatest: int = LARGEST_FROM_DATA) -> list[Size]:
        """Return a tensor's elements as sizes. One that the data decides counts as 0 if it is negative."""
        if value.contents is not None:
            return size_array(value.contents.ravel()).tolist()
        if not value.is_static or value.size > _MOST_ELEMENTS:
            raise Unsupported(f"the length of '{value.name}' must be known when the model is built")
        # Going back to the parts keeps what is known of the others.
        maker = self._graph.makers.get(value.name)
        parts = [self._graph.values[name] for name in maker.input if name] if maker else []
        if maker and maker.op_type == "Concat" and value.rank == 1:
            return [size for part in parts for size in self.read(part, greatest)]
        if maker and (
            maker.op_type in _KEEP_ELEMENTS or (maker.op_type == "Cast" and parts[0].dtype.kind == "i")
        ):
            return self.read(parts[0], greatest)
        if (value.name, greatest) not in self._read:
            source = value.cast(np.int64).apply("Max", 0).reshape(value.size)
            found = self._read[value.name, greatest] = [
                self.table.declare("count", 0, greatest) for _ in range(value.size)
            ]
            self.table.read_from[source.name] = list(map(str, found))
            self._elements |= {str(size): (source, index) for index, size in enumerate(found)}
        return self._read[value.name, greatest]

    def read_signed(self, value: Value) -> list[Size]:
        if value.contents is not None:
            return self.read(value)
        return [up - down for up, down in zip(self.read(value), self.read(value.apply("Neg")), strict=True)]

    def compute(self, value: Value) -> None:
        """Add the nodes that make a tensor of sizes, unless they are there already."""
        if value.sizes is None or value.name in self.table.held:
            return
        self.table.held[value.name] = [self.table.text(size) for size in value.sizes.flat]
        joined = self._node("Concat", [self._tensor(size) for size in value.sizes.flat], axis=0)
        shaped = self._node("Reshape", [joined, self._numbers(*value.shape)])
        self._node("Cast", [shaped], value.name, to=helper.np_dtype_to_tensor_dtype(value.dtype))

    def _tensor(self, size: Size) -> str:
        """Return the name of a list of one int64."""
        if isinstance(size, int):
            return self._numbers(size)
        terms = (
            self._chain(
                "Mul", [*map(self._atom, factors), *[self._numbers(number)] * (number != 1 or not factors)]
            )
            for factors, number in size.terms
        )
        return self._chain("Add", list(terms))

    def _atom(self, atom: Atom) -> str:
        if not isinstance(atom, Symbol):
            left, right = self._tensor(atom.left), self._tensor(atom.right)
            if atom.operator == "quotient" and sizes.least(atom.left) < 0:  # Div rounds towards zero
                left = self._node("Sub", [left, self._node("Mod", [left, right])])
            return self._node(_OPERATORS[atom.operator], [left, right])
        if atom.name in self._elements:
            tensor, index = self._elements[atom.name]
            return self._node("Gather", [tensor.name, self._numbers(index)])
        tensor, axis, size = self._sources[atom.name]
        _, step, rest = sizes.linear(size) or (atom, 1, 0)
        name = self._node("Gather", [self._node("Shape", [tensor.name]), self._numbers(axis)])
        name = self._node("Sub", [name, self._numbers(rest)]) if rest else name
        return self._node("Div", [name, self._numbers(step)]) if step != 1 else name

    def _chain(self, operator: str, operands: Sequence[str]) -> str:
        return functools.reduce(lambda total, other: self._node(operator, [total, other]), operands)

    def _numbers(self, *numbers: int) -> str:
        if numbers not in self._computed:
            self._computed[numbers] = self._graph.constant(
                np.array(numbers, np.int64), f"{SIZE_NODE}numbers"
            ).name
        return self._computed[numbers]

    def _node(self, operator: str, operands: Sequence[str], result: str = "", **attributes: Any) -> str:
        key = (operator, *operands, result)
        if key not in self._computed:
            name = f"{SIZE_NODE}{len(self._computed)}"
            self._computed[key] = result or name
            self._graph.nodes.append(
                helper.make_node(operator, operands, [result or name], name, **attributes)
            )
        return self._computed[key]
