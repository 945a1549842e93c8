"""Converters for element-wise operators, where TVM's take only float32 or lose NaN, infinities or digits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper
from tvm import relax, te, tirx, topi

from crossdeploy.compiler.frontend.converters import narrow_types
from crossdeploy.compiler.frontend.converters.bounds import bounded
from crossdeploy.compiler.frontend.converters.operands import (
    Attributes,
    Converter,
    dtype_of,
    is_float,
    number,
)
from crossdeploy.model.onnx.values import Unsupported


def _each(builder: relax.BlockBuilder, name: str, formula: Callable[[Any], Any], x: Any) -> Any:
    return builder.emit_te(
        lambda data: te.compute(data.shape, lambda *index: formula(data[index])), x, primfunc_name_hint=name
    )


def _cast(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    (x,), dtype = inputs, helper.tensor_dtype_to_np_dtype(attributes["to"])
    if dtype.kind in "Oc":
        raise Unsupported("it makes text" if dtype.kind == "O" else "it makes complex numbers")
    if narrow_types.carrier(dtype) != dtype:
        return narrow_types.cast(builder, x, dtype, bool(attributes.get("saturate", 1)))
    if dtype == np.bool_ and is_float(x):
        return relax.op.logical_not(relax.op.equal(x, number(0, x)))  # so that NaN is true
    if dtype == np.uint64 and is_float(x):
        return relax.op.astype(x, "uint64")
    return NotImplemented


def _bit_cast(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    dtype = helper.tensor_dtype_to_np_dtype(attributes["to"])
    if narrow_types.carrier(dtype) != dtype or dtype.itemsize != np.dtype(dtype_of(inputs[0])).itemsize:
        raise Unsupported("it reads or makes the bits of a type that is held in a wider one")
    if "bool" in (dtype.name, dtype_of(inputs[0])):
        return relax.op.astype(inputs[0], dtype.name)
    return builder.call_te(topi.reinterpret, inputs[0], dtype.name)


def _bit_shift(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    """LLVM leaves a negative shift, or one by the whole width, undefined. ONNX shifts all bits out."""
    x, by = inputs
    zero, one, last = (number(value, x) for value in (0, 1, np.dtype(dtype_of(x)).itemsize * 8 - 1))
    shift = relax.op.left_shift if attributes["direction"] == b"LEFT" else relax.op.right_shift
    inside = relax.op.minimum(relax.op.maximum(by, zero), last)
    return relax.op.where(relax.op.equal(by, inside), shift(x, inside), shift(shift(x, last), one))


def _equal(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    if dtype_of(inputs[0]) == "bool":  # LLVM refuses TVM's comparison of truth values
        return relax.op.logical_not(relax.op.logical_xor(*inputs))
    return relax.op.equal(*inputs)


def _remainder(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    """TVM's remainder of floats goes through their quotient, which loses digits and infinities."""
    if not is_float(inputs[0]):
        return NotImplemented

    def element(x: Any, divisor: Any) -> Any:
        rest = tirx.Mod(x, divisor)
        opposed = tirx.any(tirx.all(rest < 0, divisor > 0), tirx.all(rest > 0, divisor < 0))
        return rest if attributes["fmod"] else tirx.Select(opposed, rest + divisor, rest)

    def kernel(x: te.Tensor, divisor: te.Tensor) -> te.Tensor:
        return te.compute(x.shape, lambda *index: element(x[index], divisor[index]))

    shape = builder.normalize(relax.op.add(*inputs)).ty.shape
    spread = [builder.emit(relax.op.broadcast_to(x, shape)) for x in inputs]
    return builder.emit_te(kernel, *spread, primfunc_name_hint="remainder")


def _selu(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    (x,) = inputs
    below = relax.op.exp(bounded(builder, x, high=number(0, x))) - number(1, x)
    return (relax.op.nn.relu(x) + below * number(attributes["alpha"], x)) * number(attributes["gamma"], x)


def _sign(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    (x,) = inputs
    below = (
        x
        if dtype_of(x).startswith("uint")
        else relax.op.where(relax.op.less(x, number(0, x)), number(-1, x), x)
    )
    return relax.op.where(relax.op.greater(x, number(0, x)), number(1, x), below)  # 0 and NaN stay


def _softplus(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    (x,) = inputs
    small = builder.emit(relax.op.exp(-relax.op.abs(x)))
    return relax.op.nn.relu(x) + _each(builder, "log1p", tirx.log1p, small)


def _mish(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    # tanh(log(1 + e)) is n / (n + 2), with n = e (e + 2). Beyond 20 that is 1.
    (x,) = inputs
    power = builder.emit(relax.op.exp(relax.op.minimum(x, number(20, x))))
    n = builder.emit(power * (power + number(2, x)))
    return x * (n / (n + number(2, x)))


def _thresholded_relu(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    (x,) = inputs
    return relax.op.where(relax.op.greater(x, number(attributes["alpha"], x)), x, number(0, x))


def _prelu(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    x, slope = inputs
    if is_float(x) and x.ty.ndim:
        return NotImplemented
    return relax.op.where(relax.op.less(x, number(0, x)), x * slope, x)


CONVERTERS: dict[str, Converter] = {
    "BitCast": _bit_cast,
    "BitShift": _bit_shift,
    "Cast": _cast,
    "Equal": _equal,
    "Mish": _mish,
    "Mod": _remainder,
    "PRelu": _prelu,
    "Selu": _selu,
    "Sign": _sign,
    "Softplus": _softplus,
    "ThresholdedRelu": _thresholded_relu,
    # Given constants, TVM's converter returns a shape.
    "Where": lambda builder, inputs, attributes: relax.op.where(*inputs),
}
