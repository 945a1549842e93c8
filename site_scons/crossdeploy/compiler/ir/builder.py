"""Makes nodes, and simplifies them as it goes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np

from crossdeploy.compiler.ir.nodes import (
    Broadcast,
    Concat,
    Dequantize,
    Elementwise,
    Node,
    NoKernel,
    Pad,
    Permute,
    Rearrangement,
    Reshape,
    RowReduction,
    SizeValue,
    Slice,
    Weight,
    kept_lane,
    natural_lane,
)
from crossdeploy.compiler.ir.traits import Traits
from crossdeploy.compiler.ir.views import Shape
from crossdeploy.core import sizes
from crossdeploy.core.sizes import Expression, Size, fixed, typical

Kind = TypeVar("Kind", bound=Node)
# Only what IEEE 754 defines to the last bit is folded: the rest differs between build machines.
_EXACT: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "sqrt": np.sqrt,
    "dequantize": lambda codes, zero, scale: (codes - zero) * scale,
    "not_equal": lambda a, b: np.not_equal(a, b).astype("float32"),
    "where": np.where,
}


def _shrink(array: np.ndarray) -> np.ndarray:
    """Undo a broadcast: keep one element of each axis along which nothing changes."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if array.strides[axis] == 0 or (array == first).all():
            array = first
    return array


def _inner_part(source: Node, shape: Shape) -> int:
    """The lane axis after a reshape that splits the source's: the part that is still innermost in memory."""
    through = sizes.product(source.shape[: source.lane + 1])
    for axis, size in enumerate(shape):
        if size != 1 and sizes.product(shape[: axis + 1]) == through and sizes.divides(size, source.width):
            return axis
    return natural_lane(shape)


