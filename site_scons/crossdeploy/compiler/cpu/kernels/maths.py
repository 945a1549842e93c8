"""Elementwise functions on float32 vectors. libm's take one element at a time, so they are no use here.

The coefficients are fits for least relative error; each function is within 1e-6 of the true value.
"""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from crossdeploy.compiler.cpu.kernels.code import Expr, TirWriter, convert, intrinsic, number, type_of, vector

# Adding this to a small float rounds it to the nearest even integer, held in the lowest bits.
_ROUNDER = 1.5 * 2**23
_EXP = (1.0, 0.99999952, 0.49999139, 0.16668117, 0.04189894, 0.008261484)
# Each is x * P(x²) / Q(x²) up to a limit, beyond which the function is 1 in float32.
_ERF = (
    3.9,
    (1.1283791, 0.18966614, 0.052667983, 0.0037383153, 0.00028506128, 2.0664747e-06),
    (1.0, 0.50142, 0.11381867, 0.014914215, 0.0011573683, 3.826999e-05),
)
_TANH = (
    9.0,
    (1.0, 0.13381015, 0.0034955759, 2.060888e-05, 1.3354389e-08),
    (1.0, 0.4671433, 0.025876936, 0.00032856147, 7.7764446e-07),
)


def _like(x: Expr, value: float) -> Expr:
    return number(value, *type_of(x))


def multiply_add(a: Expr, b: Expr, c: Expr) -> Expr:
    return intrinsic("llvm.fmuladd", a, b, c) if type_of(a)[0].startswith("float") else a * b + c


def from_half(code: TirWriter, halves: Expr) -> Expr:
    """For a CPU on which LLVM would call a function for each. No step makes a subnormal number."""
    lanes = type_of(halves)[1]

    def whole(value: int) -> Expr:
        return number(value, "int32", lanes)

    bits = code.let(convert(tirx.reinterpret(vector("uint16", lanes), halves), "int32"))
    exponent = code.let(tirx.max(bits >> whole(10) & whole(31), whole(1)))
    mantissa = (bits & whole(0x7FFF)) - (exponent - whole(1) << whole(10))
    # The last exponent gives infinity, and NaN if any bit of the fraction is set.
    special = whole(0x7F800000) | bits & whole(0x3FF)
    power = tirx.Select(tirx.EQ(exponent, whole(31)), special, exponent + whole(127 - 25) << whole(23))
    power = power | (bits & whole(0x8000)) << whole(16)
    return tirx.Mul(convert(mantissa, "float32"), tirx.reinterpret(vector("float32", lanes), power))


def larger(code: TirWriter, x: Expr, bound: Expr) -> Expr:
    """The maximum, in one instruction. A NaN in `x` is kept; one in `bound` may be lost."""
    if code.machine.maximum_keeps_nan and type_of(x)[0].startswith("float"):
        return intrinsic("llvm.maximum", x, bound)
    x, bound = code.let(x), code.let(bound)
    return tirx.Select(tirx.GT(bound, x), bound, x)


def smaller(code: TirWriter, x: Expr, bound: Expr) -> Expr:
    if code.machine.maximum_keeps_nan:
        return intrinsic("llvm.minimum", x, bound)
    x, bound = code.let(x), code.let(bound)
    return tirx.Select(tirx.LT(bound, x), bound, x)


def _keeping_nan(pick: Callable[[TirWriter, Expr, Expr], Expr]) -> Callable[[TirWriter, Expr, Expr], Expr]:
    def function(code: TirWriter, a: Expr, b: Expr) -> Expr:
        b = code.let(b)
        return tirx.Select(tirx.EQ(b, b), pick(code, a, b), b)

    return function


def _clamp(code: TirWriter, x: Expr, low: float, high: float) -> Expr:
    return code.let(smaller(code, larger(code, x, _like(x, low)), _like(x, high)))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = _like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(total, x, _like(x, coefficient))
    return total


def _exp(code: TirWriter, x: Expr) -> Expr:
    """2^(n-1) * 2e^r. At the lower limit the first factor is zero, and at the upper the product overflows."""
    x, lanes = _clamp(code, x, -87.3, 89.0), type_of(x)[1]
    rounder = _like(x, _ROUNDER + 126)
    biased = code.let(multiply_add(x, _like(x, 1 / math.log(2)), rounder))
    n = code.let(tirx.Sub(biased, rounder))
    # ln 2 in two parts, the first short enough for its product with n to be exact.
    r = multiply_add(n, _like(x, -0.693359375), x)
    r = code.let(multiply_add(n, _like(x, 2.12194440e-4), r))
    bits = tirx.reinterpret(vector("uint32", lanes), biased) << number(23, "uint32", lanes)
    return tirx.Mul(_polynomial(r, [2 * c for c in _EXP]), tirx.reinterpret(vector("float32", lanes), bits))


def _odd_ratio(
    code: TirWriter, x: Expr, limit: float, above: Sequence[float], below: Sequence[float]
) -> Expr:
    x = _clamp(code, x, -limit, limit)
    square = code.let(tirx.Mul(x, x))
    return tirx.Div(tirx.Mul(x, _polynomial(square, above)), _polynomial(square, below))


def _truth(condition: Expr, x: Expr) -> Expr:
    return tirx.Select(condition, _like(x, 1), _like(x, 0))


# One for each of ir/functions.py.
VECTOR_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "copy": lambda code, x: x,
    "add": lambda code, a, b: tirx.Add(a, b),
    "subtract": lambda code, a, b: tirx.Sub(a, b),
    "multiply": lambda code, a, b: tirx.Mul(a, b),
    "divide": lambda code, a, b: tirx.Div(a, b),
    "multiply_add": lambda code, a, b, c: multiply_add(a, b, c),
    "subtract_product": lambda code, total, a, b: tirx.Sub(total, tirx.Mul(a, b)),
    "dequantize": lambda code, codes, zero, scale: tirx.Mul(tirx.Sub(codes, zero), scale),
    "at_least": larger,
    "at_most": smaller,
    "maximum": _keeping_nan(larger),
    "minimum": _keeping_nan(smaller),
    "leaky": lambda code, x, slope: tirx.Select(tirx.LT(x, _like(x, 0)), tirx.Mul(x, slope), x),
    "round_small": lambda code, x: tirx.Sub(tirx.Add(x, _like(x, _ROUNDER)), _like(x, _ROUNDER)),
    "to_half": lambda code, x: convert(convert(x, "float16"), "float32"),
    "abs": lambda code, x: intrinsic("llvm.fabs", x),
    "floor": lambda code, x: intrinsic("llvm.floor", x),
    "ceil": lambda code, x: intrinsic("llvm.ceil", x),
    "sqrt": lambda code, x: intrinsic("llvm.sqrt", x),
    "exp": _exp,
    "erf": lambda code, x: _odd_ratio(code, x, *_ERF),
    "tanh": lambda code, x: _clamp(code, _odd_ratio(code, x, *_TANH), -1, 1),
    "less": lambda code, a, b: _truth(tirx.LT(a, b), a),
    "less_equal": lambda code, a, b: _truth(tirx.LE(a, b), a),
    "equal": lambda code, a, b: _truth(tirx.EQ(a, b), a),
    "not_equal": lambda code, a, b: tirx.Select(tirx.EQ(a, b), _like(a, 0), _like(a, 1)),
    "where": lambda code, test, a, b: tirx.Select(tirx.EQ(test, _like(test, 0)), b, a),
}
