"""Calls that stand for products and look-ups on quantised weights, which Relax has no operators for.

Each has a rule that makes our integer kernels of it, and a plain form for a target that lacks them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax

from crossdeploy.compiler.frontend.converters.operands import (
    Attributes,
    Converter,
    is_constant,
    packed_function,
    shape_of,
)
from crossdeploy.compiler.frontend.guarded import valid_indices
from crossdeploy.compiler.frontend.layers import named_weight, weight_name
from crossdeploy.model.onnx import blocks
from crossdeploy.model.onnx.blocks import Blocks, unpack_bits

BLOCK_PRODUCT, BLOCK_LOOKUP, INTEGER_PRODUCT, INTEGER_CONVOLUTION = (
    f"crossdeploy.integer.{name}" for name in ("block_product", "block_lookup", "product", "convolution")
)


def integer_call(value: relax.Expr) -> str:
    """Return nothing unless the expression is one of these calls."""
    name = packed_function(value)
    return name if name.startswith("crossdeploy.integer.") else ""


def blocks_of(call: relax.Call) -> tuple[Blocks, str]:
    """Return the weights of a block product or look-up, and their name."""
    _, _, settings, *parts = call.args
    arrays = [np.from_dlpack(part.value) for part in parts]
    return Blocks.from_operands(arrays, {"bits": int(settings.values[0])}), weight_name(parts[0])


def _block_product(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    x, *weights = inputs
    # With two digits of 8 bits for each activation, the result is as good as one in float.
    digits = 1 if attributes["accuracy_level"] == blocks.EIGHT_BIT_ACTIVATIONS else 2
    result = relax.TensorType([*shape_of(x)[:-1], attributes["N"]], "float32")
    settings = relax.ShapeExpr([attributes["bits"], digits])
    return relax.op.call_pure_packed(BLOCK_PRODUCT, x, settings, *weights, ty_args=result)


def _block_lookup(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    codes, indices, *others = inputs
    indices = valid_indices(builder, indices, [codes.ty.shape.values[0]], None)
    result = relax.TensorType([*shape_of(indices), shape_of(codes)[1] * 8 // attributes["bits"]], "float32")
    settings = relax.ShapeExpr([attributes["bits"]])
    return relax.op.call_pure_packed(BLOCK_LOOKUP, indices, settings, codes, *others, ty_args=result)


def _with_zeros(inputs: Sequence[Any]) -> list[Any]:
    (x, weights), zeros = inputs[:2], [*inputs[2:], None, None][:2]
    pairs = zip(zeros, (x, weights), strict=True)
    return [x, weights, *(relax.const(0, of.ty.dtype) if zero is None else zero for zero, of in pairs)]


def _typed_as_plain(name: str, *operands: Any) -> Any:
    _, result = _spelt_out(relax.op.call_pure_packed(name, *operands, ty_args=relax.AnyType()))
    return relax.op.call_pure_packed(name, *operands, ty_args=result.ty)


def _integer_product(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    return _typed_as_plain(INTEGER_PRODUCT, *_with_zeros(inputs))


def _integer_convolution(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    space = inputs[0].ty.ndim - 2
    settings = [
        attributes.get("strides") or [1] * space,
        attributes.get("pads") or [0] * 2 * space,
        attributes.get("dilations") or [1] * space,
        [attributes["group"]],
    ]
    return _typed_as_plain(INTEGER_CONVOLUTION, *_with_zeros(inputs), *map(relax.ShapeExpr, settings))


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": _integer_convolution,
    "MatMulInteger": _integer_product,
    f"{blocks.DOMAIN}.{blocks.LOOKUP}": _block_lookup,
    f"{blocks.DOMAIN}.{blocks.PRODUCT}": _block_product,
}


def _centred(x: Any, zero: Any, trailing: int) -> Any:
    """A list of zero points runs along the axis that has `trailing` others after it."""
    if zero.ty.ndim == 1:
        zero = relax.op.reshape(zero, [] if shape_of(zero) == [1] else [*shape_of(zero), *[1] * trailing])
    wide = relax.op.astype(x, "int32")
    if is_constant(zero) and not zero.ty.ndim and not zero.value.numpy():
        return wide
    return relax.op.subtract(wide, relax.op.astype(zero, "int32"))


def _plain_product(call: relax.Call) -> Any:
    _, left, right, left_zero, right_zero = call.args
    return relax.op.matmul(_centred(left, left_zero, 1), _centred(right, right_zero, 0), out_dtype="int32")


def _plain_convolution(call: relax.Call) -> Any:
    _, x, weights, zero, weights_zero, *settings = call.args
    strides, pads, dilations, (groups,) = ([int(n) for n in each.values] for each in settings)
    convolve = (relax.op.nn.conv1d, relax.op.nn.conv2d, relax.op.nn.conv3d)[len(strides) - 1]
    operands = _centred(x, zero, 0), _centred(weights, weights_zero, len(strides) + 1)
    return convolve(*operands, strides, pads, dilations, groups, out_dtype="int32")


def _widened(call: relax.Call, pick: Callable[[Any], Any], order: Sequence[int]) -> Any:
    """The weights in float, from one byte for each. `order` is that of [row, block, element]."""
    weights, name = blocks_of(call)

    def part(array: np.ndarray, name: str = "") -> Any:
        return pick(named_weight(np.ascontiguousarray(array.transpose(order)), name))

    codes = relax.op.astype(part(unpack_bits(weights.codes, weights.bits), name), "float32")
    zeros = (
        relax.const(weights.middle, "float32") if weights.zeros is None else part(weights.zeros[..., None])
    )
    return relax.op.multiply(relax.op.subtract(codes, zeros), part(weights.scales[..., None]))


def _plain_block_product(call: relax.Call) -> Any:
    x, weights = call.args[1], _widened(call, lambda whole: whole, (1, 2, 0))
    weights = relax.op.reshape(weights, [blocks_of(call)[0].depth, shape_of(call)[-1]])
    return relax.op.matmul(x, relax.op.strided_slice(weights, [0], [0], [shape_of(x)[-1]]))


def _plain_block_lookup(call: relax.Call) -> Any:
    rows = _widened(call, lambda whole: relax.op.take(whole, call.args[1], 0), (0, 1, 2))
    return relax.op.reshape(rows, call.ty.shape)


_PLAIN = {
    BLOCK_LOOKUP: _plain_block_lookup,
    BLOCK_PRODUCT: _plain_block_product,
    INTEGER_CONVOLUTION: _plain_convolution,
    INTEGER_PRODUCT: _plain_product,
}


def _spelt_out(call: relax.Call) -> tuple[Sequence[relax.Binding], relax.Expr]:
    builder = relax.BlockBuilder()
    builder._begin_binding_block()
    value = builder.normalize(_PLAIN[integer_call(call)](call))
    return builder._end_block().bindings, value


def plain_form(binding: relax.VarBinding) -> list[relax.Binding]:
    """Return bindings of Relax's own operators that give the same variable its value."""
    steps, value = _spelt_out(binding.value)
    return [*steps, relax.VarBinding(binding.var, value)]
