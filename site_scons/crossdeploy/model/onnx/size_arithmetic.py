"""Follows sizes that are known only at run time through the nodes that compute shapes from them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from crossdeploy.core import sizes
from crossdeploy.core.sizes import Size, bounds, least, maximum, minimum
from crossdeploy.model.onnx.values import Value

if TYPE_CHECKING:
    from crossdeploy.model.onnx.builder import Call

# Operators that only move elements, and the operands that they take them from.
_MOVES = {
    **dict.fromkeys(("Expand", "Flatten", "Gather", "Reshape", "Slice", "Split"), slice(0, 1)),
    **dict.fromkeys(("Squeeze", "Tile", "Transpose", "Unsqueeze"), slice(0, 1)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}
_MOST_ELEMENTS = 64


def _decided(always: bool, never: bool) -> bool | None:
    return True if always else False if never else None


def _less(a: Size, b: Size) -> bool | None:
    low, high = bounds(a - b)
    return _decided(high < 0, low >= 0)


def _divide(a: Size, b: Size) -> Size | None:
    """ONNX rounds towards zero. A divisor of zero is an error there, and must not stop the program here."""
    if (whole := sizes.exact_quotient(a, b)) is not None:
        return whole
    return maximum(a, 0) // maximum(b, 1) - maximum(-a, 0) // maximum(b, 1) if least(b) >= 0 else None


# Each gives None where it cannot tell.
_ON_WHOLE_NUMBERS: dict[str, Callable[..., Any]] = {
    "Abs": lambda a: maximum(a, -a),
    "Add": operator.add,
    "Ceil": lambda a: a,
    "Equal": lambda a, b: _decided(a == b, bool(_less(a, b) or _less(b, a))),
    "Floor": lambda a: a,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: _less(b - 1, a),
    "Less": _less,
    "LessOrEqual": lambda a, b: _less(a - 1, b),
    "Max": lambda *all_sizes: functools.reduce(maximum, all_sizes),
    "Min": lambda *all_sizes: functools.reduce(minimum, all_sizes),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Relu": lambda a: maximum(a, 0),
    "Sub": operator.sub,
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Div": _divide,
    "Mod": lambda a, b: a % b if least(a) >= 0 and least(b) > 0 else None,
}
_REDUCTIONS = {
    "ReduceMax": maximum,
    "ReduceMin": minimum,
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
}


def follow(call: Call) -> Any:
    """Return the node's results, or NotImplemented if they need more than the sizes."""
    kind, operands = call.node.op_type, call.operands
    if call.node.domain or not all(isinstance(x, Value | None) for x in operands):
        return NotImplemented
    if kind in ("Shape", "Size") and operands[0].is_open:
        shape = operands[0].shape
        whole = sizes.product(shape) if kind == "Size" else shape[call.get("start", 0) : call.get("end")]
        return call.graph.sizes_value(whole)
    given = [x for x in operands if x]
    if all(x.sizes is None for x in given) or not all(map(_holds_whole_numbers, given)):
        return NotImplemented
    if kind in _MOVES:
        return _moved(call, _MOVES[kind])
    x, arrays = operands[0], [_as_sizes(each) for each in given]
    if kind == "Cast":
        wide = call.dtype("to") in (np.int32, np.int64, np.float32, np.float64)
        return call.graph.sizes_value(arrays[0], call.dtype("to")) if wide else NotImplemented
    if kind in _REDUCTIONS and x.rank == 1 and not call.get("noop_with_empty_axes"):
        total = functools.reduce(_REDUCTIONS[kind], arrays[0])
        return call.graph.sizes_value([total] if call.get("keepdims", 1) else total, x.dtype)
    if kind == "Clip" and len(given) == len(operands) and not call.attributes():
        clipped = x.apply("Max", operands[1]) if operands[1:] else x
        return clipped.apply("Min", operands[2]) if operands[2:] else clipped
    function = _ON_WHOLE_NUMBERS.get(kind) or (_ON_INTEGERS.get(kind) if x.dtype.kind == "i" else None)
    if kind == "Div" and x.is_float:
        function = sizes.exact_quotient
    if function is None:
        return NotImplemented
    result = np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
    if any(element is None for element in result.flat):
        return NotImplemented
    if all(isinstance(element, bool) for element in result.flat):
        return call.graph.constant(result.astype(bool))
    return call.graph.sizes_value(result, x.dtype)


def _holds_whole_numbers(x: Value) -> bool:
    if x.constant is None:
        return x.sizes is not None
    return (
        x.size <= _MOST_ELEMENTS
        and x.dtype.kind in "biuf"
        and bool(np.isfinite(x.array).all() and not (x.array % 1).any())
    )


def _as_sizes(x: Value) -> np.ndarray:
    return x.sizes if x.sizes is not None else np.array(np.frompyfunc(int, 1, 1)(x.array), object)


def _moved(call: Call, moving: slice) -> Any:
    """Number the elements, let the operator move the numbers, and look each one up."""
    operands = list(call.operands)
    table: list[Size] = []
    for position in range(len(operands))[moving]:
        elements = _as_sizes(operands[position])
        operands[position] = call.graph.constant(
            np.arange(elements.size).reshape(elements.shape) + len(table)
        )
        table += list(elements.flat)
    if any(x and x.constant is None for x in operands):
        return NotImplemented
    results = call.graph.add(call.node, operands, call.scope)
    if any(result.constant is None for result in results):
        return NotImplemented
    dtype = call.operands[moving][0].dtype
    return tuple(call.graph.sizes_value(np.array(table, object)[result.array], dtype) for result in results)
