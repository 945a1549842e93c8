"""Sequences and optionals are Python lists and None while the graph is built, and leave no trace in it."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.values import concatenate, stack


def _insert(call: Call) -> Any:
    items, item, position = call.inputs(3)
    index = position.array.item() if position else len(items)
    return [*items[:index], item, *items[index:]]


def _erase(call: Call) -> Any:
    items, position = call.inputs(2)
    kept = list(items)
    del kept[position.array.item() if position else -1]
    return kept


def _split(call: Call) -> Any:
    x, split = call.inputs(2)
    axis = call.get("axis", 0)
    size = x.shape[axis]
    if split is None and not call.get("keepdims", 1):
        return [x.take(index, axis) for index in range(size)]
    sizes = split.array if split else np.array(1)
    edges = [0, *np.cumsum(sizes)] if sizes.ndim else [*range(0, size, int(sizes)), size]
    return [x.slice(axis, start, stop) for start, stop in itertools.pairwise(edges)]


def _map(call: Call) -> Any:
    rows = []
    for index in range(len(call.operands[0])):
        items = [item[index] if isinstance(item, list) else item for item in call.operands]
        rows.append(call.graph.inline(call.get("body"), items, call.scope))
    return tuple(map(list, zip(*rows, strict=True)))


def _join(call: Call) -> Any:
    return (stack if call.get("new_axis") else concatenate)(call.operands[0], call.get("axis"))


REWRITES: dict[str, Rewrite] = {
    "ConcatFromSequence": _join,
    "Optional": lambda call: call.inputs(1)[0],
    "OptionalGetElement": lambda call: call.operands[0],
    "OptionalHasElement": lambda call: call.graph.constant(call.inputs(1)[0] is not None),
    "SequenceAt": lambda call: call.operands[0][call.operands[1].array.item()],
    "SequenceConstruct": lambda call: list(call.operands),
    "SequenceEmpty": lambda call: [],
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda call: call.graph.constant(np.int64(len(call.operands[0]))),
    "SequenceMap": _map,
    "SplitToSequence": _split,
}
