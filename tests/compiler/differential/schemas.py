"""Operators' schemas in one form: ONNX's own, and those of ONNX Runtime's extensions."""

import functools
from dataclasses import dataclass

import numpy as np
import onnx
from onnxruntime.capi import _pybind_state

OLDEST_OPSET = 7
# ONNX Runtime adds this operator to ONNX's own domain.
_EXTENSIONS = {"SimplifiedLayerNormalization"}
# We claim none of these. The last holds only the exponents of blocks of weights.
_LEFT_OUT = ("string", "complex64", "complex128", "float8e8m0")


@dataclass(frozen=True)
class Parameter:
    name: str
    variable: str  # such as T: parameters that share it have one type
    types: tuple[np.dtype, ...]
    optional: bool
    variadic: bool


@dataclass(frozen=True)
class Schema:
    domain: str
    name: str
    version: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: dict[str, str]  # the kind of each: INT, FLOAT, STRING and so on

    def input(self, position):
        """Return None for a position that this version does not have."""
        if position < len(self.inputs):
            return self.inputs[position]
        return self.inputs[-1] if self.inputs and self.inputs[-1].variadic else None


def _parameter(formal):
    names = sorted(text[7:-1] for text in formal.types if text.startswith("tensor("))
    codes = [getattr(onnx.TensorProto, name.upper()) for name in names if name not in _LEFT_OUT]
    return Parameter(
        name=formal.name,
        variable=getattr(formal, "type_str", None) or formal.typeStr,
        types=tuple(map(onnx.helper.tensor_dtype_to_np_dtype, codes)),
        optional=formal.option.name == "Optional",
        variadic=formal.option.name == "Variadic",
    )


@functools.cache
def _history():
    extensions = [
        schema
        for schema in _pybind_state.get_all_operator_schema()
        if schema.domain == "com.microsoft" or schema.name in _EXTENSIONS
    ]
    history = {}
    for schema in (*onnx.defs.get_all_schemas_with_history(), *extensions):
        history.setdefault(f"{schema.domain}.{schema.name}".lstrip("."), []).append(schema)
    return history


@functools.cache
def versions(operator):
    """Return the operator at each opset at which it changed, starting with the oldest that we take."""
    found = sorted(_history()[operator], key=lambda schema: schema.since_version)
    if not found[0].domain:
        older = [schema for schema in found if schema.since_version <= OLDEST_OPSET]
        found = older[-1:] + found[len(older) :]
    return [
        Schema(
            domain=schema.domain,
            name=schema.name,
            version=schema.since_version if schema.domain else max(schema.since_version, OLDEST_OPSET),
            inputs=tuple(map(_parameter, schema.inputs)),
            outputs=tuple(map(_parameter, schema.outputs)),
            attributes={name: item.type.name for name, item in sorted(schema.attributes.items())},
        )
        for schema in found
        if not schema.deprecated
    ]


def at_opset(operator, opset):
    """Return None if the operator does not exist at this opset."""
    if operator in ("Scatter", "Upsample") and opset >= 10:
        return None
    return next((schema for schema in reversed(versions(operator)) if schema.version <= opset), None)
