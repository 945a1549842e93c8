"""Recognises the few operators that the ONNX importer emits as loops rather than as Relax calls."""

from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx, topi

from crossdeploy.compiler.ir.nodes import Unsupported


def recognise(name: str, function: tirx.PrimFunc) -> tuple[str, list[Any]]:
    """The operator that `function` computes, and its arguments beyond the tensors.

    The name and the innermost statement only suggest an answer. It counts once the same function has
    been generated again from it.
    """
    name = name.rstrip("0123456789")
    if name not in ("maximum", "minimum", "pad"):
        raise Unsupported
    *inputs, output = function.params
    try:
        block = function.body.block.body
        while isinstance(block, tirx.For):
            block = block.body
        value = block.block.body.value
        if name == "pad":
            _, load, fill = value.args
            before = tuple(int(index.b) if isinstance(index, tirx.Sub) else 0 for index in load.indices)
            sizes = zip(output.shape, inputs[0].shape, before, strict=True)
            after = [int(padded) - int(size) - start for padded, size, start in sizes]
            if min(*before, *after) < 0:
                raise Unsupported
            _confirm(function, lambda x: topi.nn.pad(x, list(before), after, fill))
            return name, [before, float(fill.value)]
        bounds = [float(value.b.value)] if len(inputs) == 1 else []
        _confirm(function, lambda *tensors: getattr(topi, name)(*tensors, *bounds))
        return name, bounds
    except (AttributeError, TypeError, ValueError):
        raise Unsupported from None


def _confirm(function: tirx.PrimFunc, compute: Callable[..., te.Tensor]) -> None:
    inputs = [te.placeholder(buffer.shape, buffer.dtype) for buffer in function.params[:-1]]
    again = te.create_prim_func([*inputs, compute(*inputs)], index_dtype_override="int64")
    if not tvm_ffi.structural_equal(_bare(again), _bare(function)):
        raise Unsupported


def _bare(function: tirx.PrimFunc) -> tvm.ir.BaseFunc:
    return tirx.PrimFunc(function.params, function.body)
