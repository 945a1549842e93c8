"""Turns the graph back into Relax: a call of one of our kernels for each group."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from crossdeploy.compiler.codegen.kernel import KernelSpec, KernelWork, Parameter
from crossdeploy.compiler.codegen.library import KernelCall, KernelLibrary
from crossdeploy.compiler.ir.formula import Access, Formula, Instruction
from crossdeploy.compiler.ir.nodes import (
    Anchor,
    Argument,
    Concat,
    Export,
    Generic,
    Node,
    Pad,
    Rearrangement,
    Reshape,
    SizeValue,
    Weight,
    Window,
)
from crossdeploy.compiler.ir.views import Shape, View, join, memory_order, stride_of
from crossdeploy.compiler.passes import fusion
from crossdeploy.compiler.passes.formulas import instructions_of
from crossdeploy.core.sizes import Size, product

_SLACK = 4  # elements after a quantised tensor, which a dot product may read and multiply by zero
_AT_ONCE = 1 << 18  # elements, so that temporaries stay small


@dataclass(frozen=True)
class Stored:
    """A view of a Relax value."""

    value: relax.Expr
    view: View

    @property
    def dtype(self) -> str:
        return str(self.value.ty.dtype).replace("bool", "uint8")


@dataclass(frozen=True)
class PlannedCall:
    """A call of a kernel whose code is not written yet, so that a target may still join it with others."""

    kernel: KernelSpec
    values: list[relax.Expr]
    into: relax.Expr | None
    layers: list[str]
    weights: list[str]
    result: relax.Var


def _storage(size: Size, dtype: str) -> Parameter:
    return Parameter((size + _SLACK * ("int" in dtype),), dtype)


def weights_of(array: np.ndarray) -> relax.Expr:
    constant = _constant(array)
    if array.dtype == "float32":
        # Pruned channels decay to subnormal weights, which add nothing and are a hundred times slower.
        values = np.from_dlpack(constant.value)
        for part in (values[start : start + _AT_ONCE] for start in range(0, array.size, _AT_ONCE)):
            part[np.abs(part) < np.finfo("float32").tiny] = 0
    return constant


def _constant(array: np.ndarray) -> relax.Expr:
    """Return the elements in order, with no copy on the way. The runtime pages flat weights in early."""
    tensor = tvm.runtime.empty([array.size], str(array.dtype))
    np.from_dlpack(tensor).reshape(array.shape)[...] = array
    return relax.const(tensor)


def matrices(view: View, batch: Shape) -> View:
    """See a tensor as [matrix, row, column], with a matrix for each place in `batch`."""
    axes = view.broadcast(batch + view.shape[-2:]).axes[:-2]
    return View((join(axes), *(join([axis]) for axis in view.axes[-2:])), view.offset)


class Lowering(ABC):
    """A target says how each kind of anchor is computed. Everything else is the same for all."""

    def __init__(self, nodes: list[Node], library: KernelLibrary) -> None:
        self._library, self._nodes = library, nodes
        self._groups = fusion.fuse(nodes, library.traits.most_loads)
        self._tensors: dict[Node, Stored] = {}
        self._bindings: list[PlannedCall | relax.Binding] = []
        self._launched: set[relax.Expr] = set()  # the results of our own kernels
        self._members: Sequence[Node] = ()  # of what is being lowered

    @abstractmethod
    def work(self, anchor: Anchor, values: list[relax.Expr]) -> tuple[KernelWork, Any]:
        """Return how to compute an anchor, with its tiling, and add its operands to `values`."""

    def bindings(self) -> list[relax.Binding]:
        # These are written straight into their place, by the node that they are part of.
        parts = {x for node in self._nodes if isinstance(node, Pad | Concat | Export) for x in node.inputs}
        for node in self._nodes:
            self._members = [node]
            if node not in self._groups:
                self._lower(node)
            elif node is self._groups[node].members[-1] and node not in parts:
                view = View.dense(node.shape, node.lane)
                self._tensors[node] = Stored(self._compute(node, view, _storage(node.size, node.dtype)), view)
        return [
            self._library.call(x.kernel, x.values, x.into, x.layers, x.weights, x.result)
            if isinstance(x, PlannedCall)
            else x
            for x in self._joined(self._bindings)
        ]

    def _joined(self, steps: list[PlannedCall | relax.Binding]) -> list[PlannedCall | relax.Binding]:
        return steps

    def _lower(self, node: Node) -> None:
        match node:
            case Rearrangement():
                self._tensors[node] = self._rearranged(node)
            case Pad():
                self._tensors[node] = self._padded(node)
            case Concat():
                self._tensors[node] = self._concatenated(node)
            case Argument():
                self._tensors[node] = Stored(node.variable, View.dense(node.shape))
            case Export():
                value = self._compute(
                    node.inputs[0], View.dense(node.shape), Parameter(node.declared, node.dtype)
                )
                self._bindings.append(relax.VarBinding(node.variable, value))
            case Generic():
                self._bindings.append(node.binding)
                if node.reason:
                    self._library.calls[node.binding.var] = KernelCall(
                        "tvm", (node.layer,), reason=node.reason
                    )

    def stored(self, node: Node, lane: int = -1) -> Stored:
        """Weights are laid out when they are read, with the reader's lane axis innermost."""
        if isinstance(node, Weight):
            array = node.array.transpose(memory_order(len(node.shape), lane))
            return Stored(_constant(array), View.dense(node.shape, lane))
        if isinstance(node, SizeValue) and node not in self._tensors:
            formula = Formula((Instruction("size", size=node.value),), Access(0, (), ()), 1)
            value = self._launch(KernelSpec((_storage(1, node.dtype),), formula), [])
            self._tensors[node] = Stored(value, View.dense(node.shape))
        return self._tensors[node]

    def copied(self, source: Stored, lane: int) -> Stored:
        shape = source.view.shape
        view = View.dense(shape, lane)
        load = Instruction("load", access=Access.of(0, source.view, lane))
        formula = Formula((load,), Access.of(1, view, lane), shape[lane])
        kernel = KernelSpec((self._parameter(source.value), _storage(product(shape), source.dtype)), formula)
        return Stored(self._launch(kernel, [source.value]), view)

    def contiguous(self, tensor: Stored, axis: int) -> Stored:
        return tensor if stride_of(tensor.view.axes[axis]) == 1 else self.copied(tensor, axis)

    def window_operands(self, node: Window) -> list[Stored]:
        operands = [self.contiguous(self.stored(node.inputs[0], 1), 1)]
        if node.kind == "weigh":
            weights = self.stored(node.inputs[1])
            plain = weights.view == View.dense(node.inputs[1].shape)
            operands.append(weights if plain else self.copied(weights, 1))
        return operands

    def operand(self, values: list[relax.Expr], node: Node, shape: Shape, lane: int) -> Access:
        """Add what a formula loads to a kernel's operands."""
        if isinstance(node, Weight) and node.size in node.shape:
            node = replace(node, array=node.array.astype("float32"))  # a bias: not worth keeping narrow
        tensor = self.stored(node, lane)
        values.append(tensor.value)
        return Access.of(len(values) - 1, tensor.view.broadcast(shape), lane)

    def _parameter(self, value: relax.Expr) -> Parameter:
        sizes = map(self._library.sizes.size, value.ty.shape.values)
        return Parameter(tuple(size for size in sizes if size is not None), str(value.ty.dtype))

    def _rearranged(self, node: Rearrangement) -> Stored:
        (inner,) = node.inputs
        source = self.stored(inner, inner.lane)
        if node.view(source.view) is None:
            source = self.copied(source, len(inner.shape) - 1 if isinstance(node, Reshape) else inner.lane)
        view = node.view(source.view)
        assert view is not None
        return Stored(source.value, view)

    def _padded(self, node: Pad) -> Stored:
        (part,), whole = node.inputs, View.dense(node.shape, node.lane)
        padding = [whole] if max(node.steps) > 1 else _borders(whole, node.before, part.shape)
        place, output = _part(whole, node.before, part.shape, node.steps), _storage(node.size, node.dtype)
        return Stored(self._compute(part, place, output, None, padding, node.fill), whole)

    def _concatenated(self, node: Concat) -> Stored:
        whole, value = View.dense(node.shape, node.lane), None
        corner: list[Size] = [0] * len(node.shape)
        for part in node.inputs:
            place = _part(whole, tuple(corner), part.shape)
            value = self._compute(part, place, _storage(node.size, node.dtype), value)
            corner[node.axis] += part.shape[node.axis]
        return Stored(value, whole)

    def _compute(
        self,
        root: Node,
        view: View,
        output: Parameter,
        into: relax.Expr | None = None,
        padding: Sequence[View] = (),
        fill: float = 0,
    ) -> relax.Expr:
        """Run the group that ends in `root`, storing through `view` into a new buffer or into `into`."""
        group = self._groups[root]
        self._members = group.members
        values: list[relax.Expr] = []
        work, tiling = self.work(group.anchor, values) if group.anchor else (None, None)
        steps = instructions_of(group.members, lambda *wanted: self.operand(values, *wanted))
        formula = Formula(steps, Access.of(len(values), view, root.lane), group.width)
        regions = tuple(Access.of(len(values), region, root.lane) for region in padding)
        kernel = KernelSpec((*map(self._parameter, values), output), formula, work, tiling, regions, fill)
        return self._launch(kernel, values, into)

    def _launch(
        self, kernel: KernelSpec, values: list[relax.Expr], into: relax.Expr | None = None
    ) -> relax.Var:
        layers = [layer for node in self._members for layer in node.layers]
        read = (x for node in self._members for x in node.inputs if isinstance(x, Weight) and x.name)
        weights = [f"{weight.name} ({weight.format})" for weight in read]
        result = self._library.result_of(kernel)
        values = self._library.write_weights(values)
        self._bindings.append(PlannedCall(kernel, values, into, layers, weights, result))
        self._launched.add(result)
        return result


def _part(whole: View, corner: Shape, shape: Shape, steps: Sequence[int] = ()) -> View:
    view = whole.slice(corner, steps or (1,) * len(shape), shape)
    assert view is not None  # each axis of a dense view has one stride
    return view


def _borders(whole: View, starts: Shape, inner: Shape) -> list[View]:
    """The slabs of `whole` before and after a box, along each axis."""
    slabs = []
    for axis, size in enumerate(whole.shape):
        for first, end in ((0, starts[axis]), (starts[axis] + inner[axis], size)):
            corner = tuple(first if other == axis else 0 for other in range(len(inner)))
            if end != first:
                slabs.append(
                    _part(whole, corner, (*whole.shape[:axis], end - first, *whole.shape[axis + 1 :]))
                )
    return slabs
