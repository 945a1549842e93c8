"""Relax's operators in terms of our nodes. Whatever is not here is left to TVM's generic code."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.functions import FUNCTIONS
from crossdeploy.compiler.ir.nodes import Node, NoKernel, Normalisation, Softmax, Weight
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.ir.views import Shape
from crossdeploy.compiler.passes import products, quantisation, windows
from crossdeploy.compiler.passes.padding import unpadded
from crossdeploy.core.sizes import exact_quotient, minimum, product, slice_span


@dataclass(frozen=True)
class OperatorCall:
    """Tensors among its arguments are nodes, sizes are ours, and other numbers are Python's."""

    name: str
    args: list[Any]
    attrs: Any
    shape: Shape  # of the (first) result
    dtype: str


Rule = Callable[[NodeBuilder, OperatorCall], Node | list[Node]]
RULES: dict[str, Rule] = {}
_MOVES = ("reshape", "flatten", "squeeze", "expand_dims", "permute_dims")
_TRUTHS: dict[str, Callable[..., Node]] = {
    "less": lambda b, x, y: b.apply("less", x, y),
    "less_equal": lambda b, x, y: b.apply("less_equal", x, y),
    "greater": lambda b, x, y: b.apply("less", y, x),
    "greater_equal": lambda b, x, y: b.apply("less_equal", y, x),
    "equal": lambda b, x, y: b.apply("equal", x, y),
    "not_equal": lambda b, x, y: b.apply("not_equal", x, y),
    "isnan": lambda b, x: b.apply("not_equal", x, x),
    "logical_and": lambda b, x, y: b.apply("multiply", x, y),
    "logical_or": lambda b, x, y: b.apply("maximum", x, y),
    "logical_not": lambda b, x: b.apply("subtract", 1, x),
}
# The operators that we also take when their result is not a float.
ANY_TYPE = {*_MOVES, *_TRUTHS, "quantize", "broadcast_to", "strided_slice"}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NoKernel(otherwise)


def _ints(values: Any) -> tuple[int, ...]:
    return tuple(int(value) for value in values)


def _on_axis(b: NodeBuilder, values: Node, x: Node, axis: int) -> Node:
    """One value, or one for each index of an axis of `x`, shaped to broadcast against it."""
    rank = len(x.shape)
    fits = values.size == 1 or (-rank <= axis < rank and values.size == x.shape[axis])
    _require(fits, "its parameters vary along more than one axis")
    return b.reshape(values, [values.size if other == axis % rank else 1 for other in range(rank)])


@_rule(*FUNCTIONS)  # a later rule for the same name wins
def _elementwise(b: NodeBuilder, call: OperatorCall) -> Node:
    return b.apply(call.name, *call.args)


@_rule(*_TRUTHS)
def _truth(b: NodeBuilder, call: OperatorCall) -> Node:
    return _TRUTHS[call.name](replace(b, dtype="uint8"), *call.args)


def _sigmoid(b: NodeBuilder, x: Node) -> Node:
    return b.apply("divide", 1, b.apply("add", b.apply("exp", b.apply("multiply", x, -1)), 1))


def _gate(b: NodeBuilder, x: Node, curve: Node) -> Node:
    return b.apply("multiply", x, b.apply("add", b.apply("multiply", curve, 0.5), 0.5))


def _gelu_tanh(b: NodeBuilder, call: OperatorCall) -> Node:
    x, slope = call.args[0], math.sqrt(2 / math.pi)
    factor = b.apply("add", b.apply("multiply", b.apply("multiply", x, x), 0.044715 * slope), slope)
    return _gate(b, x, b.apply("tanh", b.apply("multiply", x, factor)))


RULES |= {
    "negative": lambda b, call: b.apply("multiply", call.args[0], -1),
    "square": lambda b, call: b.apply("multiply", call.args[0], call.args[0]),
    "rsqrt": lambda b, call: b.apply("divide", 1, b.apply("sqrt", call.args[0])),
    "sigmoid": lambda b, call: _sigmoid(b, call.args[0]),
    "clip": lambda b, call: b.apply("minimum", b.apply("maximum", *call.args[:2]), call.args[2]),
    "nn.relu": lambda b, call: b.apply("maximum", call.args[0], 0),
    "nn.leakyrelu": lambda b, call: b.apply("leaky", call.args[0], float(call.attrs.alpha)),
    "nn.prelu": lambda b, call: b.apply(
        "leaky", call.args[0], _on_axis(b, call.args[1], call.args[0], call.attrs.axis)
    ),
    "nn.silu": lambda b, call: b.apply("multiply", call.args[0], _sigmoid(b, call.args[0])),
    "nn.gelu": lambda b, call: _gate(
        b, call.args[0], b.apply("erf", b.apply("multiply", call.args[0], math.sqrt(0.5)))
    ),
    "nn.gelu_tanh": _gelu_tanh,
    "matmul": lambda b, call: b.reshape(products.matmul(b, *call.args), call.shape),
    "broadcast_to": lambda b, call: b.broadcast(call.args[0], call.shape),
    "concat": lambda b, call: b.concat(call.args[0], int(call.attrs.axis or 0) % len(call.shape)),
}


