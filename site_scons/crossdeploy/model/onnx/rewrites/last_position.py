"""`last_position`: an output at the end of its sequence alone, with the product before it cut to that row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossdeploy.core.sizes import least
from crossdeploy.model.onnx.builder import Call, Misfit, Rewrite
from crossdeploy.model.onnx.reading import all_nodes
from crossdeploy.model.onnx.state import is_final
from crossdeploy.model.onnx.values import Value

_MARK = "crossdeploy.last_position"
_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger", "MatMulNBits")
_ELEMENTWISE = ("Add", "Cast", "Div", "Identity", "Mul", "Sigmoid", "Sub", "Tanh")
_ALONG_ROWS = ("LogSoftmax", "Softmax")


def keep_last_position(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    """Edit the original graph, so that the reference gives the same outputs."""
    for name in names:
        maker = next((node for node in graph.node if name in node.output), None)
        if maker and maker.op_type == "If" and is_final(graph, maker):
            position = list(maker.output).index(name)
            for branch in maker.attribute:
                output = branch.g.output[position]
                keep_last_position(branch.g, [output.name])
                if output.type.HasField("tensor_type"):
                    output.type.tensor_type.ClearField("shape")
            continue
        whole, index = f"{name}/all_positions", f"{name}/last_position"
        for node in all_nodes(graph):
            for field in (node.input, node.output):
                field[:] = [whole if each == name else each for each in field]
        for item in graph.value_info:
            item.name = whole if item.name == name else item.name
        last = numpy_helper.from_array(np.array([-1], np.int64))
        graph.node.append(helper.make_node("Constant", [], [index], value=last))
        graph.node.append(helper.make_node("Gather", [whole, index], [name], index, _MARK, axis=-2))


def _gather(call: Call) -> Any:
    if call.node.doc_string != _MARK:
        return NotImplemented
    x = call.operands[0]
    if x.rank < 3:
        raise Misfit(f"'last_position' needs [batch, position, ...], and this is {list(x.shape)}")
    return _last_row(x) if least(x.shape[-2]) > 0 else NotImplemented


def _last_row(x: Value) -> Value:
    """Go back as far as the first product. What gave all the rows is dropped, if nothing reads it."""
    if x.rank < 2 or x.shape[-2] == 1:
        return x
    graph, node = x.graph, x.graph.makers.get(x.name)
    operands = [graph.values[name] if name else None for name in node.input] if node else []
    if node and operands and operands[0] and all(each.is_known for each in operands if each):
        call, first = Call(graph, node, operands, {}), operands[0]
        if node.op_type == "Reshape" and first.shape[-2:] == x.shape[-2:]:
            return _last_row(first).reshape(*x.shape[:-2], 1, x.shape[-1])
        along_rows = node.op_type in _ALONG_ROWS and call.get("axis", -1) in (-1, x.rank - 1)
        if node.op_type in _ELEMENTWISE or along_rows:
            return _again(call, [each and _last_row(each) for each in operands])
        # No other operand may have a value for each row.
        others = operands[2:] if node.op_type in ("Gemm", "MatMulInteger") else []
        plain = all(each.rank < 2 for each in others if each) and not call.get("transA")
        if node.op_type in _PRODUCTS and plain and first.rank >= 2 and first.shape[-2] == x.shape[-2]:
            return _again(call, [_cut(first), *operands[1:]])
    return _cut(x)


def _again(call: Call, operands: Sequence[Value | None]) -> Value:
    graph, outer = call.graph, call.graph.layer
    graph.layer = graph.layers[call.node.name]  # so that 'keep_float' and profiles still know it
    result: Value = graph.add(call.node, operands, {})[0]
    graph.layer = outer
    return result


def _cut(x: Value) -> Value:
    return x.slice(x.rank - 2, x.shape[-2] - 1, x.shape[-2])


REWRITES: dict[str, Rewrite] = {"Gather": _gather}
