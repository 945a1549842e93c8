"""Converters for reductions and scans.

TVM's start a maximum at the least finite number, give a mean of integers another type, and skip the
squares, logarithms and magnitudes where there is no axis to reduce.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx, topi

from crossdeploy.compiler.frontend.converters.operands import (
    Attributes,
    Converter,
    dtype_of,
    is_float,
    is_static,
    known,
    number,
    shape_of,
    suits_our_kernels,
)

# From an operand, its axes and whether they are kept, to the result.
Reduction = Callable[[relax.BlockBuilder, Any, Sequence[int], bool], Any]


def _loop(x: te.Tensor, axes: Sequence[int], keep: bool, fold: Callable[..., Any], neutral: Any) -> Any:
    """`fold` is given an element, and the loops that run over the axes.

    TVM sets a result's starting value in the first turn of its loop. So where the data leaves an axis
    empty, there is still one turn, over the `neutral` element.
    """
    loops = {axis: te.reduce_axis((0, tirx.max(x.shape[axis], 1)), f"k{axis}") for axis in axes}
    shown = [axis for axis in range(x.ndim) if keep or axis not in axes]

    def element(*index: Any) -> Any:
        place = dict(zip(shown, index, strict=True)) | loops
        value = x[tuple(place[axis] for axis in range(x.ndim))]
        filled = tirx.all(*(x.shape[axis] > 0 for axis in axes))
        return fold(tirx.if_then_else(filled, value, neutral), list(loops.values()))

    return te.compute([1 if axis in axes else x.shape[axis] for axis in shown], element)


def _fold(
    builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool, step: Any, neutral: Any
) -> Any:
    fold = te.comm_reducer(step, lambda dtype: neutral)
    return builder.emit_te(
        lambda data: _loop(data, axes, keep, fold, neutral), x, primfunc_name_hint="reduce"
    )


def _worst(dtype: Any, largest: bool) -> Any:
    if "float" in str(dtype):
        return tirx.const(-math.inf if largest else math.inf, str(dtype))
    return (tirx.min_value if largest else tirx.max_value)(str(dtype))


def _extreme(largest: bool, builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool) -> Any:
    if not axes:
        return x
    if suits_our_kernels(x):
        return relax.op.max(x, axes, keep) if largest else -builder.emit(relax.op.max(-x, axes, keep))
    return _extreme_loops(largest, builder, x, axes, keep)


def _extreme_loops(
    largest: bool, builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool
) -> Any:
    def better(best: Any, value: Any) -> Any:
        wins = value > best if largest else value < best
        return tirx.Select(tirx.Or(wins, tirx.isnan(value)) if is_float(x) else wins, value, best)

    return _fold(builder, x, axes, keep, better, _worst(dtype_of(x), largest))


def _sum(builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool) -> Any:
    x = builder.normalize(x)
    return relax.op.sum(x, axes, keep) if axes else x


def _sum_loops(builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool) -> Any:
    return _fold(builder, x, axes, keep, lambda total, value: total + value, tirx.const(0, dtype_of(x)))


def _product(builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool) -> Any:
    if not axes:
        return x
    return _fold(builder, x, axes, keep, lambda total, value: total * value, tirx.const(1, dtype_of(x)))


def _mean(builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool) -> Any:
    if not axes:
        return x
    if any(isinstance(size, int) and size == 0 for size in shape_of(x)):
        return relax.op.sum(x, axes, keep)
    return relax.op.mean(x, axes, keep) if is_float(x) else _mean_loops(builder, x, axes, keep)


def _mean_loops(builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool) -> Any:
    wide = dtype_of(x) if is_float(x) or dtype_of(x) == "uint64" else "int64"

    def kernel(total: te.Tensor, data: te.Tensor) -> te.Tensor:
        # The standard leaves the mean of nothing open, and ONNX Runtime makes it 0.
        count = tirx.max(math.prod(data.shape[axis] for axis in axes), 1).astype(wide)
        return te.compute(total.shape, lambda *index: tirx.Div(total[index], count).astype(data.dtype))

    total = _sum_loops(
        builder, x if wide == dtype_of(x) else builder.emit(relax.op.astype(x, wide)), axes, keep
    )
    return builder.emit_te(kernel, builder.normalize(total), x, primfunc_name_hint="mean")


def _log_sum_exp(builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool) -> Any:
    if not axes:
        return x
    # With an infinite shift, every term would be NaN.
    limit = float(np.finfo(dtype_of(x)).max)
    shift = relax.op.maximum(_extreme(True, builder, x, axes, True), number(-limit, x))
    shift = builder.emit(relax.op.minimum(shift, number(limit, x)))
    result = relax.op.add(relax.op.log(_sum(builder, relax.op.exp(x - shift), axes, True)), shift)
    return result if keep else relax.op.squeeze(result, axes)


def _through_doubles(reduction: Reduction) -> Reduction:
    def reduce(builder: relax.BlockBuilder, x: Any, axes: Sequence[int], keep: bool) -> Any:
        if is_float(x):
            return reduction(builder, x, axes, keep)
        wide = builder.emit(relax.op.astype(x, "float64"))
        return relax.op.astype(reduction(builder, wide, axes, keep), dtype_of(x))

    return reduce


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda b, x, *over: _sum(b, relax.op.abs(x), *over),
    "ReduceL2": _through_doubles(lambda b, x, *over: relax.op.sqrt(_sum(b, x * x, *over))),
    "ReduceLogSum": _through_doubles(lambda b, x, *over: relax.op.log(_sum(b, x, *over))),
    "ReduceLogSumExp": _through_doubles(_log_sum_exp),
    "ReduceMax": functools.partial(_extreme, True),
    "ReduceMean": _mean,
    "ReduceMin": functools.partial(_extreme, False),
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda b, x, *over: _sum(b, x * x, *over),
}


def _reduce(
    reduction: Reduction, builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes
) -> Any:
    rank = inputs[0].ty.ndim
    axes = attributes.get("axes") or known(inputs, 1, "list of axes") or []
    if not axes and not attributes.get("noop_with_empty_axes"):
        axes = list(range(rank))
    return reduction(
        builder, inputs[0], sorted({axis % rank for axis in axes}), bool(attributes.get("keepdims", 1))
    )


def _global_max_pool(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    return _extreme(True, builder, inputs[0], list(range(2, inputs[0].ty.ndim)), True)


def _max_pool(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    """Only plain windows get this far: the preparation has taken apart all others."""
    (x,), kernel = inputs, attributes["kernel_shape"]
    if not is_float(x) or (suits_our_kernels(x) and len(kernel) <= 2):
        return NotImplemented
    rank, worst = len(kernel), _worst(dtype_of(x), largest=True)
    strides, pads = attributes.get("strides") or [1] * rank, attributes.get("pads") or [0] * 2 * rank
    largest = te.comm_reducer(lambda best, value: tirx.max(best, value), lambda dtype: worst)

    def pool(data: te.Tensor) -> te.Tensor:
        padded = topi.nn.pad(data, [0, 0, *pads[:rank]], [0, 0, *pads[rank:]], worst)
        taps = [te.reduce_axis((0, size), f"tap{axis}") for axis, size in enumerate(kernel)]
        counts = [(padded.shape[2 + axis] - kernel[axis]) // strides[axis] + 1 for axis in range(rank)]

        def element(*index: Any) -> Any:
            place = [index[2 + axis] * strides[axis] + taps[axis] for axis in range(rank)]
            return largest(padded[(*index[:2], *place)], taps)

        return te.compute([*data.shape[:2], *counts], element)

    return builder.emit_te(pool, x, primfunc_name_hint="max_pool")


def _position(largest: bool, builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    (x,) = inputs
    if attributes.get("select_last_index"):
        beats = tirx.GE if largest else tirx.LE
    else:
        beats = tirx.GT if largest else tirx.LT

    def better(best: Any, other: Any) -> Any:
        wins = tirx.Or(best[0] < 0, beats(other[1], best[1]))
        return tirx.Select(wins, other[0], best[0]), tirx.Select(wins, other[1], best[1])

    # The position -1 stands for "nothing yet", so that the first element wins whatever it is.
    zero = tirx.const(0, dtype_of(x))
    fold = te.comm_reducer(better, lambda index, value: (tirx.const(-1, "int64"), zero))

    def kernel(data: te.Tensor) -> te.Tensor:
        axes, keep = [attributes.get("axis", 0) % data.ndim], bool(attributes.get("keepdims", 1))
        found, _ = _loop(
            data, axes, keep, lambda value, loops: fold((loops[0].var.astype("int64"), value), loops), zero
        )
        return topi.identity(found)

    return builder.emit_te(kernel, x, primfunc_name_hint="argmax" if largest else "argmin")


def _hardmax(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    axis = attributes.get("axis", -1) % inputs[0].ty.ndim

    def kernel(x: te.Tensor, best: te.Tensor) -> te.Tensor:
        return te.compute(
            x.shape, lambda *i: (best[(*i[:axis], 0, *i[axis + 1 :])] == i[axis]).astype(x.dtype)
        )

    best = _position(True, builder, inputs, {"axis": axis})
    return builder.emit_te(kernel, inputs[0], best, primfunc_name_hint="hardmax")


def _cumulative_sum(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    x, (axis,) = inputs[0], known(inputs, 1, "axis") or [0]
    axis %= x.ty.ndim
    if attributes.get("reverse"):
        x = relax.op.flip(x, axis)
    total = relax.op.cumsum(x, axis, exclusive=bool(attributes.get("exclusive")))
    return relax.op.flip(total, axis) if attributes.get("reverse") else total


def _response_norm(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    (x,), size = inputs, attributes["size"]
    channels = shape_of(x)[1]

    def kernel(squares: te.Tensor) -> te.Tensor:
        tap = te.reduce_axis((0, size), "tap")

        def element(*index: Any) -> Any:
            channel = index[1] + tap - (size - 1) // 2
            inside = tirx.all(channel >= 0, channel < channels)
            square = squares[(index[0], channel, *index[2:])]
            return te.sum(tirx.if_then_else(inside, square, tirx.const(0, dtype_of(x))), tap)

        return te.compute(squares.shape, element)

    sums = builder.emit_te(kernel, builder.emit(x * x), primfunc_name_hint="neighbours")
    base = sums * number(attributes.get("alpha", 1e-4) / size, x) + number(attributes.get("bias", 1), x)
    return x / relax.op.power(base, number(attributes.get("beta", 0.75), x))


def _layer_norm(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    x, gain, *offset = inputs
    if dtype_of(x) != "float64":
        return NotImplemented
    axes = list(range(attributes.get("axis", -1) % x.ty.ndim, x.ty.ndim))
    centred = builder.emit(x - relax.op.mean(x, axes, True))
    variance = builder.emit(relax.op.mean(centred * centred, axes, True))
    result = centred / relax.op.sqrt(variance + number(attributes.get("epsilon", 1e-5), x)) * gain
    return result + offset[0] if offset else result


def _matmul_loops(builder: relax.BlockBuilder, call: relax.Call) -> Any:
    """Where the data may leave no terms to sum, a zero is added to them (see `_loop`)."""
    operands = list(call.args)
    if not isinstance(shape_of(operands[0])[-1], int):

        def longer(x: te.Tensor, axis: int) -> te.Tensor:
            after = [int(other == axis) for other in range(x.ndim)]
            return topi.nn.pad(x, [0] * x.ndim, after, tirx.const(0, dtype_of(call)))

        axes = operands[0].ty.ndim - 1, max(operands[1].ty.ndim - 2, 0)
        operands = [builder.emit_te(longer, x, axis) for x, axis in zip(operands, axes, strict=True)]
    return call.op.get_attr("FLegalize")(
        builder, builder.normalize(relax.Call(call.op, operands, call.attrs))
    )


def _gemm(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    if is_static(inputs[0]):
        return NotImplemented
    a, b = (
        builder.normalize(relax.op.permute_dims(x)) if attributes[f"trans{side}"] else x
        for x, side in zip(inputs, "AB", strict=False)
    )
    result = relax.op.matmul(a, b)
    if attributes["alpha"] != 1:
        result = result * number(attributes["alpha"], a)
    if len(inputs) < 3 or not attributes["beta"]:
        return result
    return result + (inputs[2] if attributes["beta"] == 1 else inputs[2] * number(attributes["beta"], a))


def _reduction_loops(loops: Reduction, builder: relax.BlockBuilder, call: relax.Call) -> Any:
    (x,), given = call.args, call.attrs.axis
    if is_static(x):
        return call.op.get_attr("FLegalize")(builder, call)
    axes = range(x.ty.ndim) if given is None else [int(axis) % x.ty.ndim for axis in given]
    return loops(builder, x, axes, bool(call.attrs.keepdims))


# Generic code for what our kernels leave, in the place of TVM's, which is wrong where an axis is empty.
LOOPS = {
    "relax.matmul": _matmul_loops,
    "relax.max": functools.partial(_reduction_loops, functools.partial(_extreme_loops, True)),
    "relax.mean": functools.partial(_reduction_loops, _mean_loops),
    "relax.sum": functools.partial(_reduction_loops, _sum_loops),
}
CONVERTERS: dict[str, Converter] = {
    **{name: functools.partial(_reduce, reduction) for name, reduction in _REDUCTIONS.items()},
    "ArgMax": functools.partial(_position, True),
    "ArgMin": functools.partial(_position, False),
    "CumSum": _cumulative_sum,
    "Gemm": _gemm,
    "GlobalMaxPool": _global_max_pool,
    "Hardmax": _hardmax,
    "LRN": _response_norm,
    "LayerNormalization": _layer_norm,
    "MaxPool": _max_pool,
    "MatMul": lambda builder, inputs, attributes: relax.op.matmul(*inputs),
}
