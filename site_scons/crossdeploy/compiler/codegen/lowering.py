"""Turns the graph back into Relax: a call of one of our kernels for each group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tvm import relax

from crossdeploy.compiler.codegen.library import Library
from crossdeploy.compiler.cpu.kernels import tile
from crossdeploy.compiler.cpu.kernels.code import Parameter
from crossdeploy.compiler.cpu.kernels.formula import Access, Formula, Step
from crossdeploy.compiler.cpu.kernels.kernel import Anchor, Kernel
from crossdeploy.compiler.cpu.kernels.product import Product
from crossdeploy.compiler.cpu.kernels.window import Window
from crossdeploy.compiler.cpu.kernels.winograd import Spectrum, Winograd
from crossdeploy.compiler.ir.nodes import VIEWS, Node
from crossdeploy.compiler.ir.views import Shape, View, join, memory_order, stride_of
from crossdeploy.compiler.passes import fusion
from crossdeploy.compiler.passes.formulas import steps_of
from crossdeploy.core.sizes import Size, product

_SLACK = 4  # elements after a quantised tensor, which a dot product may read and multiply by zero


@dataclass(frozen=True)
class Tensor:
    """A view of a Relax value."""

    value: relax.Expr
    view: View

    @property
    def dtype(self) -> str:
        return str(self.value.ty.dtype)


def _parameter(value: relax.Expr) -> Parameter:
    return Parameter(tuple(int(size) for size in value.ty.shape.values), str(value.ty.dtype))


def _storage(size: Size, dtype: str) -> Parameter:
    return Parameter((size + _SLACK * ("int" in dtype),), dtype)


def weights_of(array: np.ndarray) -> relax.Expr:
    if array.dtype == "float32":
        # Pruned channels decay to subnormal weights, which add nothing and are a hundred times slower.
        array = np.where(np.abs(array) < np.finfo("float32").tiny, np.float32(0), array)
    return _constant(array)


def _constant(array: np.ndarray) -> relax.Expr:
    return relax.const(array.ravel(), str(array.dtype))


class Lowering:
    def __init__(self, nodes: list[Node], library: Library, most_loads: int = 0) -> None:
        self._library, self._machine = library, library.machine
        self._nodes = fusion.live(nodes)
        self._groups = fusion.fuse(self._nodes, most_loads)
        self._tensors: dict[Node, Tensor] = {}
        self._bindings: list[relax.Binding] = []
        self._layers: list[str] = []

    def bindings(self) -> list[relax.Binding]:
        # These are written straight into their place, by the node that they are part of.
        parts = {part for node in self._nodes if node.op in ("assemble", "export") for part in node.inputs}
        for node in self._nodes:
            self._layers = [node.layer]
            if node in self._groups:
                if node is self._groups[node].members[-1] and node not in parts:
                    view = View.dense(node.shape, node.lane)
                    self._tensors[node] = Tensor(
                        self._compute(node, view, _storage(node.size, node.dtype)), view
                    )
            elif node.op in VIEWS:
                self._tensors[node] = self._view(node)
            elif node.op == "assemble":
                self._tensors[node] = self._assemble(node)
            elif node.op == "input":
                self._tensors[node] = Tensor(node.detail, View.dense(node.shape))
            elif node.op == "export":
                value = self._compute(node.inputs[0], View.dense(node.shape), _parameter(node.detail))
                self._bindings.append(relax.VarBinding(node.detail, value))
            elif node.op == "kept":
                self._bindings.append(node.detail)
        return self._bindings

    def _tensor(self, node: Node, lane: int = -1) -> Tensor:
        """Constants are laid out when they are read, with the reader's lane axis innermost."""
        if node.op != "constant":
            return self._tensors[node]
        array = node.detail.transpose(memory_order(len(node.shape), lane))
        return Tensor(_constant(array), View.dense(node.shape, lane))

    def _view(self, node: Node) -> Tensor:
        def change(view: View) -> View | None:
            if node.op == "permute":
                return view.permute(node.detail)
            if node.op in ("slice", "patches"):
                return getattr(view, node.op)(*node.detail, node.shape)
            return getattr(view, node.op)(node.shape)

        source = self._tensor(node.inputs[0], node.inputs[0].lane)
        if change(source.view) is None:
            source = self._copy(
                source, len(source.view.axes) - 1 if node.op == "reshape" else node.inputs[0].lane
            )
        view = change(source.view)
        assert view is not None
        return Tensor(source.value, view)

    def _copy(self, source: Tensor, lane: int) -> Tensor:
        shape = source.view.shape
        view = View.dense(shape, lane)
        formula = Formula(
            (Step("load", access=Access.of(0, source.view, lane)),), Access.of(1, view, lane), shape[lane]
        )
        kernel = Kernel((_parameter(source.value), _storage(product(shape), source.dtype)), formula)
        return Tensor(self._launch(kernel, [source.value]), view)

    def _contiguous(self, tensor: Tensor, axis: int) -> Tensor:
        return tensor if stride_of(tensor.view.axes[axis]) == 1 else self._copy(tensor, axis)

    def _assemble(self, node: Node) -> Tensor:
        places, fill = node.detail
        whole, value = View.dense(node.shape, node.lane), None
        for part, (starts, steps) in zip(node.inputs, places, strict=True):
            view = whole.slice(starts, steps, part.shape)
            assert view is not None
            padding = (
                [] if fill is None else [whole] if max(steps) > 1 else _borders(whole, starts, part.shape)
            )
            value = self._compute(part, view, _storage(node.size, node.dtype), value, padding, fill or 0)
        return Tensor(value, whole)

    def _compute(
        self,
        root: Node,
        view: View,
        output: Parameter,
        into: relax.Expr | None = None,
        padding: list[View] | None = None,
        fill: float = 0,
    ) -> relax.Expr:
        """Run the group that ends in `root`, storing through `view` into a new buffer or into `into`."""
        group = self._groups[root]
        self._layers = [node.layer for node in group.members]
        anchor, tiling = None, None
        values: list[relax.Expr] = []
        if group.anchor:
            prepare: Callable[[Node], tuple[Anchor, Any, list[relax.Expr]]] = getattr(
                self, f"_{group.anchor.op}"
            )
            anchor, tiling, values = prepare(group.anchor)

        def access(node: Node, shape: Shape, lane: int) -> Access:
            if node.op == "constant" and node.size == max(node.shape):
                node = replace(node, detail=node.detail.astype("float32"))  # a bias: not worth keeping narrow
            tensor = self._tensor(node, lane)
            values.append(tensor.value)
            return Access.of(len(values) - 1, tensor.view.broadcast(shape), lane)

        steps = steps_of(group, access)
        formula = Formula(steps, Access.of(len(values), view, root.lane), group.width)
        regions = tuple(Access.of(len(values), region, root.lane) for region in padding or [])
        kernel = Kernel((*map(_parameter, values), output), formula, anchor, tiling, regions, fill)
        return self._launch(kernel, values, into)

    def _launch(self, kernel: Kernel, values: list[relax.Expr], into: relax.Expr | None = None) -> relax.Var:
        self._bindings.append(self._library.call(kernel, values, into, self._layers))
        return self._bindings[-1].var

    def _product(self, node: Node) -> tuple[Anchor, Any, list[relax.Expr]]:
        left, weights = self._tensor(node.inputs[0]), node.inputs[1]
        group = tile.group_of(self._machine, left.dtype)
        if group > 1:
            run, stride = (left.view.axes[-1] or ((1, 1),))[-1]
            if stride != 1 or (run % group and left.value not in self._library.launches):
                left = self._copy(left, len(node.shape) - 1)

        def matrices(view: View) -> View:
            batch = view.broadcast(node.shape[:-2] + view.shape[-2:]).axes[:-2]
            return View((join(batch), *(join([axis]) for axis in view.axes[-2:])), view.offset)

        if weights.op != "constant":
            right = self._contiguous(self._tensor(weights), len(node.shape) - 1)
            if stride_of(right.view.axes[-2]) is None:
                right = self._copy(right, len(node.shape) - 1)
            anchor = Product(
                matrices(left.view), matrices(right.view), node.width, left.dtype, right.dtype, False
            )
            return anchor, self._library.tiling(anchor), [left.value, right.value]
        batch = matrices(View.dense((*weights.shape[:-2], 1, 1)))
        anchor = Product(matrices(left.view), batch, node.width, left.dtype, weights.dtype, True)
        tiling = self._library.tiling(anchor)
        packed = anchor.pack(self._machine, tiling, weights.detail.reshape(-1, *weights.shape[-2:]))
        return anchor, tiling, [left.value, weights_of(packed)]

    def _window(self, node: Node) -> tuple[Anchor, Any, list[relax.Expr]]:
        kind, sliding, zero = node.detail
        image = self._contiguous(self._tensor(node.inputs[0], 1), 1)
        values, sum_type = [image.value], node.dtype
        if kind == "weigh":
            weights = self._tensor(node.inputs[1])
            if weights.view != View.dense(node.inputs[1].shape):
                weights = self._copy(weights, 1)
            values.append(weights.value)
            sum_type = "int32" if weights.dtype == "int8" else sum_type
        window = self._slide(kind, image.view, sliding, sum_type, int(zero))
        return window, self._library.tiling(window), values

    def _slide(self, kind: str, image: View, sliding: Any, sum_type: str, zero: int) -> Any:
        return Window(kind, image, sliding, sum_type, zero)

    def _spectrum(self, node: Node) -> tuple[Anchor, Any, list[relax.Expr]]:
        image = self._contiguous(self._tensor(node.inputs[0], 1), 1)
        spectrum = Spectrum(image.view, node.detail.before, node.detail.positions, node.dtype)
        return spectrum, None, [image.value]

    def _winograd(self, node: Node) -> tuple[Anchor, Any, list[relax.Expr]]:
        spectrum, weights = node.inputs
        winograd = Winograd(spectrum.shape[1], spectrum.shape[2], node.width, node.shape[2:], spectrum.dtype)
        tiling = self._library.tiling(winograd)
        packed = winograd.pack(self._machine, tiling, weights.detail)
        return winograd, tiling, [self._tensor(spectrum).value, weights_of(packed)]


def _borders(whole: View, starts: Shape, inner: Shape) -> list[View]:
    """The slabs of `whole` before and after a box, along each axis."""
    slabs = []
    for axis, size in enumerate(whole.shape):
        for first, end in ((0, starts[axis]), (starts[axis] + inner[axis], size)):
            corner = tuple(first * (other == axis) for other in range(len(inner)))
            shape = (*whole.shape[:axis], end - first, *whole.shape[axis + 1 :])
            if end != first and (slab := whole.slice(corner, (1,) * len(inner), shape)):
                slabs.append(slab)
    return slabs
