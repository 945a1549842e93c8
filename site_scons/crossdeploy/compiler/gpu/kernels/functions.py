"""Functions of floats that kernels call, in the C that OpenCL and GLSL have in common."""

# The parameters of each, and its body. Those that it calls come before it.
FUNCTIONS = {
    "f_at_least": ("x low", "return x < low ? low : x;"),
    "f_at_most": ("x high", "return x > high ? high : x;"),
    "f_maximum": ("a b", "return a > b || isnan(a) ? a : b;"),
    "f_minimum": ("a b", "return a < b || isnan(a) ? a : b;"),
    "f_leaky": ("x slope", "return x < 0.0f ? x * slope : x;"),
    # Drivers build tanh from exponentials, which overflow, and which cancel near zero.
    "f_tanh": (
        "x",
        "float s = x * x; return s < 0.01f ? x + x * s * (s * 0.13333333f - 0.33333333f)"
        " : s > 100.0f ? sign(x) : tanh(x);",
    ),
    # Taylor's series near zero, and formula 7.1.26 of Abramowitz and Stegun elsewhere.
    "f_erf": (
        "x",
        "float s = x * x, t = 1.0f / (1.0f + 0.3275911f * fabs(x));"
        " float p = 0.254829592f + t * (-0.284496736f + t * (1.421413741f"
        " + t * (-1.453152027f + t * 1.061405429f)));"
        " return s < 0.01f ? x * (1.12837917f + s * (s * 0.112837917f - 0.376126389f))"
        " : sign(x) * (1.0f - t * p * exp(-s));",
    ),
    "f_sigmoid": ("x", "return 1.0f / (1.0f + exp(-x));"),
    "f_fmod": ("a b", "return isinf(b) && !isinf(a) ? a : a - b * trunc(a / b);"),
    "f_log1p": ("x", "return fabs(x) < 1e-3f ? x - 0.5f * x * x : log(1.0f + x);"),
    "f_log10": ("x", "return log(x) * 0.434294482f;"),
    # GLSL leaves pow undefined unless its base is positive.
    "f_pow": (
        "x y",
        "float size = y == 0.0f ? 1.0f : x == 0.0f ? (y > 0.0f ? 0.0f : FLOAT_OF(0x7f800000u))"
        " : pow(fabs(x), y); float odd = y - 2.0f * floor(y * 0.5f);"
        " return !(x < 0.0f) || odd == 0.0f ? size : odd == 1.0f ? -size : FLOAT_OF(0x7fc00000u);",
    ),
}


def definitions(text: str) -> list[str]:
    """Of the functions that some source text calls."""
    return [
        f"float {name}({', '.join(f'float {word}' for word in parameters.split())}) {{ {body} }}"
        for name, (parameters, body) in FUNCTIONS.items()
        if f"{name}(" in text
    ]
