"""Element-wise operators, reductions and norms that are formulas in simpler ones."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.values import Unsupported, Value

_MAX_DETERMINANT = 4


def _chained(operator: str, call: Call) -> Any:
    if operator == call.node.op_type and len(call.operands) == 2:
        return NotImplemented
    return functools.reduce(lambda total, other: total.apply(operator, other), call.operands)


def _clip(call: Call) -> Any:
    """Before opset 11 the bounds were attributes, which ONNX's converter makes float32 whatever the type."""
    x, *bounds = call.operands
    if call.attributes():
        return x.apply("Clip", call.get("min"), call.get("max"))
    if x.dtype is None or all(
        bound.dtype == x.dtype for bound in bounds if bound and bound.constant is not None
    ):
        return NotImplemented
    return x.apply("Clip", *(bound and bound.cast(x.dtype) for bound in bounds))


def _lp_normalization(call: Call) -> Any:
    (x,) = call.operands
    norm = x.reduce(f"ReduceL{call.get('p', 2)}", [call.get("axis", -1)], keep=True)
    return (x / norm).where(norm.apply("Greater", 0), 0)


def _cumulative_product(call: Call) -> Any:
    x, axis = call.operands[0], call.operands[1].array.item() % call.operands[0].rank
    size = x.shape[axis]

    def shifted(x: Value, by: int) -> Value:
        padding = [[0] * x.rank, [by * (index == axis) for index in range(x.rank)]]
        if call.get("reverse"):
            return x.pad(padding[0], padding[1], 1).slice(axis, by, by + size)
        return x.pad(padding[1], padding[0], 1).slice(axis, 0, size)

    x = shifted(x, 1) if call.get("exclusive") else x
    for power in range((size - 1).bit_length()):
        x = x * shifted(x, 1 << power)
    return x


def _determinant(call: Call) -> Any:
    (x,) = call.operands
    size = x.shape[-1]
    if size > _MAX_DETERMINANT:
        raise Unsupported(f"its matrices are larger than {_MAX_DETERMINANT} by {_MAX_DETERMINANT}")
    orders = np.array(list(itertools.permutations(range(size))))
    signs = [(-1) ** sum(a > b for a, b in itertools.combinations(order, 2)) for order in orders]
    factors = x.reshape(*x.shape[:-2], size * size).take(orders + np.arange(size) * size, -1)
    return (factors.reduce("ReduceProd", [-1]) * signs).reduce("ReduceSum", [-1])


def _batch_normalization(call: Call) -> Any:
    x, *parameters = call.operands
    per_channel = call.get("spatial", 1)  # before opset 9, parameters could be per element
    if all(item.constant is not None for item in parameters) and not call.get("training_mode"):
        types = {item.dtype.name for item in call.operands}
        mixed = len(types) > 1 and (x.dtype != np.float16 or "float64" in types)
        if per_channel and not mixed:
            return NotImplemented
    shape = (-1, *[1] * (x.rank - 2)) if per_channel else x.shape[1:]
    gain, offset, mean, variance = (item.cast(x.dtype).reshape(*shape) for item in parameters)
    running = []
    if call.get("training_mode"):
        axes, momentum, before = [0, *range(2, x.rank)], call.get("momentum", 0.9), (mean, variance)
        mean = x.reduce("ReduceMean", axes).reshape(*mean.shape)
        variance = ((x - mean) * (x - mean)).reduce("ReduceMean", axes).reshape(*mean.shape)
        pairs = zip(before, (mean, variance), strict=True)
        running = [(old * momentum + new * (1 - momentum)).reshape(-1) for old, new in pairs]
        running = [item.cast(parameters[2].dtype) for item in running]
    return ((x - mean) / (variance + call.get("epsilon", 1e-5)).apply("Sqrt") * gain + offset, *running)


def _layer_normalization(call: Call) -> Any:
    x, gain, offset = call.inputs(3)
    axes = list(range(call.get("axis", -1) % x.rank, x.rank))
    fits = all(item is None or item.dims == x.dims[axes[0] :] for item in (gain, offset))
    if fits and not (call.wants(1) or call.wants(2)):
        return NotImplemented
    mean = x.cast(np.float32).reduce("ReduceMean", axes, keep=True)
    centred = x.cast(np.float32) - mean
    variance = (centred * centred).reduce("ReduceMean", axes, keep=True)
    inverse = (variance + call.get("epsilon", 1e-5)).apply("Sqrt").apply("Reciprocal")
    y = (centred * inverse).cast(x.dtype) * gain
    return y + offset if offset else y, mean, inverse


def _fused_matmul(call: Call) -> Any:
    matrices = []
    for x, side in zip(call.operands, "AB", strict=True):
        if call.get(f"transBatch{side}"):
            x = x.move_axis(0, -2)
        matrices.append(x.move_axis(-1, -2) if call.get(f"trans{side}") and x.rank > 1 else x)
    return matrices[0] @ matrices[1] * call.get("alpha", 1)


def _fused_gemm(call: Call) -> Any:
    attributes = call.attributes("activation")
    own = {name: attributes.pop(name) for name in list(attributes) if name.startswith("activation_")}
    y = call.graph.op("Gemm", *call.operands, **attributes)
    if not (activation := call.get("activation")):
        return y
    return y.apply(activation, **{name.removeprefix("activation_"): value for name, value in own.items()})


