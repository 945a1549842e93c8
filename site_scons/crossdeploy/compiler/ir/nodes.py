"""The primitive operations, and a builder that simplifies them as it makes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.sliding import Shape

VIEWS = frozenset({"reshape", "permute", "slice", "broadcast", "patches"})
REDUCTIONS = frozenset({"row_sum", "row_max"})
# The operations that a kernel is built around, with elementwise ones applied to their results.
ANCHORS = frozenset({"product", "window", "spectrum", "winograd"})
# Only what IEEE 754 defines to the last bit is folded: the rest differs between build machines.
_EXACT: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "sqrt": np.sqrt,
    "dequantize": lambda codes, zero, scale: (codes - zero) * scale,
}
ELEMENTWISE = frozenset(
    {*_EXACT, "copy", "maximum", "minimum", "abs", "exp", "erf", "tanh", "leaky", "round", "to_half"}
)


class Unsupported(Exception):
    """Our kernels do not cover this use of an operator, so TVM's own code for it is used."""


@dataclass(eq=False, repr=False)
class Node:
    op: str
    inputs: tuple["Node", ...]
    shape: Shape  # never empty: a scalar has the shape (1,)
    dtype: str  # how it is stored, if it is; elementwise arithmetic is always float32
    lane: int  # the axis that is innermost in memory, and that vectors run along
    detail: Any = None
    layer: str = ""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def width(self) -> int:
        return self.shape[self.lane]

    @property
    def scalar(self) -> float | None:
        return float(self.detail.item()) if self.op == "constant" and self.size == 1 else None


def natural_lane(shape: Shape) -> int:
    return max((axis for axis, size in enumerate(shape) if size > 1), default=len(shape) - 1)


def kept_lane(source: Node, shape: Shape) -> int | None:
    """The axis of `shape` that the source's lane axis becomes in a reshape, if it survives whole."""
    before = prod(source.shape[: source.lane])
    kept = (axis for axis, size in enumerate(shape) if size == source.width and prod(shape[:axis]) == before)
    return next(kept, None) if source.width > 1 else None