@_rule("power")
def _power(b: NodeBuilder, call: OperatorCall) -> Node:
    x, exponent = call.args
    _require(exponent.scalar in (2, 3), "its exponent is not 2 or 3")
    square = b.apply("multiply", x, x)
    return b.reshape(square if exponent.scalar == 2 else b.apply("multiply", square, x), call.shape)


@_rule("astype")
def _astype(b: NodeBuilder, call: OperatorCall) -> Node:
    x = call.args[0]
    if x.dtype == "float32" and call.dtype == "float16":
        if isinstance(x, Weight):
            with np.errstate(over="ignore"):
                return b.weight(x.array.astype("float16"), x.name)
        return b.apply("to_half", x)
    sums = x.dtype == "int32" and call.dtype == "float32" and not isinstance(x, Weight)
    _require(sums or x.dtype in ("float32", "float16", "int8", "uint8"), f"its operand is {x.dtype}")
    # Whatever reads a half widens it.
    return x if x.dtype.startswith("float") else b.copy(x, dtype=b.dtype)


@_rule("quantize", "dequantize")
def _quantisation(b: NodeBuilder, call: OperatorCall) -> Node:
    x = call.args[0]
    scale, zero = (_on_axis(b, part, x, int(call.attrs.axis)) for part in call.args[1:])
    if call.name == "dequantize":
        _require(x.dtype in ("int8", "uint8", "int32"), f"its codes are {x.dtype}")
        return quantisation.dequantize(b, x, scale, zero)
    _require(
        call.dtype in ("int8", "uint8") and x.dtype.startswith("float"),
        f"it turns {x.dtype} into {call.dtype}",
    )
    return quantisation.quantize(b, x, scale, zero, call.dtype)


@_rule("reshape", "flatten", "squeeze", "expand_dims")
def _reshape(b: NodeBuilder, call: OperatorCall) -> Node:
    return b.reshape(call.args[0], call.shape)


@_rule("permute_dims")
def _permute(b: NodeBuilder, call: OperatorCall) -> Node:
    rank = len(call.shape)
    order = range(rank)[::-1] if call.attrs.axes is None else _ints(call.attrs.axes)
    return b.permute(call.args[0], [axis % rank for axis in order])


@_rule("stack")
def _stack(b: NodeBuilder, call: OperatorCall) -> Node:
    axis = int(call.attrs.axis or 0) % len(call.shape)
    layer = (*call.shape[:axis], 1, *call.shape[axis + 1 :])
    return b.concat([b.reshape(x, layer) for x in call.args[0]], axis)


@_rule("strided_slice")
def _slice(b: NodeBuilder, call: OperatorCall) -> Node:
    x, axes, starts, ends, *steps = call.args
    for axis, start, end, step in zip(
        axes, starts, ends, steps[0] if steps else [1] * len(axes), strict=True
    ):
        axis %= len(x.shape)
        span = (
            (start, call.shape[axis])
            if call.attrs.assume_inbound
            else slice_span(x.shape[axis], start, end, step)
        )
        x = b.slice(x, axis, span[0], span[1], step)
    return x


@_rule("split")
def _split(b: NodeBuilder, call: OperatorCall) -> list[Node]:
    x, where = call.args[0], call.attrs.indices_or_sections
    axis = int(call.attrs.axis) % len(x.shape)
    if np.iterable(where):
        edges = [0, *_ints(where), x.shape[axis]]
    else:
        edges = [minimum(part * call.shape[axis], x.shape[axis]) for part in range(int(where) + 1)]
    spans = (slice_span(x.shape[axis], start, end, 1) for start, end in itertools.pairwise(edges))
    return [b.slice(x, axis, start, count) for start, count in spans]


@_rule("nn.pad")
def _pad(b: NodeBuilder, call: OperatorCall) -> Node:
    widths = _ints(call.attrs.pad_width)
    _require(call.attrs.pad_mode == "constant" and min(widths) >= 0, "it does not pad with a constant")
    return b.pad(call.args[0], widths[::2], call.shape, float(call.attrs.pad_value))


@_rule("image.resize2d")
def _resize(b: NodeBuilder, call: OperatorCall) -> Node:
    """Nearest-neighbour upsampling by whole factors, which is a view."""
    x, attrs = call.args[0], call.attrs
    mode, rounding = attrs.coordinate_transformation_mode, attrs.rounding_method
    centred = mode in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    repeats = attrs.method == "nearest_neighbor" and (centred or (mode, rounding) == ("asymmetric", "floor"))
    _require(attrs.layout == "NCHW" and repeats, "it interpolates")
    batch, channels, height, width = x.shape
    down, across = exact_quotient(call.shape[2], height), exact_quotient(call.shape[3], width)
    if down is None or across is None:
        raise NoKernel("its factors are not whole numbers")
    spaced = b.reshape(x, (batch, channels, height, 1, width, 1))
    return b.reshape(b.broadcast(spaced, (batch, channels, height, down, width, across)), call.shape)


