"""Gives Relax the prepared graph's symbolic sizes, and converts the nodes that spell them out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import tvm_ffi
from tvm import relax, te, tirx

from crossdeploy.compiler.frontend.converters import selection
from crossdeploy.compiler.frontend.guard_calls import AFFORDABLE, AT_MOST, EQUAL, guard_sizes
from crossdeploy.compiler.ir.tir_sizes import SizeVariables
from crossdeploy.core import sizes
from crossdeploy.core.sizes import Size, Symbol, greatest, least, minimum, product
from crossdeploy.model.onnx.open_sizes import LARGEST_PRODUCT, OpenSizes


class OpenShapes:
    def __init__(self, model: onnx.ModelProto, builder: relax.BlockBuilder) -> None:
        self.table, self._builder = OpenSizes.of(model), builder
        self.variables = SizeVariables(self.table.symbols.values())
        self._spelt_out = set(self.table.spelt_out)
        self._bound: set[str] = set()

    def expressions(self, shape: Sequence[Size]) -> list[Any]:
        return list(map(self.variables.expression, shape))

    def is_defined(self, symbol: Symbol) -> bool:
        return symbol.name in self._bound

    def defined(self) -> list[Any]:
        """Return the variables of the symbols that have values by now."""
        return self.expressions([self.table.parse(name) or 0 for name in sorted(self._bound)])

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """Symbols that a loop's body defines have no values after it."""
        outer = set(self._bound)
        try:
            yield
        finally:
            self._bound = outer

    def parameter_shape(self, shape: Sequence[Size]) -> list[Any]:
        """A parameter's size can only be a number or a variable of its own."""
        return [size if isinstance(size, int) else tirx.Var("given", "int64") for size in shape]

    def settle_inputs(self, inputs: Sequence[relax.Var], shapes: Sequence[Sequence[Size]]) -> list[relax.Var]:
        """Define the symbols from the inputs' shapes, and check those. Kernels rely on the bounds."""
        pairs = [
            (given, size)
            for tensor, shape in zip(inputs, shapes, strict=True)
            for given, size in zip(tensor.ty.shape.values, shape, strict=True)
            if not isinstance(size, int)
        ]
        for given, size in pairs:
            if (found := sizes.linear(size)) and found[0].name not in self._bound:
                symbol, step, rest = found
                guard_sizes(self._builder, AT_MOST, least(size), given)
                guard_sizes(self._builder, AT_MOST, given, greatest(size))
                self._define([symbol.name], self._builder.emit(relax.ShapeExpr([(given - rest) // step])))
        return [self.settle(tensor, shape) for tensor, shape in zip(inputs, shapes, strict=True)]

    def settle(self, result: Any, shape: Sequence[Size]) -> Any:
        """Return a tensor with its shape as the prepared graph has it. That defines any new symbol."""
        wanted = relax.TensorType(self.expressions(shape), result.ty.dtype)
        self._bound |= {symbol.name for size in shape for symbol in sizes.symbols_of(size)}
        if tvm_ffi.structural_equal(result.ty, wanted):
            return result
        return self._builder.match_cast(result, wanted)

    def read(self, name: str, tensor: Any) -> None:
        """Define the symbols that a tensor's elements give, if any."""
        if names := self.table.read_from.get(name):
            self._define(names, self._builder.emit(relax.op.tensor_to_shape(tensor)))
            total: Size = 1
            for symbol in names:
                size = self.table.parse(symbol) or 0
                guard_sizes(self._builder, AFFORDABLE, *self.expressions([size, greatest(size)]))
                total *= size
                if greatest(total) > LARGEST_PRODUCT:
                    guard_sizes(self._builder, AFFORDABLE, *self.expressions([total, LARGEST_PRODUCT]))

    def require_not_negative(self, shape: Sequence[Size]) -> None:
        """A window may be larger than a size that the data decided."""
        for size in shape:
            if least(size) < 0 and not self.table.given.issuperset(s.name for s in sizes.symbols_of(size)):
                guard_sizes(self._builder, AT_MOST, *self.expressions([0, size]))

    def tensor(self, name: str, shape: Sequence[Size], dtype: str) -> relax.Var:
        """Return a tensor that holds sizes, for a node that computes with them."""

        def kernel(values: Sequence[Any]) -> te.Tensor:
            def element(*index: Any) -> Any:
                flat: Any = sum(at * product(shape[axis + 1 :]) for axis, at in enumerate(index))
                value = values[-1]
                for position, other in enumerate(values[:-1]):
                    value = tirx.Select(
                        tirx.EQ(flat.astype("int64"), tirx.const(position, "int64")), other, value
                    )
                return value.astype(dtype)

            return te.compute(list(shape), element)

        values = relax.ShapeExpr(self.expressions(self._held(name)))
        return self._builder.emit_te(kernel, values, primfunc_name_hint="sizes")

    def spells_out(self, node: onnx.NodeProto) -> bool:
        return node.name in self._spelt_out

    def convert(self, node: onnx.NodeProto, tensors: Mapping[str, Any], attributes: Mapping[str, Any]) -> Any:
        """`tensors` need not have the operands that hold sizes."""
        x = tensors.get(node.input[0])
        given: list[Any] = [
            self._held(name) if name in self.table.held else tensors[name].value.numpy().ravel().tolist()
            for name in node.input[1:]
            if name
        ]
        if node.op_type == "Range":
            return self._builder.emit_te(_count_up, relax.ShapeExpr(self.expressions(given[0])))
        if node.op_type == "Slice":
            return self._slice(x, *(numbers[0] for numbers in given))
        if node.op_type == "Resize":
            return self._resize(x, given[0], attributes)
        if node.op_type == "TopK":
            self._require(AT_MOST, given[0][0], self._shape(x)[attributes.get("axis", -1)])
            return selection.best(self._builder, x, self.variables.expression(given[0][0]), attributes)
        if node.op_type == "Expand":
            return self._expand(x, given[0])
        self._require(EQUAL, product(self._shape(x)), product(given[0]))
        return relax.op.reshape(x, relax.ShapeExpr(self.expressions(given[0])))

    def _held(self, name: str) -> list[Size]:
        return [
            int(text) if text.lstrip("-").isdecimal() else self.table.parse(text) or 0
            for text in self.table.held[name]
        ]

    def _define(self, names: Sequence[str], values: relax.Expr) -> None:
        variables = self.expressions([self.table.parse(name) or 0 for name in names])
        self._builder.match_cast(values, relax.ShapeType(variables))
        self._bound.update(names)

    def _shape(self, x: Any) -> list[Size]:
        return [self.variables.size(size) or 0 for size in x.ty.shape.values]

    def _require(self, guard: str, left: Size, right: Size) -> None:
        if left != right and (guard == EQUAL or greatest(left - right) > 0):
            guard_sizes(self._builder, guard, *self.expressions([left, right]))

    def _slice(self, x: Any, first: Size, stop: Size, axis: int, step: int) -> Any:
        if step > 0:
            begin, end = self.expressions([first, stop])
            return relax.op.strided_slice(x, [axis], [begin], [end], [step], assume_inbound=True)
        shape = self._shape(x)
        shape[axis] = (first - stop - shape[axis]) // -step

        def backwards(data: te.Tensor, sizes: Sequence[Any]) -> te.Tensor:
            return te.compute(
                sizes[1:], lambda *at: data[(*at[:axis], sizes[0] + at[axis] * step, *at[axis + 1 :])]
            )

        return self._builder.emit_te(backwards, x, relax.ShapeExpr(self.expressions([first, *shape])))

    def _resize(self, x: Any, shape: Sequence[Size], attributes: Mapping[str, Any]) -> Any:
        how = (
            ("linear", "half_pixel", "")
            if attributes["mode"] == b"linear"
            else ("nearest_neighbor", "asymmetric", "floor")
        )
        return relax.op.image.resize2d(x, relax.ShapeExpr(self.expressions(shape[2:])), None, "NCHW", *how)

    def _expand(self, x: Any, shape: Sequence[Size]) -> Any:
        wanted, own = relax.ShapeExpr(self.expressions(shape)), self._shape(x)
        pairs = list(zip(own, shape[len(shape) - len(own) :], strict=True))
        if all(old in (1, new) for old, new in pairs):
            return relax.op.broadcast_to(x, wanted)
        for old, new in pairs:
            # Either it is 1, or it is the new size.
            differs = minimum(sizes.maximum(old - 1, 1 - old), 1)
            self._require(EQUAL, old * differs, new * differs)

        def stretch(data: te.Tensor, sizes: Sequence[Any]) -> te.Tensor:
            def element(*at: Any) -> Any:
                return data[
                    tuple(
                        tirx.min(i, n - 1) for i, n in zip(at[len(at) - data.ndim :], data.shape, strict=True)
                    )
                ]

            return te.compute(sizes, element)

        return self._builder.emit_te(stretch, x, wanted)


def _count_up(count: Sequence[Any]) -> te.Tensor:
    return te.compute(count, lambda index: index.astype("int64"))
