"""The elementwise functions that formulas are made of. All take and give float32; a truth value is 0 or 1.

A Relax operator with the name of one of these is computed by it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScalarFunction:
    source: str  # in the C that OpenCL and GLSL have in common
    cost: int = 1  # roughly, in a CPU's vector instructions


FUNCTIONS = {
    "copy": ScalarFunction("{}", 0),
    "add": ScalarFunction("{} + {}"),
    "subtract": ScalarFunction("{} - {}"),
    "multiply": ScalarFunction("{} * {}"),
    "divide": ScalarFunction("{} / {}", 8),
    "multiply_add": ScalarFunction("{} * {} + {}"),
    "subtract_product": ScalarFunction("{} - {} * {}", 3),  # of whole numbers: a CPU keeps it exact, in int32
    "dequantize": ScalarFunction("({} - {}) * {}"),
    "at_least": ScalarFunction("f_at_least({}, {})"),
    "at_most": ScalarFunction("f_at_most({}, {})"),
    "maximum": ScalarFunction("f_maximum({}, {})"),
    "minimum": ScalarFunction("f_minimum({}, {})"),
    "leaky": ScalarFunction("f_leaky({}, {})"),
    "round_small": ScalarFunction("rint({})"),
    "to_half": ScalarFunction("TO_HALF({})"),
    "abs": ScalarFunction("fabs({})"),
    "floor": ScalarFunction("floor({})"),
    "ceil": ScalarFunction("ceil({})"),
    "sqrt": ScalarFunction("sqrt({})", 8),
    "exp": ScalarFunction("exp({})", 13),
    "erf": ScalarFunction("f_erf({})", 20),
    "tanh": ScalarFunction("f_tanh({})", 20),
    "less": ScalarFunction("{} < {} ? 1.0f : 0.0f"),
    "less_equal": ScalarFunction("{} <= {} ? 1.0f : 0.0f"),
    "equal": ScalarFunction("{} == {} ? 1.0f : 0.0f"),
    "not_equal": ScalarFunction("{0} == {1} && !isnan({0}) ? 0.0f : 1.0f"),
    "where": ScalarFunction("{} != 0.0f ? {} : {}"),
}
