"""Products and look-ups whose weights came quantised, in the few forms that our integer kernels take.

A back end without such kernels gets float operators in their place, from `quantized.py` and `FLOAT_FORMS`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from crossdeploy.core.sizes import Size
from crossdeploy.model.onnx import blocks
from crossdeploy.model.onnx.blocks import Blocks, unpack_bits
from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.coded import CODE_BITS, CodedTensor
from crossdeploy.model.onnx.open_sizes import size_array
from crossdeploy.model.onnx.rewrites.windows import padding_of
from crossdeploy.model.onnx.values import Unsupported, Value


def _kept(operator: str, x: Value, weights: Blocks, name: str, shape: Sequence[Size], **more: Any) -> Value:
    """Add a node that ONNX knows nothing of."""
    graph = x.graph
    parts = zip(weights.operands(operator), ("", "/scales", "/zeros"), strict=False)
    names = [graph.constant(array, name + suffix).name for array, suffix in parts]
    names.insert(0 if operator == blocks.PRODUCT else 1, x.name)
    dtype = np.dtype(np.float32)
    result = graph.value(f"{graph.layer}/{operator}", dtype=dtype, dims=tuple(shape), inputs=x.inputs)
    attributes = weights.attributes(operator) | more
    graph.sizes.compute(x)
    graph.makers[result.name] = helper.make_node(
        operator, names, [result.name], domain=blocks.DOMAIN, **attributes
    )
    graph.append(graph.makers[result.name])
    return result


def _padded(x: Value, length: int) -> Value:
    return x.pad([0] * x.rank, [0] * (x.rank - 1) + [length - x.shape[-1]])


def _block_product(x: Value, weights: CodedTensor, level: int) -> Value | None:
    """`weights` has a row for each column of the result."""
    if not x.is_known or x.size == 0 or not (found := weights.row_blocks()):
        return None
    (packed, used), outer, depth = found, x.shape[:-1], weights.codes.shape[1]
    if isinstance(x.shape[-1], int) and x.shape[-1] != depth:
        raise ValueError("its operands differ in depth")
    wide, count = x.cast(np.float32), packed.count
    wide = wide if x.shape[-1] == depth else wide.reshape(*outer, depth)
    if used < packed.size:
        wide = _padded(wide, count * used).reshape(*outer, count, used)
        wide = _padded(wide, packed.size).reshape(*outer, packed.depth)
    settings = {"K": wide.shape[-1], "accuracy_level": level}
    return _kept(blocks.PRODUCT, wide, packed, weights.name, (*outer, packed.rows), **settings).cast(x.dtype)


def _block_lookup(table: CodedTensor, indices: Value, axis: int) -> Value | None:
    if table.codes.ndim != 2 or axis % 2 or not indices.is_known or indices.size == 0:
        return None
    if found := table.row_blocks():
        (packed, used), outer, width = found, indices.shape, table.codes.shape[1]
        rows, count = _kept(blocks.LOOKUP, indices, packed, table.name, (*outer, packed.depth)), packed.count
        if used < packed.size:
            rows = rows.reshape(*outer, count, packed.size).slice(-1, 0, used).reshape(*outer, count * used)
        return rows if rows.shape[-1] == width else rows.slice(-1, 0, width)
    # Its scales vary in another way, so the codes are picked first.
    ones = np.ones((1, 1), np.float32)
    codes = _block_lookup(replace(table, scales=ones, zeros=0 * ones, axis=1), indices, 0)
    picked = indices.cast(np.int64)
    picked = (picked + len(table.codes)).where(picked.apply("Less", 0), picked)

    def spread(part: np.ndarray) -> Value:
        if table.axis == 1:
            part = part.repeat(table.block, 1)[:, : table.codes.shape[1]]
        whole = indices.graph.constant(part.astype(np.float32))
        owners = picked / table.block if table.axis == 0 else picked
        return whole.take(owners) if len(part) > 1 else whole.take(0)

    return codes and (codes - spread(table.zeros)) * spread(table.scales)


def _matmul_n_bits(multiply: Callable[[Value, CodedTensor, int], Value | None], call: Call) -> Any:
    x, packed, scale, zero, groups, bias = call.inputs(6)
    columns, depth, bits, block = call.get("N"), call.get("K"), call.get("bits", 4), call.get("block_size")
    if bits not in (2, 4, 8) or call.get("weight_prepacked"):
        raise Unsupported("its weights are not plainly packed at 2, 4 or 8 bits")
    count = math.ceil(depth / block)
    codes = unpack_bits(packed.array.reshape(columns, count * block * bits // 8), bits)[:, :depth]
    scales = scale.array.reshape(columns, count)
    zeros = np.full(scales.shape, 2 ** (bits - 1)) if zero is None else zero.array.reshape(columns, -1)
    zeros = unpack_bits(zeros, bits)[:, :count] if zeros.dtype == np.uint8 else zeros.reshape(scales.shape)
    weights = CodedTensor(packed.name, codes, scales, zeros, bits, 1, block)
    if groups:
        # Each element names its block. Sorted by that, the blocks are runs again, if they are all full.
        owners = groups.array[:depth]
        order = np.argsort(owners, kind="stable")
        if not np.array_equal(owners[order], np.arange(depth) // block):
            weights = replace(weights, scales=scales[:, owners], zeros=zeros[:, owners], block=1)
        elif (order != np.arange(depth)).any():
            weights, x = replace(weights, codes=codes[:, order]), x.take(order, -1)
    result = multiply(x, weights, call.get("accuracy_level", 0))
    result = result or x @ weights.transposed((1, 0)).floats(call.graph).cast(x.dtype)
    return result + bias if bias else result


def _gather_block_quantized(look_up: Callable[[CodedTensor, Value, int], Value | None], call: Call) -> Any:
    data, indices, scale, zero = call.inputs(4)
    if data.dtype.name not in CODE_BITS:
        raise Unsupported(f"its table is {data.dtype.name}")
    axis, block = call.get("quantize_axis", 1) % data.rank, call.get("block_size", 128)
    if data.dtype == np.uint8:
        bits, scales = call.get("bits", 4), scale.array
        zeros = np.full(scales.shape, 2 ** (bits - 1)) if zero is None else unpack_bits(zero.array, bits)
        zeros = zeros[..., : scales.shape[-1]]
        table = CodedTensor(data.name, unpack_bits(data.array, bits), scales, zeros, bits, axis, block)
    else:
        table = CodedTensor.of(data.name, data.array, scale.array, zero and zero.array, axis, block)
    along = call.get("gather_axis", 0)
    rows = look_up(table, indices, along) or table.floats(call.graph).take(indices, along)
    return rows.cast(scale.dtype)


def _conv_integer(in_float: Rewrite, call: Call) -> Any:
    x, weights, zero, weights_zero = call.inputs(4)
    constant = weights.constant is not None and (not weights_zero or weights_zero.constant is not None)
    if not constant or not x.is_known or x.rank > 5 or (zero and zero.size != 1):
        return in_float(call)
    if call.get("auto_pad") is None:
        return NotImplemented
    pads, attributes = padding_of(call), call.attributes("auto_pad", "pads")
    if pads.dtype != object:
        return call.graph.op("ConvInteger", *call.operands, pads=pads.ravel().tolist(), **attributes)
    x = call.graph.op("Pad", x, size_array([0, 0, *pads[0], 0, 0, *pads[1]]), zero and zero.reshape())
    return call.graph.op("ConvInteger", x, *call.operands[1:], **attributes)


class _Dequantised:
    """Remembers the codes behind each dequantised weight, for the products and look-ups that read it."""

    def __init__(self) -> None:
        self._known: dict[Value, Callable[[], CodedTensor]] = {}
        self._has_quantised_activations = False

    def dequantize(self, usual: Rewrite, call: Call) -> Any:
        x, scale, zero = call.inputs(3)
        if any(part and part.constant is None for part in (x, scale, zero)):
            self._has_quantised_activations = True
            return usual(call)
        block = call.get("block_size", 0)
        if x.dtype.name not in CODE_BITS or not x.size or not (x.rank == 2 or (block and x.rank)):
            return usual(call)
        arrays = (x.name, x.array, scale.array, zero and zero.array)
        weights = functools.partial(CodedTensor.of, *arrays, call.get("axis", 1), block)
        if block:
            result = weights().floats(call.graph).cast(call.dtype("output_dtype") or scale.dtype)
        elif (result := usual(call)) is NotImplemented:
            (result,) = call.graph.keep(call.node, call.operands)
        self._known[result] = weights
        return result

    def follow(self, usual: Rewrite, call: Call) -> Any:
        """Through a Transpose, or a Cast to another float."""
        source, order, result = self._known.get(call.operands[0]), call.get("perm"), usual(call)
        if not source or result is not NotImplemented:
            return result
        (result,) = call.graph.keep(call.node, call.operands)
        if call.node.op_type == "Transpose":
            self._known[result] = lambda: source().transposed(order or range(result.rank)[::-1])
        elif result.dtype == np.float32:
            self._known[result] = source
        return result

    def multiply(self, usual: Rewrite, call: Call) -> Any:
        x, right, bias = call.inputs(3)
        if right not in self._known or right.rank != 2 or x.constant is not None:
            return usual(call)
        weights = self._known[right]()
        weights = weights if call.get("transB") else weights.transposed((1, 0))
        # Where both sides are quantised once and for all, an exact integer product is faster.
        if weights.bits == 8 and not weights.in_blocks and self._has_quantised_activations:
            return usual(call)
        result = _block_product(x.transpose(1, 0) if call.get("transA") else x, weights, 0)
        if result is None:
            return usual(call)
        alpha, beta = call.get("alpha", 1), call.get("beta", 1)
        result = result if alpha == 1 else result * alpha
        return result + (bias if beta == 1 else bias * beta) if bias else result

    def gather(self, usual: Rewrite, call: Call) -> Any:
        table, indices = call.operands
        if indices.constant is not None:
            return usual(call)
        if table in self._known:
            weights = self._known[table]()
        elif table.constant is not None and table.rank == 2 and CODE_BITS.get(table.dtype.name) == 4:
            weights = CodedTensor.of(table.name, table.array, np.ones((), np.float32), None, 0, 0)
        else:
            return usual(call)
        if weights.bits == 8 and weights.scales.size == 1:
            return usual(call)
        rows = _block_lookup(weights, indices, call.get("axis", 0))
        return usual(call) if rows is None else rows.cast(table.dtype)


def _float_product(x: Value, weights: CodedTensor, level: int) -> Value:
    return x @ x.graph.constant(weights.value().T.astype(x.dtype), weights.name)


def _float_lookup(table: CodedTensor, indices: Value, axis: int) -> Value:
    return indices.graph.constant(table.value(), table.name).take(indices, axis)


FLOAT_FORMS: dict[str, Rewrite] = {
    f"{blocks.DOMAIN}.{blocks.PRODUCT}": functools.partial(_matmul_n_bits, _float_product),
    f"{blocks.DOMAIN}.{blocks.LOOKUP}": functools.partial(_gather_block_quantized, _float_lookup),
}


def with_integer_forms(rewrites: Mapping[str, Rewrite]) -> dict[str, Rewrite]:
    """Return the rewrites for one model, with those that keep its weights small."""
    weights = _Dequantised()
    wrappers: dict[str, Callable[[Rewrite, Call], Any]] = {
        "ConvInteger": _conv_integer,
        "DequantizeLinear": weights.dequantize,
        "Gather": weights.gather,
        **dict.fromkeys(("Cast", "Transpose"), weights.follow),
        **dict.fromkeys(("Gemm", "MatMul"), weights.multiply),
    }
    return {
        **rewrites,
        **{
            name: functools.partial(wrapper, rewrites.get(name, lambda _: NotImplemented))
            for name, wrapper in wrappers.items()
        },
        f"{blocks.DOMAIN}.{blocks.PRODUCT}": functools.partial(_matmul_n_bits, _block_product),
        f"{blocks.DOMAIN}.{blocks.LOOKUP}": functools.partial(_gather_block_quantized, _block_lookup),
    }