def _gelu(call: Call) -> Any:
    (x,) = call.operands
    return x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5


def _quick_gelu(call: Call) -> Any:
    (x,) = call.operands
    return x * (x * call.get("alpha", 1.702)).apply("Sigmoid")


def _log1p(call: Call) -> Any:
    # Dividing by what was really added to 1 cancels the rounding of the sum.
    (x,) = call.operands
    added = (x + 1) - 1
    corrected = (x + 1).apply("Log") * (x / added).where(x.apply("Abs").apply("Less", 0.5), 1)
    return x.where(added.apply("Equal", 0), corrected)


def _expm1(call: Call) -> Any:
    (x,) = call.operands
    half = (x / 2).apply("Tanh")
    return (half * 2 / (1 - half)).where(x.apply("Abs").apply("Less", 1), x.apply("Exp") - 1)


def _elu(call: Call) -> Any:
    (x,) = call.operands
    return x.where(x.apply("Greater", 0), (x.apply("Exp") - 1) * call.get("alpha", 1))


def _is_infinite(call: Call) -> Any:
    (x,) = call.operands
    signs = [sign for sign, name in ((1, "positive"), (-1, "negative")) if call.get(f"detect_{name}", 1)]
    if len(signs) == 2:
        return NotImplemented
    x = x.cast(np.float32) if x.dtype.itemsize == 1 else x  # Equal takes no floats of 8 bits
    return x.apply("Equal", signs[0] * np.inf) if signs else call.graph.constant(np.zeros(x.shape, bool))


def _equal(call: Call) -> Any:
    """Attention finds its fully masked rows by their maximum, but TVM's maximum is never below -3.4e38."""
    x, other = call.operands
    if other.constant is None or other.dims or other.dtype.kind != "f" or other.array != -np.inf:
        return NotImplemented
    maximum = next((node for node in reversed(call.graph.nodes) if x.name in node.output), None)
    if not maximum or maximum.op_type != "ReduceMax":
        return NotImplemented
    rows, *axes = (call.graph.values[name] for name in maximum.input)
    unmasked = rows.apply("Greater", other).cast(np.int32)
    return unmasked.apply("ReduceMax", *axes, **Call(call.graph, maximum, (), {}).attributes()).apply(
        "Equal", 0
    )


def _in_fp32(call: Call) -> Any:
    """The sums inside a norm overflow fp16, and a logarithm near 1 loses all its digits."""
    if call.operands[0].dtype != np.float16:
        return NotImplemented
    wide = [operand.cast(np.float32) for operand in call.operands]
    return call.graph.op(call.node.op_type, *wide, **call.attributes()).cast(np.float16)


def _group_normalization(call: Call) -> Any:
    """Before opset 21 its gain and offset were for each group. ONNX has withdrawn that version."""
    if call.graph.opset >= 21:
        return _in_fp32(call)
    x, gain, offset = call.operands
    groups = call.get("num_groups")
    rows = x.reshape(x.shape[0], groups, math.prod(x.shape[2:], start=x.shape[1] // groups))
    normal = rows.apply("InstanceNormalization", gain, offset, epsilon=call.get("epsilon", 1e-5))
    return normal.reshape(*x.shape)


def _power(call: Call) -> Any:
    x, exponent = call.operands
    if x.dtype is None or x.is_float:
        return NotImplemented if exponent.dtype == x.dtype else x.apply("Pow", exponent.cast(x.dtype))
    return x.cast(np.float64).apply("Pow", exponent.cast(np.float64)).cast(x.dtype)


def _extreme(call: Call) -> Any:
    x, *axes = call.operands
    if x.dtype != np.bool_:
        return NotImplemented
    return x.cast(np.uint8).apply(call.node.op_type, *axes, **call.attributes()).cast(bool)


def _binarizer(call: Call) -> Any:
    (x,) = call.operands
    return x.apply("Greater", call.get("threshold", 0)).cast(x.dtype)


REWRITES: dict[str, Rewrite] = {
    "BatchNormalization": _batch_normalization,
    "Clip": _clip,
    "CumProd": _cumulative_product,
    "Det": _determinant,
    "Elu": _elu,
    "Equal": _equal,
    "Expm1": _expm1,
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _in_fp32,
    "IsInf": _is_infinite,
    "LRN": _in_fp32,
    "LayerNormalization": _layer_normalization,
    "Log1p": _log1p,
    "LogSoftmax": _in_fp32,
    "LpNormalization": _lp_normalization,
    "Max": functools.partial(_chained, "Max"),
    "Mean": lambda call: _chained("Add", call) / len(call.operands),
    "Min": functools.partial(_chained, "Min"),
    "Pow": _power,
    "ReduceMax": _extreme,
    "ReduceMin": _extreme,
    "Sum": functools.partial(_chained, "Add"),
    "ai.onnx.ml.Binarizer": _binarizer,
    "com.microsoft.FusedGemm": _fused_gemm,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.Gelu": _gelu,
    "com.microsoft.QuickGelu": _quick_gelu,
}
