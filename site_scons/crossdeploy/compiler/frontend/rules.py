"""Relax's operators in terms of our primitive ones. Whatever is not here is left to TVM."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crossdeploy.compiler.ir.nodes import Builder, Node, Unsupported
from crossdeploy.compiler.ir.sliding import Shape, Sliding
from crossdeploy.compiler.passes import products, quantisation, windows


@dataclass(frozen=True)
class Use:
    """One call of an operator. Tensors among its arguments are nodes, and numbers are Python's."""

    name: str
    args: list[Any]
    attrs: Any
    shape: Shape  # of the (first) result
    dtype: str


Rule = Callable[[Builder, Use], Node | list[Node]]
RULES: dict[str, Rule] = {}
# The operators that we also take when their result is not a float.
ANY_TYPE = {"reshape", "flatten", "squeeze", "expand_dims", "permute_dims", "quantize"}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported


def _ints(values: Any) -> Shape:
    return tuple(int(value) for value in values)


def _on_axis(b: Builder, values: Node, x: Node, axis: int) -> Node:
    """One value, or one for each index of an axis of `x`, shaped to broadcast against it."""
    rank = len(x.shape)
    _require(values.size == 1 or (-rank <= axis < rank and values.size == x.shape[axis]))
    return b.reshape(values, [values.size if other == axis % rank else 1 for other in range(rank)])


@_rule("add", "subtract", "multiply", "divide", "maximum", "minimum", "sqrt", "abs", "exp", "erf", "tanh")
def _elementwise(b: Builder, use: Use) -> Node:
    return b.apply(use.name, *use.args)


def _sigmoid(b: Builder, x: Node) -> Node:
    return b.apply("divide", 1, b.apply("add", b.apply("exp", b.apply("multiply", x, -1)), 1))


def _gate(b: Builder, x: Node, curve: Node) -> Node:
    return b.apply("multiply", x, b.apply("add", b.apply("multiply", curve, 0.5), 0.5))


def _gelu_tanh(b: Builder, use: Use) -> Node:
    x, slope = use.args[0], math.sqrt(2 / math.pi)
    factor = b.apply("add", b.apply("multiply", b.apply("multiply", x, x), 0.044715 * slope), slope)
    return _gate(b, x, b.apply("tanh", b.apply("multiply", x, factor)))


RULES |= {
    "negative": lambda b, use: b.apply("multiply", use.args[0], -1),
    "square": lambda b, use: b.apply("multiply", use.args[0], use.args[0]),
    "rsqrt": lambda b, use: b.apply("divide", 1, b.apply("sqrt", use.args[0])),
    "sigmoid": lambda b, use: _sigmoid(b, use.args[0]),
    "clip": lambda b, use: b.apply("minimum", b.apply("maximum", *use.args[:2]), use.args[2]),
    "nn.relu": lambda b, use: b.apply("maximum", use.args[0], 0),
    "nn.leakyrelu": lambda b, use: b.apply("leaky", use.args[0], float(use.attrs.alpha)),
    "nn.prelu": lambda b, use: b.apply(
        "leaky", use.args[0], _on_axis(b, use.args[1], use.args[0], use.attrs.axis)
    ),
    "nn.silu": lambda b, use: b.apply("multiply", use.args[0], _sigmoid(b, use.args[0])),
    "nn.gelu": lambda b, use: _gate(
        b, use.args[0], b.apply("erf", b.apply("multiply", use.args[0], math.sqrt(0.5)))
    ),
    "nn.gelu_tanh": _gelu_tanh,
    "matmul": lambda b, use: b.reshape(products.matmul(b, *use.args), use.shape),
    "broadcast_to": lambda b, use: b.broadcast(use.args[0], use.shape),
    "concat": lambda b, use: b.concat(use.args[0], int(use.attrs.axis or 0) % len(use.shape)),
}


@_rule("power")
def _power(b: Builder, use: Use) -> Node:
    x, exponent = use.args
    _require(exponent.scalar in (2, 3))
    square = b.apply("multiply", x, x)
    return b.reshape(square if exponent.scalar == 2 else b.apply("multiply", square, x), use.shape)


