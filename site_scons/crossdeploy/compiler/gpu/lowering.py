"""The CPU's graph reading and fusion, with a GPU's kernels at the end."""

from math import prod
from typing import Any

import numpy as np
from tvm import relax, tirx

from crossdeploy.compiler.codegen import library, lowering
from crossdeploy.compiler.cpu.kernels.code import declare
from crossdeploy.compiler.cpu.kernels.formula import Access, Formula, Step
from crossdeploy.compiler.cpu.kernels.kernel import Kernel
from crossdeploy.compiler.cpu.machine import IntegerDot, Machine
from crossdeploy.compiler.frontend import rules as operators
from crossdeploy.compiler.gpu.kernels import rows
from crossdeploy.compiler.gpu.kernels.product import NO_WINDOW, Product
from crossdeploy.compiler.gpu.kernels.window import Window
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.compiler.gpu.program import Program
from crossdeploy.compiler.ir.nodes import Builder, Node
from crossdeploy.compiler.ir.views import View, extent, join
from crossdeploy.compiler.passes import quantisation, windows
from crossdeploy.compiler.passes.products import FEW_CHANNELS, float_input, float_weights

# How the graph is to be read: tensors stay as narrow as the model has them, and kernels widen them.
_STORAGE = Machine(
    vector_bytes=16,
    registers=0,
    pointers=0,
    dot=IntegerDot("int8", 1),
    half_arithmetic=True,
    half_conversion=True,
    winograd=False,
)


def _convolution(b: Builder, use: operators.Use) -> Node | list[Node]:
    """A product that reads the image in place. A CPU would first copy it, to pad it."""
    (x, weights), groups = use.args, int(use.attrs.groups)
    sliding = operators.convolution_window(use)
    depthwise = 1 < groups == x.shape[1] == weights.shape[0] and windows.fits(sliding)
    if depthwise or quantisation.per_tensor(x):
        return operators.RULES[use.name](b, use)
    batch, filters, space = x.shape[0], weights.shape[0], len(sliding.taps)
    x = float_input(b, x)
    x = x if x.shape[1] < FEW_CHANNELS else b.along(x, 1)
    weights = b.reshape(weights, (groups, filters // groups, *weights.shape[1:]))
    weights = b.permute(weights, [0, *range(3, 3 + space), 2, 1])
    weights = b.reshape(weights, (groups, weights.size // filters, filters // groups))
    shape = (groups, batch * prod(sliding.positions), filters // groups)
    result = b.node("product", [x, float_weights(b, weights)], shape, 2, sliding)
    result = b.reshape(b.permute(result, [1, 0, 2]), (batch, *sliding.positions, filters))
    return b.permute(result, [0, space + 1, *range(1, space + 1)])


RULES = operators.RULES | dict.fromkeys(("nn.conv1d", "nn.conv2d", "nn.conv3d"), _convolution)


class Library(library.Library):
    """Each kernel's source goes into `program`, and the CPU gets a function that launches it."""

    reports_errors = False

    def __init__(self, gpu: Gpu, choose: library.Chooser | None) -> None:
        super().__init__(_STORAGE, choose)
        self.gpu, self.program = gpu, Program(gpu)

    def _tilings(self, anchor: Any) -> Any:
        return anchor.tilings(self.gpu)

    def _function(self, name: str, kernel: Kernel) -> tirx.PrimFunc:
        buffers = [declare(parameter.shape, parameter.dtype) for parameter in kernel.parameters]
        launches = []
        for number, region in enumerate(kernel.padding):
            steps = (Step("scalar", scalar=float(kernel.fill).hex()),)
            formula = Formula(
                steps, Access(0, region.rows, region.columns, region.start), extent(region.columns)
            )
            launches.append(
                self._launch(f"{name}_fill{number}", Kernel(kernel.parameters[-1:], formula), buffers)
            )
        launches.append(self._launch(f"{name}_kernel", kernel, buffers))
        body = tirx.SeqStmt(launches) if len(launches) > 1 else launches[0]
        return tirx.PrimFunc(buffers, body).with_attr("tirx.is_host_func", True)

    def _launch(self, name: str, kernel: Kernel, buffers: list[Any]) -> tirx.Stmt:
        code = self.program.add(name, ["blockIdx.x", "blockIdx.y", "threadIdx.x"])
        code.parameters += [(parameter.dtype, True) for parameter in kernel.parameters]
        anchor: Any = kernel.anchor
        if anchor:
            anchor.emit(code, kernel.tiling, kernel.formula)
        else:
            rows.emit(code, kernel.formula)
        handles = [buffer.data for buffer in buffers[-len(kernel.parameters) :]]
        return tirx.Evaluate(tirx.call_packed(name, *handles, *code.groups, code.threads[0]))


class Lowering(lowering.Lowering):
    def __init__(self, nodes: list[Node], kernels: Library) -> None:
        super().__init__(nodes, kernels, most_loads=kernels.gpu.buffers - 1)

    def _product(self, node: Node) -> tuple[Any, Any, list[relax.Expr]]:
        def matrices(view: View) -> View:
            batch = view.broadcast(node.shape[:-2] + view.shape[-2:]).axes[:-2]
            return View((join(batch), *(join([axis]) for axis in view.axes[-2:])), view.offset)

        source, weights = node.inputs
        left = self._tensor(source, source.lane)
        if node.detail:
            batch, channels, *space = source.shape
            grouped = (batch, node.shape[0], channels // node.shape[0], *space)
            if left.view.reshape(grouped) is None:
                left = self._copy(left, 1)
            image = left.view.reshape(grouped)
            assert image is not None
            rows_of = image.permute([1, 0, *range(3, len(grouped)), 2])
        else:
            rows_of = matrices(left.view)
        if weights.op == "constant":
            padded = np.pad(weights.detail, [(0, 0)] * (len(weights.shape) - 1) + [(0, -node.width % 4)])
            right = lowering.Tensor(lowering.weights_of(padded), View.dense(padded.shape))
        else:
            right = self._tensor(weights)
        halves = left.dtype == right.dtype == "float16"
        product = Product(rows_of, node.detail or NO_WINDOW, matrices(right.view), node.width, halves)
        return product, self._library.tiling(product), [left.value, right.value]

    def _slide(self, kind: str, image: View, sliding: Any, sum_type: str, zero: int) -> Any:
        return Window(kind, image, sliding, zero)
