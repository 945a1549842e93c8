"""Operators that the ONNX standard itself defines in terms of others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from crossdeploy.model.onnx.builder import Call, Rewrite, type_of
from crossdeploy.model.onnx.values import Unsupported, Value


def expand_function(call: Call) -> Any:
    schema: Any = call.graph.schema(call.node)
    if schema is None:
        return NotImplemented
    dependent = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
    )
    if not versions:
        return NotImplemented
    version = max((v for v in versions if v <= call.graph.opset), default=min(versions))
    body = onnx.FunctionProto()
    if dependent:
        node = onnx.NodeProto(
            op_type=call.node.op_type, attribute=call.node.attribute, output=call.node.output
        )
        node.input.extend(f"in{index}" if operand else "" for index, operand in enumerate(call.operands))
        types = [type_of(item) if isinstance(item, Value) else onnx.TypeProto() for item in call.operands]
        text = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [kind.SerializeToString() for kind in types]
        )
    else:
        text = schema.get_function_with_opset_version(version)
    body.ParseFromString(text)
    if not body.node:
        raise Unsupported("ONNX defines no function body for it with these attributes")
    defaults = {
        name: item.default_value for name, item in schema.attributes.items() if item.default_value.type
    }
    _bind_attributes(body, defaults | {item.name: item for item in call.node.attribute})
    return tuple(call.graph.inline(body, call.inputs(len(body.input)), {}))


def _bind_attributes(body: Any, given: dict[str, onnx.AttributeProto]) -> None:
    for node in body.node:
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
            elif attribute.HasField("g"):
                _bind_attributes(attribute.g, given)


def _mean_variance_norm(call: Call) -> Any:
    """The standard's steps mix float32 constants with the operand, whatever its type."""
    (x,) = call.operands
    (result,) = expand_function(replace(call, operands=[x.cast(np.float32)]))
    return result.cast(x.dtype)


def _celu(call: Call) -> Any:
    (result,) = expand_function(call)
    return result if call.operands[0].dims != () else result.reshape()  # its steps hold alpha as a list


def _centre_crop(call: Call) -> Any:
    x, shape = call.operands
    return expand_function(replace(call, operands=[x, shape.cast(np.int64)]))


def _shrink(call: Call) -> Any:
    (x,) = call.operands
    if x.is_float:
        return expand_function(call)
    (result,) = expand_function(replace(call, operands=[x.cast(np.float64)]))
    return result.cast(x.dtype)


_EXPANDED = """Attention BlackmanWindow CausalConvWithState GeGLU GroupedMatMul HammingWindow HannWindow
    LinearAttention LogCumSumExp NegativeLogLikelihoodLoss RMSNormalization RotaryEmbedding
    SoftmaxCrossEntropyLoss SwiGLU Swish"""

REWRITES: dict[str, Rewrite] = {
    **dict.fromkeys(_EXPANDED.split(), expand_function),
    "Celu": _celu,
    "CenterCropPad": _centre_crop,
    "MeanVarianceNormalization": _mean_variance_norm,
    "Shrink": _shrink,
}
