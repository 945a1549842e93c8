"""Turns a fused group of nodes into the steps of a kernel's formula."""

import math
from collections.abc import Callable

from crossdeploy.compiler.cpu.kernels.formula import Access, Step
from crossdeploy.compiler.ir.nodes import ELEMENTWISE, VIEWS, Node
from crossdeploy.compiler.ir.views import Shape
from crossdeploy.compiler.passes.fusion import Group

_BOUNDS = {"maximum": "at_least", "minimum": "at_most"}


def steps_of(group: Group, access: Callable[[Node, Shape, int], Access]) -> tuple[Step, ...]:
    """`access` gives the kernel a node from outside the group, broadcast to a shape, with a lane axis."""
    steps: list[Step] = [Step("anchor")] if group.anchor else []
    places: dict[Node, int] = {group.anchor: 0} if group.anchor else {}
    # The order of a long sum already moves the last bit, so what follows one may move it too. Elsewhere
    # results are exact, because a Floor or a comparison may come next.
    relaxed = bool(group.anchor or group.reduces)

    def add(step: Step) -> int:
        if step not in steps:
            steps.append(step)
        return steps.index(step)

    def scalar(value: float) -> int:
        return add(Step("scalar", scalar=float(value).hex()))

    def operand(source: Node, reader: Node) -> int:
        if source in places:
            return places[source]
        if source.scalar is not None:
            return scalar(source.scalar)
        seen_as = reader if reader.op in ELEMENTWISE else source
        return add(Step("load", access=access(source, seen_as.shape, seen_as.lane)))

    for node in group.members:
        if node is group.anchor:
            continue
        op, args = node.op, tuple(operand(source, node) for source in node.inputs)
        last = node.inputs[-1]
        if op in VIEWS or op == "copy":
            places[node] = args[0]
            continue
        if op in _BOUNDS and last.scalar is not None and not math.isnan(last.scalar):
            op = _BOUNDS[op]
        elif relaxed and op == "divide" and last.scalar and 1e-30 < abs(last.scalar) < 1e30:
            op, args = "multiply", (args[0], scalar(1 / last.scalar))
        elif group.reduces and op == "divide" and last.width < node.width:
            op, args = "multiply", (args[0], add(Step("divide", (scalar(1), args[1]))))
        elif relaxed and op == "add" and steps[args[0]].op == "multiply":
            op, args = "multiply_add", (*steps[args[0]].args, args[1])
        places[node] = add(Step(op, args))
    return (*steps, Step("copy", (places[group.members[-1]],)))
