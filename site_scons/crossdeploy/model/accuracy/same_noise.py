"""Gives the reference the random numbers that the compiled model draws, so that the two can be compared."""

from __future__ import annotations

import numpy as np
import onnx

from crossdeploy.core.errors import UserError
from crossdeploy.model.onnx.opsets import upgrade
from crossdeploy.model.onnx.random_operators import (
    NodeList,
    as_noise,
    first_values,
    is_random,
    replace_random,
)
from crossdeploy.model.onnx.reading import all_nodes, attributes_of

_CAST_LIKE_OPSET = 15
_MOST_VALUES = 1 << 22  # for one node; with more, the reference cannot answer


def with_same_noise(model: onnx.ModelProto, place: object) -> onnx.ModelProto:
    count = sum(map(is_random, all_nodes(model.graph)))
    count += sum(is_random(node) for function in model.functions for node in function.node)
    if count > sum(map(is_random, model.graph.node)):
        cause = (
            "the model draws random numbers inside a branch, a loop or a function, so it cannot be compared"
        )
        raise UserError(cause, "export it with those numbers as an input", place)
    if count:
        model = upgrade(model, _CAST_LIKE_OPSET, place)
        replace_random(model.graph, as_noise)
        replace_random(model.graph, _from_table)
    return model


def _from_table(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    steps, like = NodeList(node, "table"), node.input[0]
    count = steps.add("Reshape", steps.add("Size", like), np.array([1]))
    values = steps.add("Slice", first_values(node, _MOST_VALUES), np.array([0]), count)
    values = steps.add("Reshape", values, steps.add("Shape", like), allowzero=1)
    steps.cast(values, attributes_of(node).get("dtype"), like)
    return steps.finish()
