"""A tensor in a graph that is being built, with NumPy-like operators that add nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import helper

from crossdeploy.core.sizes import Expression, Size, product
from crossdeploy.model.onnx.open_sizes import size_array

if TYPE_CHECKING:
    from crossdeploy.model.onnx.builder import Builder


class Unsupported(Exception):
    """A node that cannot be compiled, and why."""


class NeedsConstant(Unsupported):
    """A node's operand decides shapes, and is known only at run time."""

    def __init__(self, value: Value) -> None:
        super().__init__(f"'{value.name}' must be known when the model is built")
        self.value = value


@dataclass(eq=False, repr=False)
class Value:
    graph: Builder
    name: str
    dtype: Any = None  # NumPy's, or None where it is unknown
    dims: tuple[Size | None, ...] | None = None  # None, whole or for one axis, where nothing is known
    constant: np.ndarray | None = None
    sizes: np.ndarray | None = None  # its elements, if they are sizes and some are known only at run time
    inputs: frozenset[str] = frozenset()  # the model's inputs that it is computed from

    __array_ufunc__ = None  # so that `array * value` comes to us

    @property
    def is_known(self) -> bool:
        return self.dtype is not None and self.dims is not None and None not in self.dims

    @property
    def is_static(self) -> bool:
        return self.is_known and all(isinstance(size, int) for size in self.shape)

    @property
    def is_open(self) -> bool:
        """Whether its shape is known, but in terms of symbols."""
        return self.is_known and not self.is_static

    @property
    def contents(self) -> np.ndarray | None:
        return self.sizes if self.constant is None else self.constant

    @property
    def size(self) -> Any:
        return product(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.name  # NumPy's `kind` does not cover bfloat16 and the 8-bit floats

    @property
    def shape(self) -> tuple[Any, ...]:
        """Sizes, which for most tensors are all numbers."""
        if self.dims is None or None in self.dims:
            raise Unsupported(f"the shape of '{self.name}' depends on the data")
        return tuple(size or 0 for size in self.dims)

    @property
    def rank(self) -> int:
        return len(self.shape if self.dims is None else self.dims)

    @property
    def array(self) -> np.ndarray:
        if self.constant is None:
            raise NeedsConstant(self)
        return self.constant

    def apply(self, operator: str, *others: Any, **attributes: Any) -> Value:
        """Apply an operator whose other operands have this one's type."""
        return self.graph.op(operator, self, *map(self._alike, others), **attributes)

    def _alike(self, other: Any) -> Any:
        if isinstance(other, Expression):
            return self.graph.sizes_value(other, self.dtype)
        return other if isinstance(other, Value | None) else np.asarray(other, self.dtype)

    def cast(self, dtype: Any) -> Value:
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: Size) -> Value:
        zero = {"allowzero": 1} if 0 in shape and self.graph.opset >= 14 else {}
        return self.graph.op("Reshape", self, size_array(shape), **zero)

    def transpose(self, *order: int) -> Value:
        return self if list(order) == sorted(order) else self.apply("Transpose", perm=order)

    def move_axis(self, source: int, target: int) -> Value:
        order = list(range(self.rank))
        order.insert(target % self.rank, order.pop(source))
        return self.transpose(*order)

    def expand(self, *shape: Size) -> Value:
        return self.graph.op("Expand", self, size_array(shape))

    def take(self, indices: Any, axis: int = 0) -> Value:
        indices = indices if isinstance(indices, Value) else np.asarray(indices, np.int64)
        return self.graph.op("Gather", self, indices, axis=axis)

    def slice(self, axis: int, start: Size, stop: Size, step: int = 1) -> Value:
        return self.graph.op("Slice", self, *(size_array([n]) for n in (start, stop, axis, step)))

    def unsqueeze(self, axis: int) -> Value:
        return self.graph.op("Unsqueeze", self, np.array([axis], np.int64))

    def pad(self, before: Sequence[Size], after: Sequence[Size], fill: float = 0) -> Value:
        if not any((*before, *after)):
            return self
        return self.graph.op("Pad", self, size_array([*before, *after]), np.array(fill, self.dtype))

    def reduce(self, operator: str, axes: Sequence[int], keep: bool = False) -> Value:
        if operator == "ReduceSum" or self.graph.opset >= 18:
            return self.graph.op(operator, self, np.array(axes, np.int64), keepdims=int(keep))
        return self.apply(operator, axes=list(axes), keepdims=int(keep))

    def where(self, condition: Value | np.ndarray, otherwise: Any) -> Value:
        return self.graph.op("Where", condition, self, self._alike(otherwise))

    def __add__(self, other: Any) -> Value:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> Value:
        return self.graph.op("Sub", np.asarray(other, self.dtype), self)

    def __mul__(self, other: Any) -> Value:
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.apply("Div", other)

    def __matmul__(self, other: Any) -> Value:
        return self.apply("MatMul", other)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    # A kernel with hundreds of operands is slow to compile, so long lists are joined as a tree.
    while len(values) > 1:
        groups = [values[start : start + 16] for start in range(0, len(values), 16)]
        values = [
            group[0].apply("Concat", *group[1:], axis=axis) if group[1:] else group[0] for group in groups
        ]
    return values[0]


def stack(values: Sequence[Value], axis: int) -> Value:
    return concatenate([value.unsqueeze(axis) for value in values], axis)


def is_plain(dtype: np.dtype) -> bool:
    """Say whether a bundle can take, return and hold tensors of this type."""
    return dtype.kind in "fiub" and dtype.isbuiltin == 1
