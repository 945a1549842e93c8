"""Quantised tensors, kept in whichever integer type the target's dot product wants.

Moving a tensor to another integer type only moves its zero point, so it changes no result.
"""

from dataclasses import dataclass

import numpy as np

from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.nodes import DeclaredCodes, Dequantize, Node, Pad, Weight


@dataclass(frozen=True)
class Quantised:
    """A tensor whose value is (codes - zero) * scale, with one zero point and one scale."""

    codes: Node
    zero: float
    scale: float


@dataclass(frozen=True)
class IntegerWeights:
    """Weights as int8 around zero."""

    codes: Weight
    scales: np.ndarray


def per_tensor(x: Node) -> Quantised | None:
    if not isinstance(x, Dequantize):
        return None
    codes, zero, scale = x.inputs
    if zero.scalar is None or scale.scalar is None or codes.shape != x.shape or codes.dtype == "int32":
        return None
    return Quantised(codes, zero.scalar, scale.scalar)


def integer_weights(b: NodeBuilder, weights: Node, shared_axes: list[int]) -> IntegerWeights | None:
    """Return None unless the weights fit int8, and their scales do not vary along `shared_axes`."""
    parts = [part for part in weights.inputs if isinstance(part, Weight)]
    if not isinstance(weights, Dequantize) or len(parts) < 3:
        return None
    codes, zero, scale = (part.array for part in parts)
    if codes.dtype.itemsize > 1 or any(scale.shape[axis] > 1 for axis in shared_axes):
        return None
    centred = codes.astype("int16") - zero.astype("int16")
    if centred.min() < -128 or centred.max() > 127:
        return None
    return IntegerWeights(b.weight(centred.astype("int8"), parts[0].name), scale.astype("float32"))


def _shift(b: NodeBuilder, declared: str, zero: float) -> float:
    """What to add to codes of the declared type to get the ones that we store."""
    stored = b.traits.codes
    return -zero if stored == "int16" else np.iinfo(stored).min - np.iinfo(declared).min


def for_dot(b: NodeBuilder, x: Quantised) -> Quantised:
    stored = b.traits.codes
    if x.codes.dtype == stored:
        return x
    shift = _shift(b, x.codes.dtype, x.zero)
    return Quantised(b.apply("add", x.codes, shift, dtype=stored), x.zero + shift, x.scale)


def as_stored(b: NodeBuilder, codes: Node, zero: Node) -> tuple[Node, Node]:
    """As `for_dot`, with a zero point that may be known only at run time."""
    if isinstance(codes, DeclaredCodes):
        zero, codes = b.wide.apply("add", zero, codes.shift), codes.inputs[0]
    if codes.dtype == b.traits.codes:
        return codes, zero
    shift = _shift(b, codes.dtype, zero.scalar or 0)
    return b.apply("add", codes, shift, dtype=b.traits.codes), b.wide.apply("add", zero, shift)


def quantize(b: NodeBuilder, x: Node, scale: Node, zero: Node, declared: str) -> Node:
    limits = np.iinfo(declared)
    shift = _shift(b, declared, zero.scalar or 0) if zero.size == 1 else 0.0
    stored = b.traits.codes if zero.size == 1 else declared
    source = per_tensor(x)
    if (
        source
        and source.codes.dtype == stored != "int16"
        and (source.scale, source.zero - shift) == (scale.scalar, zero.scalar)
    ):
        codes = source.codes
    elif isinstance(x, Pad) and x.fill == 0 and zero.scalar is not None and (scale.scalar or 0) > 0:
        # Padding the codes lets the producer write them in place, with no pass over floats between.
        (part,) = x.inputs[0].inputs
        codes = quantize(b, part, scale, zero, declared).inputs[0]
        codes = b.pad(codes, x.before, x.shape, zero.scalar + shift, x.steps)
    else:
        # Clipping comes first because the rounding is only good for small numbers.
        steps = b.wide.apply("divide", x, scale)
        steps = b.wide.apply("maximum", steps, b.apply("subtract", limits.min, zero))
        steps = b.wide.apply("minimum", steps, b.apply("subtract", limits.max, zero))
        codes = b.apply("add", b.wide.apply("round_small", steps), b.apply("add", zero, shift), dtype=stored)
    # This is computed only if something other than `dequantize` reads it.
    operands = [codes, b.reshape(b.number(shift), (1,) * len(codes.shape))]
    return b.add(DeclaredCodes, operands, codes.shape, codes.lane, declared, function="subtract", shift=shift)


def dequantize(b: NodeBuilder, codes: Node, scale: Node, zero: Node) -> Node:
    if isinstance(codes, DeclaredCodes):
        zero, codes = b.apply("add", zero, codes.shift), codes.inputs[0]
    return b.apply("dequantize", codes, zero, scale)