@_rule("astype")
def _astype(b: Builder, use: Use) -> Node:
    x = use.args[0]
    if x.dtype == "float32" and use.dtype == "float16":
        if x.op == "constant":
            with np.errstate(over="ignore"):
                return b.constant(x.detail.astype("float16"))
        return b.apply("to_half", x)
    _require(x.dtype in ("float32", "float16", "int8", "uint8"))
    # Whatever reads a half widens it.
    return x if x.dtype.startswith("float") else b.copy(x, dtype=b.dtype)


@_rule("quantize", "dequantize")
def _quantisation(b: Builder, use: Use) -> Node:
    x = use.args[0]
    scale, zero = (_on_axis(b, part, x, int(use.attrs.axis)) for part in use.args[1:])
    if use.name == "dequantize":
        _require(x.dtype in ("int8", "uint8", "int32"))
        return quantisation.dequantize(b, x, scale, zero)
    _require(use.dtype in ("int8", "uint8") and x.dtype.startswith("float"))
    return quantisation.quantize(b, x, scale, zero, use.dtype)


@_rule("reshape", "flatten", "squeeze", "expand_dims")
def _reshape(b: Builder, use: Use) -> Node:
    return b.reshape(use.args[0], use.shape)


@_rule("permute_dims")
def _permute(b: Builder, use: Use) -> Node:
    rank = len(use.shape)
    order = range(rank)[::-1] if use.attrs.axes is None else _ints(use.attrs.axes)
    return b.permute(use.args[0], [axis % rank for axis in order])


@_rule("stack")
def _stack(b: Builder, use: Use) -> Node:
    axis = int(use.attrs.axis or 0) % len(use.shape)
    layer = (*use.shape[:axis], 1, *use.shape[axis + 1 :])
    return b.concat([b.reshape(x, layer) for x in use.args[0]], axis)


@_rule("strided_slice")
def _slice(b: Builder, use: Use) -> Node:
    x, axes, starts, ends, *steps = use.args
    cuts = [slice(None)] * len(x.shape)
    for axis, *cut in zip(axes, starts, ends, steps[0] if steps else [1] * len(axes), strict=True):
        cuts[axis] = slice(*cut)
    return b.slice(x, cuts)


@_rule("split")
def _split(b: Builder, use: Use) -> list[Node]:
    x, where = use.args[0], use.attrs.indices_or_sections
    axis = int(use.attrs.axis) % len(x.shape)
    if hasattr(where, "__len__"):
        edges = [0, *_ints(where), x.shape[axis]]
    else:
        edges = [part * use.shape[axis] for part in range(int(where) + 1)]
    cuts = [slice(edges[part], edges[part + 1]) for part in range(len(edges) - 1)]
    return [
        b.slice(x, [cut if other == axis else slice(None) for other in range(len(x.shape))]) for cut in cuts
    ]


