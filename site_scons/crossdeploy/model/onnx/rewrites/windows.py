"""Convolutions and pools, with their padding spelt out, and their rarer forms built from the common ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from crossdeploy.core import sizes as open_sizes
from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.open_sizes import size_array
from crossdeploy.model.onnx.values import Value


def _larger(first: Any, second: Any) -> np.ndarray:
    return size_array(
        np.frompyfunc(open_sizes.maximum, 2, 1)(
            size_array(first).astype(object), size_array(second).astype(object)
        )
    )


class _Window:
    def __init__(self, call: Call, sizes: Sequence[int], kernel: Sequence[int]) -> None:
        self.sizes, self.kernel, rank = size_array(sizes), np.array(kernel), len(kernel)
        self.strides = np.array(call.get("strides") or [1] * rank)
        self.dilations = np.array(call.get("dilations") or [1] * rank)
        self.span = (self.kernel - 1) * self.dilations + 1
        self.auto_pad = call.get("auto_pad") or "NOTSET"
        self.before, self.after = np.array(call.get("pads") or [0] * 2 * rank).reshape(2, rank)
        if self.auto_pad.startswith("SAME"):
            self.share(
                _larger((-(-self.sizes // self.strides) - 1) * self.strides + self.span - self.sizes, 0)
            )
        room = self.sizes + self.before + self.after - self.span
        self.counts = (-(-room // self.strides) if call.get("ceil_mode") else room // self.strides) + 1
        if call.get("ceil_mode"):
            # A window may hang over the end, but not start there.
            self.counts = -_larger(-self.counts, (-self.sizes - self.before) // self.strides)
        self.overhang = _larger((self.counts - 1) * self.strides - room, 0)

    def share(self, total: np.ndarray) -> None:
        less, more = size_array(total // 2), size_array((total + 1) // 2)
        self.before, self.after = (less, more) if self.auto_pad == "SAME_UPPER" else (more, less)

    @property
    def pads_are_open(self) -> bool:
        """If so, they cannot be an attribute."""
        return size_array([self.before, self.after + self.overhang]).dtype == object

    @property
    def pads(self) -> list[int]:
        return size_array([*self.before, *self.after]).tolist()

    def padded(self, x: Value, fill: float) -> Value:
        return x.pad([0, 0, *self.before], [0, 0, *(self.after + self.overhang)], fill)

    def taps(self, axis: int) -> np.ndarray:
        """Return [count, kernel]: the input positions that each window reads along an axis."""
        starts = np.arange(self.counts[axis]) * self.strides[axis] - self.before[axis]
        return starts[:, None] + np.arange(self.kernel[axis]) * self.dilations[axis]

    def gathered(self, x: Value, fill: float) -> Value:
        """Return [batch, channels, *counts, taps]."""
        x, rank = self.padded(x, fill), len(self.kernel)
        for axis in reversed(range(rank)):
            x = x.take(self.taps(axis) + self.before[axis], axis + 2)
        x = x.transpose(0, 1, *range(2, 2 + 2 * rank, 2), *range(3, 2 + 2 * rank, 2))
        return x.reshape(*x.shape[: 2 + rank], -1)


def padding_of(call: Call) -> np.ndarray:
    """Return a convolution's padding before and after each axis."""
    window = _Window(call, call.operands[0].shape[2:], call.operands[1].shape[2:])
    return size_array([window.before, window.after])


def _conv(call: Call) -> Any:
    x, weight = call.inputs(2)
    if call.get("auto_pad") is None:
        return NotImplemented
    window = _Window(call, x.shape[2:], weight.shape[2:])
    if window.pads_are_open:
        return window.padded(x, 0).apply("Conv", *call.operands[1:], **call.attributes("auto_pad", "pads"))
    return call.graph.op("Conv", *call.operands, pads=window.pads, **call.attributes("auto_pad", "pads"))


