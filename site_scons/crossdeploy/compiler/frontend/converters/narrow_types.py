"""Types that no kernel computes in: bfloat16, floats of 8 bits or fewer, and integers of 4 or 2 bits.

Their values are held in the next plain type. Only a cast to one of them has work to do: it rounds.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np
from tvm import relax, te, tirx

from crossdeploy.model.onnx.values import Unsupported


def carrier(dtype: np.dtype) -> np.dtype:
    """Return the type that holds a tensor of this type."""
    if dtype.isbuiltin == 1:
        return dtype
    return np.dtype("float32" if "float" in dtype.name else "uint8" if "uint" in dtype.name else "int8")


def cast(builder: relax.BlockBuilder, x: Any, dtype: np.dtype, saturate: bool) -> Any:
    if "e8m0" in dtype.name:
        raise Unsupported(f"it rounds to {dtype.name}")

    def kernel(data: te.Tensor) -> te.Tensor:
        if "float" in dtype.name:
            return te.compute(data.shape, lambda *i: _rounded(data[i].astype("float32"), dtype, saturate))
        return te.compute(data.shape, lambda *i: _wrapped(data[i].astype("int32"), dtype))

    return builder.emit_te(kernel, x, primfunc_name_hint="narrow")


def _wrapped(x: Any, dtype: np.dtype) -> Any:
    limits = ml_dtypes.iinfo(dtype)
    return (((x - int(limits.min)) & (2**limits.bits - 1)) + int(limits.min)).astype(carrier(dtype).name)


def _rounded(x: Any, dtype: np.dtype, saturate: bool) -> Any:
    def real(value: Any) -> Any:
        return tirx.const(float(value), "float32")

    limits = ml_dtypes.finfo(dtype)
    power = tirx.reinterpret("float32", tirx.reinterpret("int32", x) & 0x7F800000)
    step = tirx.max(power, real(limits.smallest_normal)) * real(limits.eps)
    nearest = tirx.Select(tirx.abs(x) < real(math.inf), tirx.nearbyint(x / step) * step, x)
    # Only floats of 8 bits may saturate. Otherwise, what is too large is what the type makes of infinity.
    beyond = limits.max if saturate and limits.bits == 8 else np.float32(math.inf).astype(dtype)
    below = tirx.Select(nearest < real(limits.min), real(-float(beyond)), nearest)
    return tirx.Select(nearest > real(limits.max), real(beyond), below)
