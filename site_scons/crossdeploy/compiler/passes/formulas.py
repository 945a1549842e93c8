"""Turns fused nodes into the instructions of a kernel's formula."""

import math
from collections.abc import Callable, Sequence

from crossdeploy.compiler.ir.formula import Access, Instruction
from crossdeploy.compiler.ir.nodes import (
    Anchor,
    Elementwise,
    Node,
    Normalisation,
    RowReduction,
    RowWise,
    SizeValue,
    Softmax,
)
from crossdeploy.compiler.ir.views import Shape
from crossdeploy.core.sizes import Size

# Gives the kernel a node from outside the group, broadcast to a shape, with a lane axis.
Loader = Callable[[Node, Shape, int], Access]
_BOUNDS = {"maximum": "at_least", "minimum": "at_most"}


def instructions_of(members: Sequence[Node], load: Loader) -> tuple[Instruction, ...]:
    return _Listing(members, load).instructions()


class _Listing:
    def __init__(self, members: Sequence[Node], load: Loader) -> None:
        self._members, self._load = members, load
        self._places: dict[Node, int] = {node: 0 for node in members if isinstance(node, Anchor)}
        self._steps = [Instruction("anchor")] if self._places else []
        self._reduces = any(isinstance(node, RowWise) for node in members)
        # The order of a long sum already moves the last bit, so what follows one may move it too. Elsewhere
        # results are exact, because a Floor or a comparison may come next.
        self._relaxed = bool(self._places) or self._reduces

    def instructions(self) -> tuple[Instruction, ...]:
        for node in self._members:
            if not isinstance(node, Anchor):
                self._places[node] = self._compute(node, [self._operand(x, node) for x in node.inputs])
        return (*self._steps, Instruction("copy", (self._places[self._members[-1]],)))

    def _add(self, step: Instruction) -> int:
        if step not in self._steps:
            self._steps.append(step)
        return self._steps.index(step)

    def _op(self, op: str, *args: int) -> int:
        return self._add(Instruction(op, args))

    def _scalar(self, value: float) -> int:
        return self._add(Instruction("scalar", scalar=float(value).hex()))

    def _operand(self, source: Node, reader: Node) -> int:
        if source in self._places:
            return self._places[source]
        if source.scalar is not None:
            return self._scalar(source.scalar)
        if isinstance(source, SizeValue):
            return self._add(Instruction("size", size=source.value))
        seen_as = reader if isinstance(reader, Elementwise) else source
        return self._add(Instruction("load", access=self._load(source, seen_as.shape, seen_as.lane)))

    def _compute(self, node: Node, args: list[int]) -> int:
        match node:
            case Elementwise() if node.function != "copy":
                return self._elementwise(node, args)
            case RowReduction():
                return self._op(f"row_{node.kind}", *args)
            case Softmax():
                powers = self._op("exp", self._op("subtract", args[0], self._op("row_max", *args)))
                return self._over_uniform(powers, self._op("row_sum", powers))
            case Normalisation():
                centred = self._op("subtract", args[0], self._mean(args[0], node.width))
                variance = self._mean(self._op("multiply", centred, centred), node.width)
                return self._over_uniform(
                    centred, self._op("sqrt", self._op("add", variance, self._scalar(node.epsilon)))
                )
        return args[0]

    def _mean(self, x: int, count: Size) -> int:
        total = self._op("row_sum", x)
        if isinstance(count, int):
            return self._op("multiply", total, self._scalar(1 / count))
        return self._op("divide", total, self._add(Instruction("size", size=count)))

    def _over_uniform(self, x: int, divisor: int) -> int:
        """Divide by what is the same all along the row, with one division for the row."""
        return self._op("multiply", x, self._op("divide", self._scalar(1), divisor))

    def _elementwise(self, node: Elementwise, args: list[int]) -> int:
        function, last = node.function, node.inputs[-1]
        if function in _BOUNDS and last.scalar is not None and not math.isnan(last.scalar):
            return self._op(_BOUNDS[function], *args)
        if self._relaxed and function == "divide" and last.scalar and 1e-30 < abs(last.scalar) < 1e30:
            return self._op("multiply", args[0], self._scalar(1 / last.scalar))
        if self._reduces and function == "divide" and last.width == 1 and node.width != 1:
            return self._over_uniform(*args)
        if self._relaxed and function == "add" and self._steps[args[0]].op == "multiply":
            return self._op("multiply_add", *self._steps[args[0]].args, args[1])
        return self._op(function, *args)