def _shrink(array: np.ndarray) -> np.ndarray:
    """Undo a broadcast: keep one element of each axis along which nothing changes."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if array.strides[axis] == 0 or (array == first).all():
            array = first
    return array


@dataclass(frozen=True)
class Builder:
    """Appends to `nodes` what one operator of the model turns into."""

    machine: Machine
    dtype: str = "float32"  # of the float tensors that it makes
    layer: str = ""
    nodes: list[Node] = field(default_factory=list)

    def node(
        self, op: str, inputs: Sequence[Node], shape: Shape, lane: int, detail: Any = None, dtype: str = ""
    ) -> Node:
        self.nodes.append(Node(op, tuple(inputs), shape, dtype or self.dtype, lane, detail, self.layer))
        return self.nodes[-1]

    def constant(self, value: np.ndarray | float) -> Node:
        array = np.atleast_1d(value if isinstance(value, np.ndarray) else np.float32(value))
        return self.node("constant", [], array.shape, natural_lane(array.shape), array, str(array.dtype))

    def apply(self, op: str, *operands: Node | float, dtype: str = "") -> Node:
        """An elementwise operation, with NumPy's broadcasting."""
        given = [x if isinstance(x, Node) else self.constant(x) for x in operands]
        shape = tuple(np.broadcast_shapes(*(x.shape for x in given)))
        inputs = [self.reshape(self._private(x), (1,) * (len(shape) - len(x.shape)) + x.shape) for x in given]
        # Folding must not widen or multiply the weights in the file. Biases are too small to matter.
        small = prod(shape) == max(shape) or any(x.shape == shape and x.dtype == "float32" for x in inputs)
        if op in _EXACT and small and all(x.op == "constant" for x in inputs):
            with np.errstate(all="ignore"):
                return self.constant(_EXACT[op](*(x.detail.astype("float32") for x in inputs)))
        # A layout other than the natural one was chosen by a kernel, and is worth keeping.
        lanes = [x.lane for x in inputs if x.shape == shape and x.op != "constant"]
        lane = min(lanes, key=lambda axis: axis == natural_lane(shape), default=natural_lane(shape))
        return self.node(op, inputs, shape, lane, dtype=dtype)

    def copy(self, x: Node, lane: int | None = None, dtype: str = "") -> Node:
        lane = x.lane if lane is None else lane
        return self.node("copy", [self._private(x)], x.shape, lane, dtype=dtype or x.dtype)

    def along(self, x: Node, lane: int) -> Node:
        return x if x.lane == lane else self.copy(x, lane)

    def reduce(self, op: str, x: Node) -> Node:
        """Reduce the lane axis to one element."""
        shape = (*x.shape[: x.lane], 1, *x.shape[x.lane + 1 :])
        return self.node(op, [self._private(x)], shape, x.lane, dtype="float32")

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        new = tuple(shape) or (1,)
        if new == x.shape:
            return x
        lane = kept_lane(x, new)
        lane = natural_lane(new) if lane is None else lane
        return self._view("reshape", x, new, lane, None, lambda array: array.reshape(new))

    def permute(self, x: Node, order: Sequence[int]) -> Node:
        if list(order) == sorted(order):
            return x
        shape = tuple(x.shape[axis] for axis in order)
        return self._view(
            "permute", x, shape, order.index(x.lane), order, lambda array: array.transpose(order)
        )

    def slice(self, x: Node, cuts: Sequence[slice]) -> Node:
        spans = [range(size)[cut] for size, cut in zip(x.shape, cuts, strict=True)]
        shape = tuple(len(span) for span in spans)
        detail = tuple(span.start for span in spans), tuple(span.step for span in spans)
        lane = x.lane if shape[x.lane] > 1 else natural_lane(shape)
        return self._view("slice", x, shape, lane, detail, lambda array: array[tuple(cuts)])

    def broadcast(self, x: Node, shape: Shape) -> Node:
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        if x.shape == shape:
            return x
        return self.node(
            "broadcast", [x], shape, x.lane if x.width > 1 else natural_lane(shape), dtype=x.dtype
        )

    def pad(self, x: Node, before: Shape, shape: Shape, fill: float, steps: Shape | None = None) -> Node:
        """Place `x` at `before` in a tensor of `shape`, its elements `steps` apart."""
        place = before, steps or (1,) * len(shape)
        return self.node("assemble", [self.copy(x)], shape, x.lane, ([place], fill), x.dtype)

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        rank = len(parts[0].shape)
        shape = (*parts[0].shape[:axis], sum(x.shape[axis] for x in parts), *parts[0].shape[axis + 1 :])
        lane = max(parts, key=lambda x: (x.op != "constant", x.size)).lane
        places, start = [], 0
        for part in parts:
            places.append((tuple(start * (other == axis) for other in range(rank)), (1,) * rank))
            start += part.shape[axis]
        return self.node(
            "assemble", [self.copy(x, lane, self.dtype) for x in parts], shape, lane, (places, None)
        )

    def _private(self, x: Node) -> Node:
        """Give each reader its own dequantisation, so that only the integers are ever stored."""
        return self.node(x.op, x.inputs, x.shape, x.lane, dtype=x.dtype) if x.op == "dequantize" else x

    def _view(
        self, op: str, x: Node, shape: Shape, lane: int, detail: Any, fold: Callable[[np.ndarray], np.ndarray]
    ) -> Node:
        if x.op == "constant":
            return self.constant(fold(x.detail))
        if x.op == "dequantize" and all(part.op == "constant" for part in x.inputs[1:]):
            # Move the integers instead, so that a product still finds the dequantisation next to it.
            codes = self._view(op, x.inputs[0], shape, lane, detail, fold)
            rest = [_shrink(fold(np.broadcast_to(part.detail, x.shape))) for part in x.inputs[1:]]
            return self.node(x.op, [codes, *map(self.constant, rest)], shape, codes.lane, dtype=x.dtype)
        return self.node(op, [x], shape, lane, detail, x.dtype)
