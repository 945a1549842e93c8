"""The ONNX layer that each variable of a Relax module comes from."""

import json
from collections.abc import Mapping, Sequence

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
