"""How a GPU computes each kind of anchor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tvm import relax, tirx

from crossdeploy.compiler.codegen.kernel import KernelSpec, KernelWork
from crossdeploy.compiler.codegen.library import Chooser, KernelLibrary
from crossdeploy.compiler.codegen.lowering import Lowering, Stored, matrices, weights_of
from crossdeploy.compiler.gpu.kernels import rows
from crossdeploy.compiler.gpu.kernels.product import NO_WINDOW, GpuProduct
from crossdeploy.compiler.gpu.kernels.window import GpuWindow
from crossdeploy.compiler.gpu.kernels.work import GpuWork
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.compiler.gpu.program import Program
from crossdeploy.compiler.ir.formula import Access, Formula, Instruction
from crossdeploy.compiler.ir.nodes import Anchor, Convolution, MatrixProduct, Weight, Window
from crossdeploy.compiler.ir.tir_sizes import SizeVariables
from crossdeploy.compiler.ir.views import View, extent
from crossdeploy.core.sizes import fixed


class GpuLibrary(KernelLibrary):
    """Each kernel's source goes into `program`, and the CPU gets a function that launches it."""

    reports_errors = False

    def __init__(self, gpu: Gpu, sizes: SizeVariables, choose: Chooser | None) -> None:
        super().__init__(gpu.traits, sizes, choose)
        self.gpu, self.program = gpu, Program(gpu)

    def tilings(self, work: KernelWork) -> Iterator[Any]:
        assert isinstance(work, GpuWork)
        return work.tilings(self.gpu)

    def function(self, name: str, kernel: KernelSpec) -> tirx.PrimFunc:
        buffers = [parameter.declare() for parameter in kernel.parameters]
        launches = []
        for number, region in enumerate(kernel.padding):
            steps = (Instruction("scalar", scalar=float(kernel.fill).hex()),)
            formula = Formula(
                steps, Access(0, region.rows, region.columns, region.start), extent(region.columns)
            )
            launches.append(
                self._launch(f"{name}_fill{number}", KernelSpec(kernel.parameters[-1:], formula), buffers)
            )
        launches.append(self._launch(f"{name}_kernel", kernel, buffers))
        body = tirx.SeqStmt(launches) if len(launches) > 1 else launches[0]
        return tirx.PrimFunc(buffers, body).with_attr("tirx.is_host_func", True)

    def _launch(self, name: str, kernel: KernelSpec, buffers: list[Any]) -> tirx.Stmt:
        code = self.program.add(name, ["blockIdx.x", "blockIdx.y", "threadIdx.x"])
        code.parameters += [(parameter.element_type, True) for parameter in kernel.parameters]
        if isinstance(kernel.work, GpuWork):
            kernel.work.emit(code, kernel.tiling, kernel.formula)
        else:
            rows.emit(code, kernel.formula)
        handles = [buffer.data for buffer in buffers[-len(kernel.parameters) :]]
        return tirx.Evaluate(tirx.call_packed(name, *handles, *code.groups, code.threads[0]))


class GpuLowering(Lowering):
    def work(self, anchor: Anchor, values: list[relax.Expr]) -> tuple[KernelWork, Any]:
        work: KernelWork
        match anchor:
            case MatrixProduct() | Convolution():
                work = self._product(anchor, values)
            case Window():
                operands = self.window_operands(anchor)
                values += [operand.value for operand in operands]
                work = GpuWindow(anchor.kind, operands[0].view, anchor.sliding, anchor.zero)
            case _:
                raise AssertionError(f"a GPU has no kernel for {type(anchor).__name__}")
        return work, self._library.tiling(work)

    def _product(self, node: MatrixProduct | Convolution, values: list[relax.Expr]) -> GpuProduct:
        (source, weights), width = node.inputs, fixed(node.width)
        left = self.stored(source, source.lane)
        if isinstance(node, Convolution):
            batch, channels, *space = source.shape
            grouped = (batch, node.shape[0], channels // node.shape[0], *space)
            if left.view.reshape(grouped) is None:
                left = self.copied(left, 1)
            image = left.view.reshape(grouped)
            assert image is not None
            rows_of, sliding = image.permute([1, 0, *range(3, len(grouped)), 2]), node.sliding
        else:
            rows_of, sliding = matrices(left.view, node.shape[:-2]), NO_WINDOW
        if isinstance(weights, Weight):
            padded = np.pad(weights.array, [(0, 0)] * (len(weights.shape) - 1) + [(0, -width % 4)])
            right = Stored(weights_of(padded), View.dense(padded.shape))
        else:
            right = self.stored(weights)
        values += [left.value, right.value]
        halves = left.dtype == right.dtype == "float16"
        return GpuProduct(rows_of, sliding, matrices(right.view, node.shape[:-2]), width, halves)
