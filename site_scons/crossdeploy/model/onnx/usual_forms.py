"""The forms of operators that vendors' compilers know. A back end names them in `left_whole`.

A node in such a form is kept, and any other is rewritten as it is for the CPU.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.rewrites.resize import resized_axes
from crossdeploy.model.onnx.values import NeedsConstant

_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"]}
_TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")

# Returns None if the node is in no usual form, or else what a rewrite returns.
Form = Callable[[Call], Any]


def _kept_if(is_usual: object) -> Any:
    return NotImplemented if is_usual else None


def _are_weights(*operands: Any) -> bool:
    return all(operand is None or operand.constant is not None for operand in operands)


def _conv_transpose(call: Call) -> Any:
    x, weight, bias = call.inputs(3)
    if x.rank > 4 or not _are_weights(weight, bias) or set(call.get("dilations") or [1]) != {1}:
        return None
    rank, padding = x.rank - 2, call.get("auto_pad") or "NOTSET"
    sizes, strides = np.array(x.shape[2:]), np.array(call.get("strides") or [1] * rank)
    extra = np.array(call.get("output_padding") or [0] * rank)
    pads = np.array(call.get("pads") or [0] * 2 * rank)
    if (wanted := call.get("output_shape")) or padding.startswith("SAME"):
        whole = (sizes - 1) * strides + weight.shape[2:] + extra
        total = whole - (wanted[-rank:] if wanted else sizes * strides)
        halves = [total // 2, (total + 1) // 2]
        pads = np.concatenate(halves if padding == "SAME_UPPER" else halves[::-1])
    if (pads < 0).any() or (extra > pads[rank:]).any():
        return None
    if not wanted and call.get("auto_pad") is None:
        return NotImplemented
    attributes = call.attributes("auto_pad", "output_shape", "pads")
    return call.graph.op("ConvTranspose", *call.operands, pads=pads.tolist(), **attributes)


def _recurrence(call: Call) -> Any:
    x, inward, recurrent, biases, lengths, *initial, peepholes = call.inputs(8)
    usual = _ACTIVATIONS[call.node.op_type] * recurrent.shape[0]
    if not _are_weights(inward, recurrent, biases, lengths) or call.get("activations", usual) != usual:
        return None
    if peepholes or any(map(call.get, ("clip", "input_forget", "layout"))):
        return None
    if not lengths:
        return NotImplemented
    if (lengths.array != x.shape[0]).any():
        return None
    operands = (x, inward, recurrent, biases, None, *initial)
    count = 3 if call.node.op_type == "LSTM" else 2
    return tuple(call.graph.op(call.node.op_type, *operands, outputs=count, **call.attributes()))


def _resize(call: Call) -> Any:
    x, mode = call.operands[0], call.get("mode", "nearest")
    transform = call.get("coordinate_transformation_mode", "half_pixel")
    if x.rank != 4 or transform not in _TRANSFORMS or call.get("antialias"):
        return None
    shape = list(x.shape)
    for axis in resized_axes(call):
        if axis.after < 2 <= axis.index or not np.isclose(axis.scale * axis.before, axis.after, 1e-6, 0):
            return None
        shape[axis.index] = axis.after
    floors = (mode, transform, call.get("nearest_mode")) == ("nearest", "asymmetric", "floor")
    if not (floors or mode == "linear") or shape[:2] != list(x.shape[:2]) or shape == list(x.shape):
        return None
    usual = {"mode": mode, "coordinate_transformation_mode": transform.removeprefix("pytorch_")}
    usual |= {"nearest_mode": "floor"} if floors else {}
    if call.attributes() == usual and call.inputs(3)[1:] == [None, None]:
        return NotImplemented
    return call.graph.op("Resize", x, None, None, np.array(shape, np.int64), **usual)


def _mirror_pad(call: Call) -> Any:
    x, pads, _, axes = call.inputs(4)
    if x.rank != 4 or pads is None or axes or call.get("mode") not in ("reflect", "edge"):
        return None
    amounts = pads.array.reshape(2, 4)
    return _kept_if(not amounts[:, :2].any() and ((amounts >= 0) & (amounts < x.shape)).all())


def _split(call: Call) -> Any:
    x, sizes = call.inputs(2)
    count = len(call.node.output)
    even = sizes.array.all() if sizes else x.shape[call.get("axis", 0)] % count == 0
    return _kept_if(count > 1 and all(call.node.output) and even)


def _last_axis_norm(call: Call) -> Any:
    rank = call.operands[0].rank
    return _kept_if(call.get("p", 2) == 2 and call.get("axis", -1) % rank == rank - 1)


FORMS: dict[str, tuple[str, Form]] = {
    "plain ConvTranspose": ("ConvTranspose", _conv_transpose),
    "plain Elu": ("Elu", lambda call: NotImplemented),
    "plain GRU": ("GRU", _recurrence),
    "plain LSTM": ("LSTM", _recurrence),
    "plain LpNormalization": ("LpNormalization", _last_axis_norm),
    "plain Resize": ("Resize", _resize),
    "plain Split": ("Split", _split),
    "mirroring Pad": ("Pad", _mirror_pad),
}


def wants_float_weights(left_whole: Collection[str]) -> bool:
    """Only our own compiler takes weights in blocks. Any other names a form, or else "float weights"."""
    return any(name in FORMS or name == "float weights" for name in left_whole)


def rewrites_except(rewrites: Mapping[str, Rewrite], left_whole: Collection[str]) -> dict[str, Rewrite]:
    """Return the rewrites, less those of the operators and forms that are named."""
    remaining = {name: rule for name, rule in rewrites.items() if name not in left_whole}
    for operator, form in (FORMS[name] for name in left_whole if name in FORMS):
        if operator in remaining:
            remaining[operator] = functools.partial(_unless_usual, form, remaining[operator])
    return remaining


def _unless_usual(form: Form, rewrite: Rewrite, call: Call) -> Any:
    fixed = all(operand is None or operand.is_static for operand in call.operands)
    try:
        kept = form(call) if fixed and call.operands[0].dtype == np.float32 else None
    except NeedsConstant:
        kept = None
    return rewrite(call) if kept is None else kept