@_rule("image.resize2d")
def _resize(b: Builder, use: Use) -> Node:
    """Nearest-neighbour upsampling by whole factors, which is a view."""
    x, attrs = use.args[0], use.attrs
    mode, rounding = attrs.coordinate_transformation_mode, attrs.rounding_method
    centred = mode in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    _require(attrs.layout == "NCHW" and attrs.method == "nearest_neighbor")
    _require(centred or (mode, rounding) == ("asymmetric", "floor"))
    batch, channels, height, width = x.shape
    _require(use.shape[2] % height == 0 and use.shape[3] % width == 0)
    repeated = (batch, channels, height, use.shape[2] // height, width, use.shape[3] // width)
    return b.reshape(b.broadcast(b.reshape(x, (batch, channels, height, 1, width, 1)), repeated), use.shape)


def _sliding(use: Use, taps: Shape, layout: str) -> Sliding:
    before = _ints(use.attrs.padding)[: len(taps)]
    _require(layout in ("NCW", "NCHW", "NCDHW") and use.attrs.out_layout == layout)
    _require(min(_ints(use.attrs.padding)) >= 0)
    return Sliding(taps, _ints(use.attrs.strides), _ints(use.attrs.dilation), before, use.shape[2:])


def convolution_window(use: Use) -> Sliding:
    _require(use.attrs.kernel_layout in ("OIW", "OIHW", "OIDHW"))
    return _sliding(use, use.args[1].shape[2:], use.attrs.data_layout)


@_rule("nn.conv1d", "nn.conv2d", "nn.conv3d")
def _convolution(b: Builder, use: Use) -> Node:
    (x, weights), groups = use.args, int(use.attrs.groups)
    sliding = convolution_window(use)
    if 1 < groups == x.shape[1] == weights.shape[0] and windows.fits(sliding):
        return windows.depthwise(b, x, weights, sliding)
    return products.convolution(b, x, weights, sliding, groups)


@_rule("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose")
def _transposed_convolution(b: Builder, use: Use) -> Node:
    x, weights = use.args
    _require(use.attrs.kernel_layout in ("IOW", "IOHW", "IODHW"))
    sliding = _sliding(use, weights.shape[2:], use.attrs.data_layout)
    return products.transposed_convolution(b, x, weights, sliding, int(use.attrs.groups))


@_rule("nn.max_pool1d", "nn.max_pool2d", "nn.avg_pool1d", "nn.avg_pool2d")
def _pool(b: Builder, use: Use) -> Node:
    sliding = _sliding(use, _ints(use.attrs.pool_size), use.attrs.layout)
    if "max" in use.name:
        return windows.max_pool(b, use.args[0], sliding)
    after = _ints(use.attrs.padding)[len(sliding.taps) :]
    return windows.average_pool(b, use.args[0], sliding, after if use.attrs.count_include_pad else None)


def _axes(x: Node, given: Any) -> list[int]:
    rank = len(x.shape)
    return list(range(rank)) if given is None else [axis % rank for axis in _ints(given)]


@_rule("sum", "max", "mean", "variance")
def _reduction(b: Builder, use: Use) -> Node:
    x, wide = use.args[0], replace(b, dtype="float32")
    axes = _axes(x, use.attrs.axis)
    _require(axes)
    if use.name == "variance":
        centred = wide.apply("subtract", x, windows.mean(wide, x, axes))
        x = wide.apply("multiply", centred, centred)
    result = (
        windows.reduce(wide, use.name, x, axes) if use.name in ("sum", "max") else windows.mean(wide, x, axes)
    )
    return b.reshape(result, use.shape)


@_rule("nn.softmax")
def _softmax(b: Builder, use: Use) -> Node:
    x = b.along(use.args[0], int(use.attrs.axis) % len(use.args[0].shape))
    powers = b.apply("exp", b.apply("subtract", x, b.reduce("row_max", x)))
    return b.apply("divide", powers, b.reduce("row_sum", powers))


@_rule("nn.layer_norm")
def _layer_norm(b: Builder, use: Use) -> Node:
    (x, gain, bias), wide = use.args, replace(b, dtype="float32")
    axes = _axes(x, use.attrs.axes)
    _require(use.attrs.center and use.attrs.scale and axes == list(range(axes[0], len(x.shape))))
    x = b.along(x, len(x.shape) - 1)
    centred = wide.apply("subtract", x, windows.mean(wide, x, axes))
    variance = windows.mean(wide, wide.apply("multiply", centred, centred), axes)
    spread = wide.apply("sqrt", wide.apply("add", variance, float(use.attrs.epsilon)))
    return b.apply("add", b.apply("multiply", b.apply("divide", centred, spread), gain), bias)


@_rule("nn.batch_norm")
def _batch_norm(b: Builder, use: Use) -> list[Node]:
    _require(use.attrs.center and use.attrs.scale and not use.attrs.training)
    x, wide = use.args[0], replace(b, dtype="float32")
    gain, bias, mean, variance = (_on_axis(b, part, x, int(use.attrs.axis)) for part in use.args[1:])
    factor = wide.apply(
        "divide", gain, wide.apply("sqrt", wide.apply("add", variance, float(use.attrs.epsilon)))
    )
    return [b.apply("add", b.apply("multiply", b.apply("subtract", x, mean), factor), bias), *use.args[3:]]


@_rule("pad")
def _pad(b: Builder, use: Use) -> Node:
    x, before, fill = use.args
    return b.pad(x, before, use.shape, fill)
