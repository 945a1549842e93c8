"""Operators that treat each element alone."""

import numpy as np

from compiler.differential.drawing import Data, is_float, is_plain, type_code

_EXTREMES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-6, -1e-6, 30, -30, 100, -100, 6e4]


def unary(d):
    return [d.data(0, d.shape(), special=d.rare(_EXTREMES, [0, 1, 100]))]


def bounded(d):
    return [d.data(0, d.shape(), -1, 1)]


def celu(d):
    d.maybe("alpha", 0.3, 2.0)
    return unary(d)


def binary(d):
    shape = d.shape()
    shapes = [shape, d.narrowed(shape)]
    return shapes if d.given or d.chance(0.6) else [d.narrowed(shape), d.narrowed(shape)]


def variadic(d):
    shape = d.shape()
    return [shape, *(d.narrowed(shape) if d.version >= 8 else shape for _ in range(d.between(0, 3)))]


def gated(d):
    return [shape := d.shape(1), shape]


def division(d):
    first, second = binary(d)
    if is_float(d.dtype()):
        d.set(fmod=d.pick(0, 1) if d.version >= 28 else 1)
        return [first, second]
    divisor = d.finite(1, second, -9, 9).array
    return [d.finite(0, first, -100, 100), Data(np.where(divisor == 0, 3, divisor).astype(divisor.dtype))]


def power(d):
    first, second = binary(d)
    if is_float(d.dtype()):
        exponent = d.pick(0, 1, 2, 3, 0.5, -1, -0.5) if is_float(d.dtype(1)) else d.pick(0, 1, 2, 3)
        return [
            first,
            exponent if d.chance(0.4) else d.data(1, second, -3, 3, special=d.rare([np.nan], (), 1)),
        ]
    return [d.finite(0, first, 1, 6), d.finite(1, second, 0, 4)]


def shift(d):
    d.set(direction=d.pick("LEFT", "RIGHT"))
    first, second = binary(d)
    return [d.data(0, first, -100, 100), d.finite(1, second, 0, d.dtype().itemsize * 8 - 1)]


def clip(d):
    if "min" in d.schema.attributes:
        d.set(min=d.optional(d.pick(-1.0, 0.0)), max=d.optional(d.pick(0.5, 6.0)))
    return [d.shape(), d.optional(d.finite(0, (), -3, 1)), d.optional(d.finite(0, (), 0, 3))]


def prelu(d):
    shape = d.shape()
    return [d.data(0, shape, special=d.rare([np.nan, np.inf, -np.inf])), d.finite(1, d.narrowed(shape))]


def shrink(d):
    if not is_float(d.dtype()):
        d.set(bias=d.pick(0.0, 1.0), lambd=d.pick(1.0, 1.5))
    return unary(d)


def where(d):
    shape = d.shape()
    d.types["T"] = d.pick(np.dtype("float32"), d.pick(*filter(is_plain, d.schema.inputs[1].types)))
    return [shape if d.given else d.narrowed(shape), d.narrowed(shape), d.narrowed(shape)]


def _castable(d, target):
    """The standard leaves a float that an integer type cannot hold undefined."""
    if not is_plain(d.dtype()) or not (is_float(target) or is_plain(target)):
        return d.finite(0, d.shape(), 0, 1)
    if is_float(d.dtype()) and not is_float(target) and target != np.bool_:
        return d.finite(0, d.shape(), 0 if target.kind == "u" else -120, 120)
    return d.data(0, d.shape(), -1000, 1000)


def _target(d, formal):
    target = d.pick(*(formal.types if d.chance(0.3) else filter(is_plain, formal.types)))
    d.types[d.schema.outputs[0].variable] = target
    d.maybe("saturate", 1, int("float8" not in target.name))
    return target


def cast(d):
    target = _target(d, d.schema.outputs[0])
    d.set(to=type_code(target))
    return [_castable(d, target)]


def cast_like(d):
    return [_castable(d, _target(d, d.schema.inputs[1])), (1,)]


def bit_cast(d):
    if not is_plain(d.dtype()):
        d.types.clear()
    alike = [kind for kind in d.schema.outputs[0].types if kind.itemsize == d.dtype().itemsize]
    d.set(to=type_code(d.pick(*(kind for kind in alike if is_plain(kind) and kind != np.bool_))))
    return [d.data(0, d.shape(), 0, 1)]


def dropout(d):
    d.outputs = d.pick(1, 2) if d.version >= 12 else 1
    return [d.shape(), d.either("ratio", d.optional(0.3)), d.optional(False)]


def with_bias(d):
    shape = d.shape(1)
    return [shape, shape[-1:] if not d.schema.inputs[1].optional or d.chance() else None]


RECIPES = {
    """Abs Acosh Asinh Atan BitwiseNot Ceil Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish
    Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu ai.onnx.ml.Binarizer ms.Gelu ms.QuickGelu""": unary,
    "Acos Asin Atanh": bounded,
    """Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Sub
    Xor""": binary,
    "Max Mean Min Sum": variadic,
    "GeGLU SwiGLU": gated,
    "Div Mod": division,
    "ms.BiasGelu ms.FastGelu": with_bias,
    "BitCast": bit_cast,
    "BitShift": shift,
    "Cast": cast,
    "CastLike": cast_like,
    "Celu": celu,
    "Clip": clip,
    "Dropout": dropout,
    "PRelu": prelu,
    "Pow": power,
    "Shrink": shrink,
    "Where": where,
}
