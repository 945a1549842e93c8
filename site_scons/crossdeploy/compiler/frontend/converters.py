"""Our own converters to Relax, for primitive operators where TVM's are missing or wrong.

They have the form that users' converters have: (builder, inputs, attributes) to one or several results.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import helper
from tvm import relax, te, tirx, topi

from crossdeploy.compiler.frontend import selection

Attributes = Mapping[str, Any]
Converter = Callable[[relax.BlockBuilder, list[Any], Attributes], Any]


def _bit_cast(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    dtype = helper.tensor_dtype_to_np_dtype(attributes["to"]).name
    if "bool" in (dtype, str(inputs[0].ty.dtype)):
        return relax.op.astype(inputs[0], dtype)
    return builder.call_te(topi.reinterpret, inputs[0], dtype)


def _bit_shift(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    """LLVM leaves a negative shift, or one by the whole width, undefined. ONNX shifts all bits out."""
    x, by = inputs
    dtype = np.dtype(str(x.ty.dtype))
    zero, one, last = (relax.const(np.array(number, dtype)) for number in (0, 1, dtype.itemsize * 8 - 1))
    shift = relax.op.left_shift if attributes["direction"] == b"LEFT" else relax.op.right_shift
    inside = relax.op.minimum(relax.op.maximum(by, zero), last)
    return relax.op.where(relax.op.equal(by, inside), shift(x, inside), shift(shift(x, last), one))


def _shape(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    """Only a shape that depends on the data gets this far. As a tensor, every other converter can take it."""

    def kernel(x: te.Tensor) -> te.Tensor:
        sizes = list(x.shape)[attributes.get("start", 0) : attributes.get("end")]
        return te.compute(
            [len(sizes)], lambda i: sum(tirx.Select(i == n, s, s * 0) for n, s in enumerate(sizes))
        )

    return builder.call_te(kernel, inputs[0], primfunc_name_hint="shape")


CONVERTERS: dict[str, Converter] = {
    "BitCast": _bit_cast,
    "BitShift": _bit_shift,
    "NonMaxSuppression": selection.non_max_suppression,
    "NonZero": selection.non_zero,
    "Shape": _shape,
    "TopK": selection.top_k,
}