@dataclass(frozen=True)
class NodeBuilder:
    """Appends to `nodes` what one operator of the model turns into."""

    traits: Traits
    dtype: str = "float32"  # of the float tensors that it makes
    layer: str = ""
    nodes: list[Node] = field(default_factory=list)

    @property
    def wide(self) -> "NodeBuilder":
        """The same, for results that must not be rounded to halves."""
        return replace(self, dtype="float32")

    def add(
        self,
        kind: type[Kind],
        /,
        inputs: Sequence[Node],
        shape: Shape,
        lane: int,
        dtype: str = "",
        **fields: Any,
    ) -> Kind:
        node = kind(tuple(inputs), shape, lane, dtype or self.dtype, self.layer, **fields)
        self.nodes.append(node)
        return node

    def weight(self, array: np.ndarray, name: str = "") -> Weight:
        array = np.atleast_1d(array)
        return self.add(
            Weight, [], array.shape, natural_lane(array.shape), str(array.dtype), array=array, name=name
        )

    def number(self, value: float | Expression) -> Node:
        if isinstance(value, Expression):
            return self.add(SizeValue, [], (1,), 0, "float32", value=value)
        return self.weight(np.array(value, "float32"))

    def apply(self, function: str, *operands: Node | float | Expression, dtype: str = "") -> Node:
        """An elementwise function, with NumPy's broadcasting."""
        given = [x if isinstance(x, Node) else self.number(x) for x in operands]
        if (shape := sizes.broadcast(*(x.shape for x in given))) is None:
            raise NoKernel("the sizes of its operands may differ")
        inputs = [self.reshape(self.private(x), (1,) * (len(shape) - len(x.shape)) + x.shape) for x in given]
        weights = [x for x in inputs if isinstance(x, Weight)]
        # Folding must not widen or multiply the weights in the file. Biases are too small to matter.
        small = sizes.product(shape) in shape or any(
            x.shape == shape and x.dtype == "float32" for x in inputs
        )
        if function in _EXACT and small and len(weights) == len(inputs):
            with np.errstate(all="ignore"):
                return self.weight(
                    _EXACT[function](*(x.array.astype("float32") for x in weights)), weights[0].name
                )
        # A layout other than the natural one was chosen by a kernel, and is worth keeping.
        lanes = [x.lane for x in inputs if x.shape == shape and x not in weights]
        lane = min(lanes, key=lambda axis: axis == natural_lane(shape), default=natural_lane(shape))
        kind = Dequantize if function == "dequantize" else Elementwise
        return self.add(kind, inputs, shape, lane, dtype, function=function)

    def copy(self, x: Node, lane: int | None = None, dtype: str = "") -> Node:
        lane = x.lane if lane is None else lane
        return self.add(Elementwise, [self.private(x)], x.shape, lane, dtype or x.dtype, function="copy")

    def along(self, x: Node, lane: int) -> Node:
        return x if x.lane == lane else self.copy(x, lane)

    def reduce(self, kind: Literal["sum", "max"], x: Node) -> Node:
        """Reduce the lane axis to one element."""
        shape = (*x.shape[: x.lane], 1, *x.shape[x.lane + 1 :])
        return self.add(RowReduction, [self.private(x)], shape, x.lane, "float32", kind=kind)

    def reshape(self, x: Node, shape: Sequence[Size]) -> Node:
        new = tuple(shape) or (1,)
        if new == x.shape:
            return x
        if sizes.product(new) != x.size:
            raise NoKernel("the number of its elements may change")
        if isinstance(x, SizeValue):
            return self.add(SizeValue, [], new, len(new) - 1, x.dtype, value=x.value)
        lane = kept_lane(x, new)
        lane = _inner_part(x, new) if lane is None else lane
        return self._rearrange(Reshape, x, new, lane, lambda array: array.reshape(tuple(map(fixed, new))))

    def permute(self, x: Node, order: Sequence[int]) -> Node:
        if list(order) == sorted(order):
            return x
        shape = tuple(x.shape[axis] for axis in order)
        return self._rearrange(
            Permute, x, shape, order.index(x.lane), lambda array: array.transpose(order), order=tuple(order)
        )

    def slice(self, x: Node, axis: int, start: Size, count: Size, step: int = 1) -> Node:
        if count == 0:
            raise NoKernel("a part of its result is empty")
        if (start, count, step) == (0, x.shape[axis], 1):
            return x

        def only_along(value: Any, others: Sequence[Any]) -> tuple[Any, ...]:
            return (*others[:axis], value, *others[axis + 1 :])

        def fold(array: np.ndarray) -> np.ndarray:
            end = fixed(start + count * step)
            return array[(slice(None),) * axis + (slice(fixed(start), end if end >= 0 else None, step),)]

        shape, rank = only_along(count, x.shape), len(x.shape)
        lane = x.lane if shape[x.lane] != 1 else natural_lane(shape)
        known = isinstance(start, int) and isinstance(count, int)
        places = {"starts": only_along(start, (0,) * rank), "steps": only_along(step, (1,) * rank)}
        return self._rearrange(Slice, x, shape, lane, fold if known else None, **places)

    def broadcast(self, x: Node, shape: Shape) -> Node:
        if sizes.broadcast(x.shape, shape) != shape:
            raise NoKernel("the sizes of its operand and its result may differ")
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        if x.shape == shape:
            return x
        return self.add(Broadcast, [x], shape, x.lane if x.width != 1 else natural_lane(shape), x.dtype)

    def pad(self, x: Node, before: Shape, shape: Shape, fill: float, steps: Sequence[int] = ()) -> Node:
        """Place `x` at `before` in a tensor of `shape`, its elements `steps` apart."""
        steps = tuple(steps) or (1,) * len(shape)
        return self.add(Pad, [self.copy(x)], shape, x.lane, x.dtype, before=before, steps=steps, fill=fill)

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        if len({(*x.shape[:axis], *x.shape[axis + 1 :]) for x in parts}) > 1:
            raise NoKernel("the sizes of its operands may differ")
        shape = (*parts[0].shape[:axis], sum(x.shape[axis] for x in parts), *parts[0].shape[axis + 1 :])
        lane = max(parts, key=lambda x: (not isinstance(x, Weight), typical(x.size))).lane
        return self.add(Concat, [self.copy(x, lane, self.dtype) for x in parts], shape, lane, axis=axis)

    def private(self, x: Node) -> Node:
        """Give each reader its own dequantisation, so that only the integers are ever stored."""
        if isinstance(x, Dequantize):
            return self.add(Dequantize, x.inputs, x.shape, x.lane, x.dtype, function=x.function)
        return x

    def _rearrange(
        self,
        kind: type[Rearrangement],
        x: Node,
        shape: Shape,
        lane: int,
        fold: Callable[[np.ndarray], np.ndarray] | None,
        **fields: Any,
    ) -> Node:
        if fold and isinstance(x, Weight):
            return self.weight(fold(x.array), x.name)
        settings = [part for part in x.inputs[1:] if isinstance(part, Weight)]
        if isinstance(x, Dequantize) and len(settings) == 2:
            # Move the integers instead, so that a product still finds the dequantisation next to it.
            if all(part.size == 1 for part in settings):
                moved = [self.reshape(part, (1,) * len(shape)) for part in settings]
            elif fold and isinstance(x.size, int):
                whole = tuple(map(fixed, x.shape))
                moved = [self.weight(_shrink(fold(np.broadcast_to(part.array, whole)))) for part in settings]
            else:
                return self.add(kind, [x], shape, lane, x.dtype, **fields)
            codes = self._rearrange(kind, x.inputs[0], shape, lane, fold, **fields)
            return self.add(Dequantize, [codes, *moved], shape, codes.lane, x.dtype, function=x.function)
        return self.add(kind, [x], shape, lane, x.dtype, **fields)