def _conv_transpose(call: Call) -> Any:
    x, weight, bias = call.inputs(3)
    window, rank, groups = _Window(call, x.shape[2:], weight.shape[2:]), x.rank - 2, call.get("group", 1)
    whole = (window.sizes - 1) * window.strides + window.span + (call.get("output_padding") or 0)
    if wanted := call.get("output_shape"):
        wanted = np.array(wanted[-rank:])
        window.share(_larger(whole - wanted, 0))
    elif window.auto_pad.startswith("SAME"):
        window.share(_larger(whole - window.sizes * window.strides, 0))
    sizes = whole - window.before - window.after if wanted is None else wanted
    # Each phase of the output is a plain convolution with every stride-th tap, so no zeros are multiplied.
    outward, taps = weight.shape[1], -(-window.span // window.strides)
    for axis in range(rank):
        offsets = (
            np.arange(window.strides[axis])[:, None] + np.arange(taps[axis])[::-1] * window.strides[axis]
        )
        tap, between = np.divmod(offsets, window.dilations[axis])
        at, zero_tap = 2 + 2 * axis, window.kernel[axis]
        weight = weight.pad([0] * weight.rank, [int(index == at) for index in range(weight.rank)])
        weight = weight.take(np.where((between == 0) & (tap < zero_tap), tap, zero_tap), at)
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    weight = weight.transpose(0, 2, *range(3, 3 + 2 * rank, 2), 1, *range(4, 3 + 2 * rank, 2))
    weight = weight.reshape(-1, x.shape[1] // groups, *taps)
    counts = _larger(-(-(window.before + sizes) // window.strides), window.sizes)
    pads = [*(taps - 1).tolist(), *size_array(counts - window.sizes).tolist()]
    biases = [bias.take(np.arange(groups * outward).repeat(math.prod(window.strides)))] if bias else []
    if x.is_open and groups == 1:
        # With each phase's channels side by side, the result is already laid out as the next layer reads it.
        order = np.arange(weight.shape[0]).reshape(outward, -1).T.ravel()
        weight, *biases = (each.take(order) for each in (weight, *biases))
    y = x.apply("Conv", weight, *biases, pads=pads, group=groups, kernel_shape=taps.tolist())
    if x.is_open and groups == 1:
        y = y.reshape(x.shape[0], *window.strides, outward, *counts).move_axis(1 + rank, 1)
    else:
        y = y.reshape(x.shape[0], groups * outward, *window.strides, *counts)
    y = y.transpose(0, 1, *itertools.chain(*((2 + rank + axis, 2 + axis) for axis in range(rank))))
    y = y.reshape(*y.shape[:2], *(counts * window.strides))
    for axis, (start, size) in enumerate(zip(window.before, sizes, strict=True), 2):
        y = y if (start, size) == (0, y.shape[axis]) else y.slice(axis, start, start + size)
    return y


def _pool_window(call: Call) -> _Window:
    window = _Window(call, call.operands[0].shape[2:], call.get("kernel_shape"))
    if call.get("ceil_mode") and not call.operands[0].is_open:
        # Some exports pool an image with a window far larger than it, which would be gigabytes of padding.
        alone = (window.counts == 1) & (window.dilations == 1) & (window.overhang > window.sizes)
        window.kernel, window.overhang = window.kernel - window.overhang * alone, window.overhang * ~alone
    return window


def _plain_pool(call: Call, window: _Window, x: Value, **attributes: Any) -> Value:
    return x.apply(
        call.node.op_type, kernel_shape=window.kernel.tolist(), strides=window.strides.tolist(), **attributes
    )


def _is_plain_pool(call: Call) -> bool:
    """Such a pool stays as it is, so its sizes may depend on the data."""
    spelt_out = call.get("auto_pad") is None and not call.get("ceil_mode")
    dense = set(call.get("dilations") or [1]) == {1} and call.operands[0].rank <= 5
    return spelt_out and dense and not call.wants(1)


def _max_pool(call: Call) -> Any:
    if _is_plain_pool(call):
        return NotImplemented
    (x,), window = call.operands, _pool_window(call)
    lowest = -np.inf if x.is_float else np.iinfo(x.dtype).min
    if call.wants(1):
        return _max_pool_with_indices(call, window, window.gathered(x, lowest))
    if (window.dilations != 1).any() or x.rank > 5:
        return window.gathered(x, lowest).reduce("ReduceMax", [-1])
    if window.pads_are_open:
        return _plain_pool(call, window, window.padded(x, lowest))
    window.after = window.after + window.overhang
    return _plain_pool(call, window, x, pads=window.pads)


def _max_pool_with_indices(call: Call, window: _Window, taps: Value) -> Any:
    shape, rank = call.operands[0].shape, len(window.kernel)
    positions = np.arange(math.prod(window.sizes)).reshape(
        window.sizes, order="F" if call.get("storage_order") else "C"
    )
    table = window.gathered(call.graph.constant(positions[None, None]), 0).expand(*taps.shape)
    chosen = table.apply("GatherElements", taps.apply("ArgMax", axis=-1), axis=-1).reshape(*taps.shape[:-1])
    planes = np.arange(shape[0] * shape[1]).reshape(*shape[:2], *[1] * rank)
    return taps.reduce("ReduceMax", [-1]), chosen + planes * positions.size


def _average_pool(call: Call) -> Any:
    if _is_plain_pool(call):
        return NotImplemented
    (x,), window = call.operands, _pool_window(call)
    dense = (window.dilations == 1).all() and x.rank <= 5
    with_pads = call.get("count_include_pad", 0)
    if dense and x.is_open and (window.pads_are_open or window.overhang.any()):
        ones = call.graph.constant(np.ones((), x.dtype))
        counted = window.sizes + (window.before + window.after) * with_pads
        share = ones.expand(1, 1, *counted).pad(
            [0, 0, *(window.before * (1 - with_pads))],
            [0, 0, *(window.after * (1 - with_pads) + window.overhang)],
        )
        return _plain_pool(call, window, window.padded(x, 0)) / _plain_pool(call, window, share)
    if dense and not window.overhang.any():
        return _plain_pool(call, window, x, pads=window.pads, count_include_pad=with_pads)
    counted = np.ones(())
    for axis in range(len(window.kernel)):
        taps = window.taps(axis)
        start, stop = -window.before[axis] * with_pads, window.sizes[axis] + window.after[axis] * with_pads
        counted = counted[..., None] * ((taps >= start) & (taps < stop)).sum(1)
    if dense:
        return _plain_pool(call, window, window.padded(x, 0)) * (
            math.prod(window.kernel) / np.maximum(counted, 1)
        )
    return window.gathered(x, 0).reduce("ReduceSum", [-1]) / np.maximum(counted, 1)


def _lp_pool(call: Call) -> Any:
    power = call.get("p", 2)
    x = call.operands[0].apply("Abs").apply("Pow", power)
    return _pool_window(call).gathered(x, 0).reduce("ReduceSum", [-1]).apply("Pow", 1 / power)


def _max_unpool(call: Call) -> Any:
    x, indices, wanted = call.inputs(3)
    window = _pool_window(call)
    sizes = (window.sizes - 1) * window.strides + window.kernel - window.before - window.after
    shape = wanted.array.tolist() if wanted else [*x.shape[:2], *sizes]
    zeros = call.graph.constant(np.zeros((), x.dtype)).expand(math.prod(shape))
    return zeros.apply("ScatterElements", indices.reshape(-1), x.reshape(-1)).reshape(*shape)


def _col2im(call: Call) -> Any:
    x, image, block = call.operands
    window, taps = _Window(call, image.array, block.array), math.prod(block.array)
    size = math.prod(window.sizes)
    # What lies in the padding is added to one spare place at the end.
    places = window.gathered(call.graph.constant(np.arange(size).reshape(1, 1, *window.sizes)), size)
    x = x.reshape(x.shape[0], -1, taps * x.shape[2])
    places = places.move_axis(-1, 2).reshape(1, 1, -1).expand(*x.shape)
    zeros = call.graph.constant(np.zeros((), x.dtype)).expand(*x.shape[:2], size + 1)
    total = zeros.apply("ScatterElements", places, x, axis=2, reduction="add")
    return total.slice(2, 0, size).reshape(*x.shape[:2], *window.sizes)


def _fused_conv(call: Call) -> Any:
    x, weight, bias, residual = call.inputs(4)
    y = x.apply("Conv", weight, bias, **call.attributes("activation", "activation_params"))
    y = y + residual if residual else y
    name, parameters = call.get("activation"), call.get("activation_params", ())
    if name == "Clip":
        return y.apply(name, *parameters)
    return y.apply(name, **dict(zip(("alpha", "beta"), parameters, strict=False))) if name else y


REWRITES: dict[str, Rewrite] = {
    "AveragePool": _average_pool,
    "Col2Im": _col2im,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
    "com.microsoft.FusedConv": _fused_conv,
}