def _sliding(call: OperatorCall, taps: Shape, layout: str) -> Sliding:
    padding = _ints(call.attrs.padding)
    _require(
        layout in ("NCW", "NCHW", "NCDHW") and call.attrs.out_layout == layout, f"its layout is {layout}"
    )
    _require(min(padding) >= 0, "its padding is negative")
    return Sliding(
        taps, _ints(call.attrs.strides), _ints(call.attrs.dilation), padding[: len(taps)], call.shape[2:]
    )


def _filters(call: OperatorCall, layouts: tuple[str, ...]) -> Node:
    x, weights = call.args
    _require(call.attrs.kernel_layout in layouts, f"its weights' layout is {call.attrs.kernel_layout}")
    _require(isinstance(weights.size * x.shape[1], int), "its channels or taps are known only at run time")
    return weights


@_rule("nn.conv1d", "nn.conv2d", "nn.conv3d")
def _convolution(b: NodeBuilder, call: OperatorCall) -> Node:
    weights, groups = _filters(call, ("OIW", "OIHW", "OIDHW")), int(call.attrs.groups)
    x, sliding = unpadded(call.args[0], _sliding(call, weights.shape[2:], call.attrs.data_layout), 0)
    if 1 < groups == x.shape[1] == weights.shape[0] and windows.fits(sliding):
        return windows.depthwise(b, x, weights, sliding)
    return products.convolution(b, x, weights, sliding, groups)


@_rule("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose")
def _transposed_convolution(b: NodeBuilder, call: OperatorCall) -> Node:
    weights = _filters(call, ("IOW", "IOHW", "IODHW"))
    sliding = _sliding(call, weights.shape[2:], call.attrs.data_layout)
    return products.transposed_convolution(b, call.args[0], weights, sliding, int(call.attrs.groups))


@_rule("nn.max_pool1d", "nn.max_pool2d", "nn.avg_pool1d", "nn.avg_pool2d")
def _pool(b: NodeBuilder, call: OperatorCall) -> Node:
    sliding = _sliding(call, _ints(call.attrs.pool_size), call.attrs.layout)
    if windows.is_wide_and_global(x := call.args[0], sliding):
        space = list(range(2, len(x.shape)))
        return windows.reduce(b.wide, "max", x, space) if "max" in call.name else windows.mean(b, x, space)
    if "max" in call.name:
        return windows.max_pool(b, *unpadded(call.args[0], sliding, -math.inf))
    after = _ints(call.attrs.padding)[len(sliding.taps) :]
    return windows.average_pool(b, call.args[0], sliding, after if call.attrs.count_include_pad else None)


def _axes(x: Node, given: Any) -> list[int]:
    rank = len(x.shape)
    return list(range(rank)) if given is None else [axis % rank for axis in _ints(given)]


@_rule("sum", "max", "min", "mean", "variance")
def _reduction(b: NodeBuilder, call: OperatorCall) -> Node:
    x, b = call.args[0], b.wide
    axes = _axes(x, call.attrs.axis)
    _require(axes, "it reduces no axis")
    if call.name == "min":
        largest = windows.reduce(b, "max", b.apply("multiply", x, -1), axes)
        return b.reshape(b.apply("multiply", largest, -1), call.shape)
    if call.name == "variance":
        centred = b.apply("subtract", x, windows.mean(b, x, axes))
        x = b.apply("multiply", centred, centred)
    if call.name in ("mean", "variance"):
        return b.reshape(windows.mean(b, x, axes), call.shape)
    return b.reshape(windows.reduce(b, "sum" if call.name == "sum" else "max", x, axes), call.shape)


@_rule("nn.softmax")
def _softmax(b: NodeBuilder, call: OperatorCall) -> Node:
    x = b.along(call.args[0], int(call.attrs.axis) % len(call.shape))
    return b.add(Softmax, [b.private(x)], x.shape, x.lane)


@_rule("nn.layer_norm")
def _layer_norm(b: NodeBuilder, call: OperatorCall) -> Node:
    x, gain, bias = call.args
    axes = _axes(x, call.attrs.axes)
    _require(call.attrs.center and call.attrs.scale, "it has no gain or no bias")
    _require(axes == list(range(axes[0], len(x.shape))), "its axes are not the last")
    rows = b.along(b.reshape(x, (*x.shape[: axes[0]], product(x.shape[axes[0] :]))), axes[0])
    normal = b.wide.add(
        Normalisation, [b.private(rows)], rows.shape, rows.lane, epsilon=float(call.attrs.epsilon)
    )
    return b.apply("add", b.apply("multiply", b.reshape(normal, x.shape), gain), bias)


@_rule("nn.batch_norm")
def _batch_norm(b: NodeBuilder, call: OperatorCall) -> list[Node]:
    _require(call.attrs.center and call.attrs.scale and not call.attrs.training, "it is in training mode")
    x = call.args[0]
    gain, bias, mean, variance = (_on_axis(b, part, x, int(call.attrs.axis)) for part in call.args[1:])
    spread = b.wide.apply("sqrt", b.wide.apply("add", variance, float(call.attrs.epsilon)))
    scaled = b.apply("multiply", b.apply("subtract", x, mean), b.wide.apply("divide", gain, spread))
    return [b.apply("add", scaled, bias), *call.args[3:]]
