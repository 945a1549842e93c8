"""How a CPU computes each kind of anchor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tvm import relax, tirx

from crossdeploy.compiler.codegen.kernel import KernelSpec, KernelWork, Parameter
from crossdeploy.compiler.codegen.library import Chooser, KernelLibrary
from crossdeploy.compiler.codegen.lowering import Lowering, PlannedCall, Stored, matrices, weights_of
from crossdeploy.compiler.cpu.chains import join_chains
from crossdeploy.compiler.cpu.kernels import block_weights, rows
from crossdeploy.compiler.cpu.kernels.attention import SCORES, CpuAttention
from crossdeploy.compiler.cpu.kernels.block_product import CpuBlockCodes, CpuBlockProduct
from crossdeploy.compiler.cpu.kernels.block_weights import BlockLayout, CpuBlockLookup
from crossdeploy.compiler.cpu.kernels.cache_attention import CpuCacheAttention
from crossdeploy.compiler.cpu.kernels.code import TirWriter
from crossdeploy.compiler.cpu.kernels.packing import stored_group
from crossdeploy.compiler.cpu.kernels.product import CpuProduct
from crossdeploy.compiler.cpu.kernels.window import CpuWindow
from crossdeploy.compiler.cpu.kernels.winograd import CpuSpectrum, CpuWinograd
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.cpu.tied_tables import TiedTables
from crossdeploy.compiler.ir.formula import Access, Instruction
from crossdeploy.compiler.ir.nodes import (
    Anchor,
    Append,
    Attention,
    BlockCodes,
    BlockLookup,
    BlockProduct,
    BlockWeight,
    CacheAttention,
    Concat,
    MatrixProduct,
    Node,
    Spectrum,
    Weight,
    Window,
    Winograd,
)
from crossdeploy.compiler.ir.tir_sizes import SizeVariables
from crossdeploy.compiler.ir.views import Shape, View, extent, stride_of
from crossdeploy.compiler.passes.formulas import instructions_of
from crossdeploy.core.sizes import divides, fixed, least, product


class CpuLibrary(KernelLibrary):
    reports_errors = True

    def __init__(self, machine: Machine, sizes: SizeVariables, choose: Chooser | None) -> None:
        super().__init__(machine.traits, sizes, choose)
        self.machine = machine

    def tilings(self, work: KernelWork) -> Iterator[Any]:
        assert isinstance(work, CpuWork)
        return work.tilings(self.machine)

    def function(self, name: str, kernel: KernelSpec) -> tirx.PrimFunc:
        for parameter in kernel.parameters:
            size = least(product(parameter.shape)) * np.dtype(parameter.dtype).itemsize
            if size >= 2 ** (self.machine.address_bits - 1):
                raise ValueError(f"a tensor of {size:,} bytes is more than this CPU can address")
        code, formula = TirWriter(self.machine, kernel.parameters, kernel.symbols), kernel.formula
        for region in kernel.padding:
            rows.fill(code, region, kernel.fill)
        # A kernel's tiles take it that there is at least one row and one column.
        with code.when(code.below(0, formula.rows * extent(formula.output.columns))):
            if isinstance(kernel.work, CpuWork):
                kernel.work.emit(code, kernel.tiling, formula)
            else:
                rows.emit(code, formula)
        return code.function()


class CpuLowering(Lowering):
    def __init__(self, nodes: list[Node], library: CpuLibrary) -> None:
        super().__init__(nodes, library)
        self._machine, self._tied = library.machine, TiedTables(nodes, library)

    def bindings(self) -> list[relax.Binding]:
        return self._tied.shared(super().bindings())

    def _joined(self, steps: list[PlannedCall | relax.Binding]) -> list[PlannedCall | relax.Binding]:
        return join_chains(steps, self._machine)

    def work(self, anchor: Anchor, values: list[relax.Expr]) -> tuple[KernelWork, Any]:
        match anchor:
            case MatrixProduct():
                return self._product(anchor, values)
            case BlockCodes():
                source = self.contiguous(self.stored(anchor.inputs[0]), 1)
                values.append(source.value)
                return CpuBlockCodes(source.view, anchor.block, anchor.bits, anchor.digits), None
            case BlockProduct() | BlockLookup():
                return self._on_blocks(anchor, values)
            case CacheAttention():
                return self._cache_attention(anchor, values)
            case Attention():
                return self._attention(anchor, values)
            case Window():
                return self._window(anchor, values)
            case Spectrum():
                return self._spectrum(anchor, values)
            case Winograd():
                return self._winograd(anchor, values)
        raise AssertionError(f"a CPU has no kernel for {type(anchor).__name__}")

    def _concatenated(self, node: Concat) -> Stored:
        if not isinstance(node, Append):
            return super()._concatenated(node)
        (rows,), whole, rank = node.inputs, View.dense(node.shape), len(node.shape)
        corner = tuple(node.start if axis == node.axis else 0 for axis in range(rank))
        place = whole.slice(corner, (1,) * rank, rows.shape)
        assert place is not None
        value = self._compute(rows, place, Parameter(node.shape, node.dtype), node.buffer)
        self._bindings.append(relax.VarBinding(node.variable, value))
        return Stored(value, whole)

    def _right_side(self, node: Node) -> Stored:
        return self._by_rows(self.stored(node))

    def _by_rows(self, matrix: Stored) -> Stored:
        """With each row contiguous, and the rows evenly spaced."""
        last = len(matrix.view.axes) - 1
        right = self.contiguous(matrix, last)
        return self.copied(right, last) if stride_of(right.view.axes[-2]) is None else right

    def _product(self, node: MatrixProduct, values: list[relax.Expr]) -> tuple[KernelWork, Any]:
        left, weights, batch = self.stored(node.inputs[0]), node.inputs[1], node.shape[:-2]
        group = stored_group(self._machine, left.dtype)
        if group > 1:
            run, stride = (left.view.axes[-1] or ((1, 1),))[-1]
            if stride != 1 or not (divides(group, run) or left.value in self._launched):
                left = self.copied(left, len(node.shape) - 1)
        rows_of = matrices(left.view, batch)
        if not isinstance(weights, Weight):
            right = self._right_side(weights)
            values += [left.value, right.value]
            work = CpuProduct(
                rows_of, matrices(right.view, batch), node.width, left.dtype, right.dtype, False
            )
            return work, self._library.tiling(work)
        counted = matrices(View.dense((*weights.shape[:-2], 1, 1)), batch)
        work = CpuProduct(rows_of, counted, node.width, left.dtype, weights.dtype, True)
        tiling = self._library.tiling(work)
        packed = work.pack(self._machine, tiling, weights.array.reshape(-1, *weights.array.shape[-2:]))
        values += [left.value, weights_of(packed)]
        packing = work.packing(self._machine, tiling)
        self._tied.offer(weights.array, values[-1], packing.lanes, packing.vectors)
        return work, tiling

    def _on_blocks(
        self, node: BlockProduct | BlockLookup, values: list[relax.Expr]
    ) -> tuple[KernelWork, Any]:
        source, weights = node.inputs
        assert isinstance(weights, BlockWeight)
        values += [self.stored(source).value, *map(weights_of, block_weights.pack(weights.blocks))]
        if not isinstance(source, BlockCodes):
            return CpuBlockLookup(BlockLayout.of(weights.blocks)), None
        work = CpuBlockProduct(node.shape[0], source.digits, BlockLayout.of(weights.blocks))
        return work, self._library.tiling(work)

    def _attention(self, node: Attention, values: list[relax.Expr]) -> tuple[KernelWork, Any]:
        queries, (keys, operand) = self.stored(node.inputs[0]), map(self._right_side, node.inputs[1:3])
        if stride_of(queries.view.axes[-2]) is None:
            queries = self.copied(queries, len(queries.view.axes) - 1)
        values += [queries.value, keys.value, operand.value]
        batch = node.scores.shape[:-2]
        work = CpuAttention(
            matrices(queries.view, batch),
            matrices(keys.view, batch),
            matrices(operand.view, node.shape[:-2]),
            queries.dtype,
            self._weighting(node, values),
        )
        return work, self._library.tiling(work)

    def _cache_attention(self, node: CacheAttention, values: list[relax.Expr]) -> tuple[KernelWork, Any]:
        queries, keys, operand = map(self.stored, node.inputs[:3])
        *outer, depth, position = range(len(keys.view.axes))
        keys = Stored(keys.value, keys.view.permute([*outer, position, depth]))
        operands = [
            self.contiguous(queries, len(queries.view.axes) - 1),
            *map(self._by_rows, (keys, operand)),
        ]
        values += [each.value for each in operands]
        batches = (node.scores.shape[:-2], node.scores.shape[:-2], node.shape[:-2])
        queries_of, keys_of, values_of = map(matrices, (each.view for each in operands), batches)
        work = CpuCacheAttention(queries_of, keys_of, values_of, self._weighting(node, values))
        return work, self._library.tiling(work)

    def _weighting(self, node: Attention, values: list[relax.Expr]) -> tuple[Instruction, ...]:
        def load(source: Node, shape: Shape, lane: int) -> Access:
            return SCORES if source is node.scores else self.operand(values, source, shape, lane)

        return instructions_of(node.weighting, load)

    def _window(self, node: Window, values: list[relax.Expr]) -> tuple[KernelWork, Any]:
        image, *weights = self.window_operands(node)
        values += [operand.value for operand in (image, *weights)]
        sum_type = "int32" if weights and weights[0].dtype == "int8" else node.dtype
        work = CpuWindow(node.kind, image.view, node.sliding, sum_type, node.zero)
        return work, self._library.tiling(work)

    def _spectrum(self, node: Spectrum, values: list[relax.Expr]) -> tuple[KernelWork, Any]:
        image = self.contiguous(self.stored(node.inputs[0], 1), 1)
        values.append(image.value)
        return CpuSpectrum(image.view, node.sliding.before, node.sliding.positions, node.dtype), None

    def _winograd(self, node: Winograd, values: list[relax.Expr]) -> tuple[KernelWork, Any]:
        spectrum, weights = node.inputs
        assert isinstance(weights, Weight)
        _, tiles, channels = spectrum.shape
        work = CpuWinograd(tiles, fixed(channels), fixed(node.width), node.shape[2:], spectrum.dtype)
        tiling = self._library.tiling(work)
        values += [self.stored(spectrum).value, weights_of(work.pack(self._machine, tiling, weights.array))]
        return work, tiling
