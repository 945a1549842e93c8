"""Converters for Pad, Clip, Min and Max, which TVM's lower to plain loops."""

from __future__ import annotations

from typing import Any

import numpy as np
from tvm import relax

from crossdeploy.compiler.frontend.converters.operands import (
    Attributes,
    Converter,
    dtype_of,
    is_float,
    number,
)


def _pad(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    """Only padding with one constant gets this far."""
    x, pads, fill = inputs[0], inputs[1], next(iter(inputs[2:]), None)
    if dtype_of(x) not in ("float32", "float16"):
        return NotImplemented  # the operator's fill is a double, which cannot hold every integer
    widths = pads.value.numpy().reshape(2, -1).T.ravel().tolist()
    return relax.op.nn.pad(x, widths, "constant", 0.0 if fill is None else float(fill.value.numpy().item()))


def _clip(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    x, *bounds = inputs
    for bound, none, pick in zip(
        bounds, (-np.inf, np.inf), (relax.op.maximum, relax.op.minimum), strict=False
    ):
        if bound is not None:  # a bound that is NaN is no bound either
            x = pick(
                x,
                relax.op.where(relax.op.isnan(bound), number(none, bound), bound)
                if is_float(bound)
                else bound,
            )
    return x


CONVERTERS: dict[str, Converter] = {
    "Clip": _clip,
    "Max": lambda builder, inputs, attributes: relax.op.maximum(*inputs),
    "Min": lambda builder, inputs, attributes: relax.op.minimum(*inputs),
    "Pad": _pad,
}
