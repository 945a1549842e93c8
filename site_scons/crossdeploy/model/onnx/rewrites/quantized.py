"""Operators on quantised tensors, as the float operator between DequantizeLinear and QuantizeLinear."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.rewrites.small_weights import FLOAT_FORMS
from crossdeploy.model.onnx.values import Value, concatenate


def _dequantize(x: Value, scale: Value, zero: Value | None, axis: int = 1) -> Value:
    return x.apply("DequantizeLinear", scale, zero, axis=axis)


def _bias(bias: Value | None, input_scale: Value, weight_scale: Value) -> list[Value]:
    return [_dequantize(bias, input_scale * weight_scale, None, bias.rank - 1)] if bias else []


def _spread(call: Call, parameter: Value, x: Value) -> Value:
    """Return a scale or zero point in a shape that broadcasts over x."""
    axis, block = call.get("axis", 1), call.get("block_size", 0)
    if block:
        return parameter.take(np.arange(x.shape[axis]) // block, axis)
    return parameter.reshape(-1, *[1] * (x.rank - 1 - axis % x.rank)) if parameter.rank else parameter


def _convert(call: Call) -> Any:
    """Keep the plain 8-bit forms, which back ends look for, and compute the others."""
    x, scale, zero = call.inputs(3)
    widens = call.node.op_type == "DequantizeLinear"
    if call.node.domain or (scale.shape == (1,) and not call.get("block_size")):
        if scale.shape == (1,):
            scale, zero = scale.reshape(), zero and zero.reshape()
        return x.apply(call.node.op_type, scale, zero, **call.attributes())
    if zero and zero.shape == (1,) and not scale.rank:
        return x.apply(call.node.op_type, scale, zero.reshape(), **call.attributes())
    asked = call.dtype("output_dtype")
    narrow = x.dtype if widens else zero.dtype if zero else asked or np.dtype(np.uint8)
    plain = narrow.name in ("int8", "uint8", "int32") and scale.dtype == np.float32
    plain = plain and (asked or scale.dtype if widens else x.dtype) == np.float32
    if plain and not call.get("block_size"):
        return NotImplemented
    if widens and narrow.name in ("int4", "uint4", "int2", "uint2") and x.constant is not None:
        operands = [x.array.astype(np.int8), scale, zero and zero.array.astype(np.int8)]
        return call.graph.op("DequantizeLinear", *operands, **call.attributes())
    offset = _spread(call, zero.cast(np.float32), x) if zero else 0
    step = _spread(call, scale.cast(np.float32), x)
    if widens:
        return ((x.cast(np.float32) - offset) * step).cast(asked or scale.dtype)
    if "float" in narrow.name:
        target = helper.np_dtype_to_tensor_dtype(narrow)
        return (x.cast(np.float32) / step + offset).apply("Cast", to=target, saturate=call.get("saturate", 1))
    limits = ml_dtypes.iinfo(narrow)
    return (
        ((x.cast(np.float32) / step).apply("Round") + offset)
        .apply("Clip", limits.min, limits.max)
        .cast(narrow)
    )


def _dynamic_quantize(call: Call) -> Any:
    (x,) = call.operands
    values = x if x.rank else x.reshape(1)
    low = values.reduce("ReduceMin", range(values.rank)).apply("Min", 0)
    span = values.reduce("ReduceMax", range(values.rank)).apply("Max", 0) - low
    scale = (span / 255).where(span.apply("Greater", 0), 1)
    zero = (0 - low / scale).apply("Clip", 0, 255).apply("Round").cast(np.uint8)
    return x.apply("QuantizeLinear", scale, zero), scale, zero


def _conv(call: Call) -> Any:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = call.inputs(9)
    if w_scale.rank and w_zero.shape != w_scale.shape:
        w_zero = w_zero.expand(*w_scale.shape)
    operands = [_dequantize(w, w_scale, w_zero, 0), *_bias(bias, x_scale, w_scale)]
    result = _dequantize(x, x_scale, x_zero).apply("Conv", *operands, **call.attributes())
    return result.apply("QuantizeLinear", scale, zero)


def _matmul(call: Call) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = call.operands
    a_scale, b_scale, scale = (item.cast(np.float32) for item in (a_scale, b_scale, scale))
    result = _dequantize(a, a_scale, a_zero, a.rank - 2) @ _dequantize(b, b_scale, b_zero, b.rank - 1)
    return result.apply("QuantizeLinear", scale, zero, axis=result.rank - 2)


def _gemm(call: Call) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = call.inputs(9)
    operands = [
        _dequantize(b, b_scale, b_zero, 0 if call.get("transB") else 1),
        *_bias(bias, a_scale, b_scale),
    ]
    result = _dequantize(a, a_scale, a_zero).apply(
        "Gemm", *operands, beta=call.get("alpha", 1.0), **call.attributes()
    )
    return result.apply("QuantizeLinear", scale, zero) if scale else result


def _centred(x: Value, zero: Value | None, trailing: int = 0) -> Value:
    wide = x.cast(np.int32)
    return wide - zero.cast(np.int32).reshape(-1, *[1] * trailing) if zero else wide


def _conv_integer(call: Call) -> Any:
    # ONNX's Conv takes floats only. Doubles hold these sums exactly, where floats would not.
    x, w, x_zero, w_zero = call.inputs(4)
    x, w = _centred(x, x_zero).cast(np.float64), _centred(w, w_zero, w.rank - 1).cast(np.float64)
    return x.apply("Conv", w, **call.attributes()).cast(np.int32)


def _scaled_matmul(
    a: Value, b: Value, scale: Value, a_zero: Value, b_zero: Value, bias: Value | None
) -> Value:
    result = a.apply("MatMulInteger", b, a_zero, b_zero).cast(np.float32)
    result = (result * scale.cast(np.float32)).cast(scale.dtype)
    return result + bias if bias else result


def _matmul_integer_to_float(call: Call) -> Any:
    a, b, a_scale, b_scale, *others = call.inputs(7)
    return _scaled_matmul(a, b, a_scale * b_scale, *others)


def dynamic_matmul(x: Value, b: Value, b_scale: Value, b_zero: Value, bias: Value | None = None) -> Value:
    a, a_scale, a_zero = x.graph.op("DynamicQuantizeLinear", x, outputs=3)
    return _scaled_matmul(a, b, a_scale * b_scale, a_zero, b_zero, bias)


def _wrapped(operator: str, arity: int, call: Call) -> Any:
    *operands, scale, zero = call.inputs(3 * arity + 2)
    x, *others = (_dequantize(*operands[start : start + 3]) for start in range(0, 3 * arity, 3))
    channels_last = call.get("channels_last")
    x = x.move_axis(-1, 1) if channels_last else x
    result = x.apply(operator, *others, **call.attributes("channels_last", "opset"))
    return (result.move_axis(1, -1) if channels_last else result).apply("QuantizeLinear", scale, zero)


def _softmax(call: Call) -> Any:
    x, x_scale, x_zero, scale, zero = call.inputs(5)
    x, axis = _dequantize(x, x_scale, x_zero), call.get("axis", -1)
    if call.get("opset") < 13:
        result = x.apply("Flatten", axis=axis).apply("Softmax", axis=1).reshape(*x.shape)
    else:
        result = x.apply("Softmax", axis=axis)
    return result.apply("QuantizeLinear", scale, zero)


def _concat(call: Call) -> Any:
    scale, zero, *operands = call.operands
    parts = [_dequantize(*operands[start : start + 3]) for start in range(0, len(operands), 3)]
    return concatenate(parts, call.get("axis")).apply("QuantizeLinear", scale, zero)


def _where(call: Call) -> Any:
    condition, *operands, scale, zero = call.operands
    chosen = _dequantize(*operands[:3]).where(condition, _dequantize(*operands[3:]))
    return chosen.apply("QuantizeLinear", scale, zero)


_ARITY = {"Add": 2, "Mul": 2, "AveragePool": 1, "GlobalAveragePool": 1, "LeakyRelu": 1, "Sigmoid": 1}

REWRITES: dict[str, Rewrite] = {
    **FLOAT_FORMS,
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _convert,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "QuantizeLinear": _convert,
    "com.microsoft.DequantizeLinear": _convert,
    "com.microsoft.DynamicQuantizeMatMul": lambda call: dynamic_matmul(*call.inputs(5)),
    "com.microsoft.MatMulIntegerToFloat": _matmul_integer_to_float,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearWhere": _where,
    "com.microsoft.QuantizeLinear": _convert,
    **{f"com.microsoft.QLinear{name}": functools.partial(_wrapped, name, n) for name, n in _ARITY.items()},
}
