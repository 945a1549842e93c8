"""Converters for Pad and for operators that clip, which TVM's lower to plain loops that lose NaN."""

from __future__ import annotations

from typing import Any

import numpy as np
from tvm import relax

from crossdeploy.compiler.frontend.converters.operands import (
    Attributes,
    Converter,
    dtype_of,
    is_constant,
    is_float,
    number,
    suits_our_kernels,
)


def _pad(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    """Only padding with one constant gets this far."""
    x, pads, fill = inputs[0], inputs[1], next(iter(inputs[2:]), None)
    if dtype_of(x) not in ("float32", "float16"):
        return NotImplemented  # the operator's fill is a double, which cannot hold every integer
    widths = pads.value.numpy().reshape(2, -1).T.ravel().tolist()
    return relax.op.nn.pad(x, widths, "constant", 0.0 if fill is None else float(fill.value.numpy().item()))


def bounded(builder: relax.BlockBuilder, x: Any, low: Any = None, high: Any = None) -> Any:
    """Clip, keeping NaN. Our kernels do; TVM's maximum and minimum lose it from their first operand."""
    result = x = builder.normalize(x)
    if low is not None:
        result = relax.op.maximum(result, low)
    if high is not None:
        result = relax.op.minimum(result, high)
    if is_float(x) and not suits_our_kernels(builder.normalize(result)):
        return relax.op.where(relax.op.isnan(x), x, result)
    return result


def _clip(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    x, low, high = [*inputs, None, None][:3]
    if not is_float(x):
        return bounded(builder, x, low, high)

    def bound(given: Any, sign: int) -> Any:
        """One that is left out is the largest finite number, and one that is NaN is no bound."""
        if given is None:
            return number(sign * float(np.finfo(dtype_of(x)).max), x)
        if is_constant(given) and not np.isnan(given.value.numpy()).any():
            return given
        return relax.op.where(relax.op.isnan(given), number(sign * np.inf, x), given)

    return bounded(builder, x, bound(low, -1), bound(high, 1))


def _relu(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    (x,) = inputs
    return relax.op.nn.relu(x) if suits_our_kernels(x) else bounded(builder, x, number(0, x))


def _hard_sigmoid(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    (x,) = inputs
    if suits_our_kernels(x):
        return NotImplemented
    line = x * number(attributes["alpha"], x) + number(attributes["beta"], x)
    return bounded(builder, line, number(0, x), number(1, x))


CONVERTERS: dict[str, Converter] = {
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "Max": lambda builder, inputs, attributes: bounded(builder, inputs[0], low=inputs[1]),
    "Min": lambda builder, inputs, attributes: bounded(builder, inputs[0], high=inputs[1]),
    "Pad": _pad,
    "Relu": _relu,
}
