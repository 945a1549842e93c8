"""Quantised tensors, kept in whichever integer type the CPU's dot product wants.

Moving a tensor to another integer type only moves its zero point, so it changes no result.
"""

from dataclasses import dataclass

import numpy as np

from crossdeploy.compiler.ir.nodes import Builder, Node


@dataclass(frozen=True)
class Quantised:
    """A tensor whose value is (codes - zero) * scale, with one zero point and one scale."""

    codes: Node
    zero: float
    scale: float


def per_tensor(x: Node) -> Quantised | None:
    if x.op != "dequantize":
        return None
    codes, zero, scale = x.inputs
    if zero.scalar is None or scale.scalar is None or codes.shape != x.shape or codes.dtype == "int32":
        return None
    return Quantised(codes, zero.scalar, scale.scalar)


def integer_weights(weights: Node, shared_axes: list[int]) -> tuple[np.ndarray, np.ndarray] | None:
    """Weights as int8 around zero, and their scales, if those do not vary along `shared_axes`."""
    if weights.op != "dequantize" or any(part.op != "constant" for part in weights.inputs):
        return None
    codes, zero, scale = (part.detail for part in weights.inputs)
    if codes.dtype.itemsize > 1 or any(scale.shape[axis] > 1 for axis in shared_axes):
        return None
    centred = codes.astype("int16") - zero.astype("int16")
    if centred.min() < -128 or centred.max() > 127:
        return None
    return centred.astype("int8"), scale.astype("float32")


def _shift(b: Builder, declared: str, zero: float) -> float:
    """What to add to codes of the declared type to get the ones that we store."""
    stored = b.machine.dot.activation
    return -zero if stored == "int16" else np.iinfo(stored).min - np.iinfo(declared).min


def for_dot(b: Builder, x: Quantised) -> Quantised:
    stored = b.machine.dot.activation
    if x.codes.dtype == stored:
        return x
    shift = _shift(b, x.codes.dtype, x.zero)
    return Quantised(b.apply("add", x.codes, shift, dtype=stored), x.zero + shift, x.scale)


def quantize(b: Builder, x: Node, scale: Node, zero: Node, declared: str) -> Node:
    limits = np.iinfo(declared)
    shift = 0.0 if zero.scalar is None else _shift(b, declared, zero.scalar)
    stored = declared if zero.scalar is None else b.machine.dot.activation
    source = per_tensor(x)
    if (
        source
        and source.codes.dtype == stored != "int16"
        and (source.scale, source.zero - shift) == (scale.scalar, zero.scalar)
    ):
        codes = source.codes
    else:
        # Clipping comes first because `round` is only good for small numbers.
        steps = b.apply("divide", x, scale, dtype="float32")
        steps = b.apply("maximum", steps, b.apply("subtract", limits.min, zero), dtype="float32")
        steps = b.apply("minimum", steps, b.apply("subtract", limits.max, zero), dtype="float32")
        rounded = b.apply("round", steps, dtype="float32")
        codes = b.apply("add", rounded, b.apply("add", zero, shift), dtype=stored)
    # This is computed only if something other than `dequantize` reads it.
    result = b.apply("subtract", codes, shift, dtype=declared)
    result.detail = shift
    return result


def dequantize(b: Builder, codes: Node, scale: Node, zero: Node) -> Node:
    if codes.op == "subtract" and codes.detail is not None:
        codes, zero = codes.inputs[0], b.apply("add", zero, codes.detail)
    return b.apply("dequantize", codes, zero, scale)
