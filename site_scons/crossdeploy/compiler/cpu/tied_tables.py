"""A table of floats that a product also has, turned, is stored once: its look-up reads the product's copy."""

from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax

from crossdeploy.compiler.codegen.kernel import KernelSpec, Parameter
from crossdeploy.compiler.codegen.library import KernelLibrary
from crossdeploy.compiler.cpu.kernels.tied_lookup import CpuTiedLookup
from crossdeploy.compiler.frontend.reader import operator_called
from crossdeploy.compiler.ir.formula import Access, Formula, Instruction
from crossdeploy.compiler.ir.nodes import Generic, Node
from crossdeploy.compiler.ir.views import View
from crossdeploy.core.sizes import product


class TiedTables:
    def __init__(self, nodes: Sequence[Node], library: KernelLibrary) -> None:
        self._library = library
        self._lookups = [node for node in nodes if isinstance(node, Generic) and _picks_rows(node.binding)]
        self._replacements: dict[relax.Var, list[relax.Binding]] = {}

    def offer(self, weights: np.ndarray, packed: relax.Expr, lanes: int, vectors: int) -> None:
        """`packed` is what `CpuProduct.pack` made of `weights`."""
        for node in self._lookups:
            table = np.from_dlpack(node.binding.value.args[0].value)
            if table.dtype == weights.dtype and np.array_equal(table.T, weights):
                self._replace(node, packed, CpuTiedLookup(len(table), lanes, vectors))

    def shared(self, bindings: Sequence[relax.Binding]) -> list[relax.Binding]:
        for var in self._replacements:
            del self._library.calls[var]
        return [each for binding in bindings for each in self._replacements.get(binding.var, [binding])]

    def _replace(self, node: Generic, packed: relax.Expr, work: CpuTiedLookup) -> None:
        result, indices = node.binding.var, node.binding.value.args[1]
        sizes = list(map(self._library.sizes.size, result.ty.shape.values))
        shape = tuple(size for size in sizes if size is not None)
        if len(shape) < len(sizes) or 0 in shape:
            return
        parameters = (
            Parameter(shape[:-1], str(indices.ty.dtype)),
            Parameter((int(packed.ty.shape.values[0]),), str(packed.ty.dtype)),
            Parameter(shape, str(result.ty.dtype)),
        )
        output = Access.of(2, View.dense((product(shape[:-1]), shape[-1])), 1)
        kernel = KernelSpec(parameters, Formula((Instruction("anchor"),), output, shape[-1]), work)
        call = self._library.call(kernel, self._library.write_weights([indices, packed]), None, [node.layer])
        self._replacements[result] = [call, relax.VarBinding(result, call.var)]


def _picks_rows(binding: relax.Binding) -> bool:
    if not isinstance(binding, relax.VarBinding) or operator_called(binding.value) != "take":
        return False
    table, attributes = binding.value.args[0], binding.value.attrs
    plain = attributes.axis is not None and int(attributes.axis) == 0 and attributes.mode == "fast"
    floats = str(table.ty.dtype).startswith("float")
    return plain and floats and isinstance(table, tvm.ir.GenericConst) and table.ty.ndim == 2
