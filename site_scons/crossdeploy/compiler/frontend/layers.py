"""The ONNX layer that each variable of a Relax module comes from, and each weight's name."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import tvm
from tvm import relax

# An attribute of the module, which passes leave as it is.
_TABLE = "crossdeploy.layers"


def with_layers(module: tvm.IRModule, layers: Mapping[str, str]) -> tvm.IRModule:
    """`layers` gives the layer for the name of each variable that holds one's result."""
    return module.with_attr(_TABLE, json.dumps(layers))


def layers_of(module: tvm.IRModule, bindings: Sequence[relax.Binding]) -> dict[relax.Var, str]:
    """The steps that lead up to a layer's result belong to that layer."""
    table = json.loads(str(module.attrs[_TABLE])) if module.attrs and _TABLE in module.attrs else {}
    layers, layer = {}, ""
    for binding in reversed(bindings):
        layers[binding.var] = layer = table.get(binding.var.name, layer)
    return layers


def named_weight(array: np.ndarray, name: str) -> relax.Expr:
    value = relax.const(tvm.runtime.tensor(array))
    return tvm.ir.GenericConst(value.value, value.ty, tvm.ir.Span(tvm.ir.SourceName(name), 0, 0, 0, 0))


def weight_name(constant: relax.Expr) -> str:
    return str(constant.span.source_name.name) if constant.span else ""
