"""Brings an old model up to a later opset, with ONNX's converter and in spite of its faults."""

from __future__ import annotations

import onnx
from onnx import helper

from crossdeploy.core.errors import UserError
from crossdeploy.model.onnx.reading import all_nodes
from crossdeploy.model.onnx.runtime import show_if_verbose

# Rewrites are written against this opset and later, and per-channel quantisation needs it.
OLDEST_OPSET = 13
# Nodes that the converter cannot take wait in this domain, which it passes over.
_ASIDE = "crossdeploy.aside"


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    found = {"" if item.domain == "ai.onnx" else item.domain: item.version for item in model.opset_import}
    return {"": OLDEST_OPSET} | found


def upgrade(model: onnx.ModelProto, opset: int, place: object) -> onnx.ModelProto:
    """Return the model at this opset or later. The one that is passed in may be emptied.

    At `OLDEST_OPSET`, some nodes may keep their old attributes, for the rewrites to read.
    """
    if (old := opsets_of(model)[""]) >= opset:
        return model
    cause = f"the model has opset {old}, and cannot be brought up to {opset}"
    fix = f"export it again with opset {OLDEST_OPSET} or later"
    if old < 9 <= opset and any(node.op_type == "Scan" for node in all_nodes(model.graph)):
        raise UserError(f"{cause}: its Scan has a batch axis, which later opsets dropped", fix, place)
    # The converter copies its model several times, so weights wait outside.
    weights = {}
    for tensor in model.graph.initializer:
        if len(data := tensor.raw_data) > 1024:
            weights[tensor.name] = data
            tensor.raw_data = b""
    del model.graph.value_info[:]
    upgraded = _converted(model, opset)
    if not upgraded and opset == OLDEST_OPSET:
        upgraded = _converted(_with_nodes_aside(model, old), opset)
    if not upgraded:
        raise UserError(cause, fix, place)
    for node in all_nodes(upgraded.graph):
        if node.domain == _ASIDE:
            node.domain = ""
        elif node.op_type == "Resize" and old == 10:
            _round_as_opset_10(node)
    for tensor in upgraded.graph.initializer:
        if tensor.name in weights:
            tensor.raw_data = weights.pop(tensor.name)
    upgraded.ir_version = max(upgraded.ir_version, 7)
    return upgraded


def _converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    try:
        upgraded = onnx.version_converter.convert_version(model, opset)
    except Exception as error:
        show_if_verbose(error)
        return None
    same_inputs = [item.type for item in upgraded.graph.input] == [item.type for item in model.graph.input]
    return upgraded if same_inputs else None


def _with_nodes_aside(model: onnx.ModelProto, old: int) -> onnx.ModelProto:
    """The converter knows only ONNX's operators, and turns attributes into float32 whatever the type."""
    for node in all_nodes(model.graph):
        if node.domain:
            continue
        per_element = any(item.name == "spatial" and not item.i for item in node.attribute)
        typed = node.op_type in ("Clip", "Pad") and old < 11
        dropped_mode = any(item.s == b"tf_half_pixel_for_nn" for item in node.attribute)
        if per_element or typed or dropped_mode or not onnx.defs.has(node.op_type, old):
            node.domain = _ASIDE
    model.opset_import.append(helper.make_opsetid(_ASIDE, 1))
    return model


def _round_as_opset_10(node: onnx.NodeProto) -> None:
    for item in node.attribute:
        if item.name == "nearest_mode" and item.s == b"floor":
            item.s = b"ceil_if_shrinking"
