"""The least and the greatest value that each integer tensor of a graph can hold."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax, tirx

Range = tuple[int, int]

# Each element of the result is one of the first operand's.
_MOVES = {
    *("Cast", "Compress", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
    *("ReduceMax", "ReduceMin", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
# The extremes of these are at the corners of their operands' ranges.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Min": min,
    "Max": max,
}
_LARGEST_SIZE = 2**62


def _of_type(value: Any) -> Range | None:
    dtype = str(value.ty.dtype) if value is not None and isinstance(value.ty, relax.TensorType) else ""
    if dtype == "bool":
        return 0, 1
    return (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if dtype.startswith(("int", "uint")) else None


def _last_index(sizes: Sequence[Any]) -> Range:
    return 0, max((int(n) if isinstance(n, tirx.IntImm) else _LARGEST_SIZE for n in sizes), default=1) - 1


def _spanning(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


class ValueRanges:
    def __init__(self) -> None:
        self._known: dict[str, Range] = {}

    def of(self, name: str, value: Any) -> Range | None:
        """Return None for a tensor that is not of integers."""
        limits = _of_type(value)
        if limits and name not in self._known and isinstance(value, tvm.ir.GenericConst):
            array = value.value.numpy()
            self._known[name] = (int(array.min()), int(array.max())) if array.size else (0, 0)
        return limits and self._known.get(name, limits)

    def follow(
        self,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        results: Sequence[Any],
    ) -> None:
        for position, (name, result) in enumerate(zip(node.output, results, strict=False)):
            limits = _of_type(result)
            found = limits and self._result(node, inputs, attributes, position)
            # What does not fit the type wraps round, and could then be anything.
            if limits and found and limits[0] <= found[0] <= found[1] <= limits[1]:
                self._known[name] = found

    def _result(
        self, node: onnx.NodeProto, inputs: Sequence[Any], attributes: Mapping[str, Any], position: int
    ) -> Range | None:
        kind = "" if node.domain else node.op_type
        if kind in ("ArgMax", "ArgMin") or (kind, position) == ("TopK", 1):
            return _last_index(
                [inputs[0].ty.shape.values[attributes.get("axis", -1 if kind == "TopK" else 0)]]
            )
        if kind == "NonZero":
            return _last_index(inputs[0].ty.shape.values)
        if kind not in (*_MOVES, *_MONOTONIC, "Clip", "Concat", "Mod", "Where"):
            return None
        given = [self.of(name, value) for name, value in zip(node.input, inputs, strict=True)]
        if kind in _MOVES:
            return given[0]
        if kind == "Clip" and given[0]:
            low, high = (*given[1:], None, None)[:2]
            raised = (max(given[0][0], low[0]), max(given[0][1], low[1])) if low else given[0]
            return (min(raised[0], high[0]), min(raised[1], high[1])) if high else raised
        ranges = [each for each in given if each]
        if len(ranges) < len(given):
            return None
        if kind == "Mod":
            whole = ranges[1][0] > 0 and (ranges[0][0] >= 0 or not attributes.get("fmod"))
            return (0, ranges[1][1] - 1) if whole else None
        if kind in ("Concat", "Where"):
            return _spanning(ranges[kind == "Where" :])
        total = ranges[0]
        for other in ranges[1:]:
            corners = [_MONOTONIC[kind](a, b) for a, b in itertools.product(total, other)]
            total = min(corners), max(corners)
        return total
