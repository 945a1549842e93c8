"""Reads a sequence of Relax bindings into nodes. A binding that we do not take is kept as it is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.frontend.recognition import recognise
from crossdeploy.compiler.frontend.rules import ANY_TYPE, RULES, Rule, Use
from crossdeploy.compiler.ir.nodes import Builder, Node, Unsupported, natural_lane
from crossdeploy.compiler.ir.sliding import Shape
from crossdeploy.compiler.passes import quantisation

_FLOATS = ("float32", "float16")
_STORABLE = (*_FLOATS, "int8", "uint8")
_RESIZE_SETTINGS = (
    "method",
    "coordinate_transformation_mode",
    "rounding_method",
    "cubic_alpha",
    "cubic_exclude",
    "extrapolation_value",
)


def _static(ty: Any) -> tuple[Shape, str]:
    if not isinstance(ty, relax.TensorType) or not isinstance(ty.shape, relax.ShapeExpr):
        raise Unsupported
    if not all(isinstance(size, tirx.IntImm) for size in ty.shape.values):
        raise Unsupported
    shape = tuple(int(size) for size in ty.shape.values)
    if 0 in shape:
        raise Unsupported
    return shape, str(ty.dtype)


def _numbers(values: Any) -> list[int]:
    if values is None or not all(isinstance(value, tirx.IntImm) for value in values):
        raise Unsupported
    return [int(value) for value in values]


def _known_shape(value: relax.Expr) -> relax.ShapeExpr | None:
    """Asking for a shape that is known must not make us compute the tensor."""
    asks = isinstance(value, relax.Call) and value.op.same_as(tvm.ir.Op.get("relax.shape_of"))
    known = asks and value.ty.values is not None and all(isinstance(n, tirx.IntImm) for n in value.ty.values)
    return relax.ShapeExpr(value.ty.values) if known else None


class Reader:
    """Besides primitive operations, the nodes it makes are of three kinds.

    `input` is a Relax variable that something else defines, `kept` a binding left to TVM, and `export`
    defines a Relax variable, in its declared type and layout, for such a binding or for the result.
    """

    def __init__(self, module: tvm.IRModule, machine: Machine, rules: Mapping[str, Rule] = RULES) -> None:
        self._module, self._rules = module, rules
        self._builder = Builder(machine)
        self._values: dict[relax.Expr, Node | list[Node]] = {}
        self._undefined: set[relax.Var] = set()
        self._recognised: dict[str, tuple[str, list[Any]]] = {}

    @property
    def nodes(self) -> list[Node]:
        return self._builder.nodes

    def read(self, binding: relax.Binding, layer: str) -> None:
        b = replace(self._builder, layer=layer)
        try:
            if not isinstance(binding, relax.VarBinding):
                raise Unsupported
            self._values[binding.var] = self._translate(b, binding.value)
            self._undefined.add(binding.var)
        except Unsupported:
            self._keep(b, binding)

    def define(self, expression: relax.Expr) -> None:
        """Make sure that every variable in `expression` exists in Relax."""
        for var in relax.analysis.free_vars(expression):
            if var in self._undefined:
                self._undefined.remove(var)
                self._export(var, self._values[var])

    def _keep(self, b: Builder, binding: relax.Binding) -> None:
        if isinstance(binding, relax.VarBinding) and (shape := _known_shape(binding.value)) is not None:
            binding = relax.VarBinding(binding.var, shape)
        self.define(binding.value)
        b.node("kept", [], (1,), 0, binding)

    def _export(self, var: relax.Var, value: Node | list[Node]) -> None:
        if isinstance(value, list):
            fields = [relax.Var("field", ty) for ty in var.ty.fields]
            for field, node in zip(fields, value, strict=True):
                self._export(field, node)
            self._keep(self._builder, relax.VarBinding(var, relax.Tuple(fields)))
            return
        b, dtype = replace(self._builder, layer=value.layer), str(var.ty.dtype)
        if value.op == "constant" and value.detail.itemsize >= np.dtype(dtype).itemsize:
            array = value.detail.reshape(_static(var.ty)[0])
            self._keep(b, relax.VarBinding(var, relax.const(array, dtype)))
            return
        plain = value.width == 1 or value.lane == natural_lane(value.shape)
        copy = b.copy(value, value.lane if plain else natural_lane(value.shape), dtype)
        b.node("export", [copy], copy.shape, copy.lane, var)

    def _argument(self, b: Builder, expression: relax.Expr) -> Any:
        if expression in self._values:
            return self._values[expression]
        if isinstance(expression, relax.Tuple):
            return [self._argument(b, field) for field in expression.fields]
        if isinstance(expression, tirx.IntImm | tirx.FloatImm):
            return expression.value
        if isinstance(expression.ty, relax.ShapeType):
            return _numbers(expression.ty.values)
        shape, dtype = _static(expression.ty)
        if isinstance(expression, tvm.ir.GenericConst) and dtype in (*_STORABLE, "int32", "int64", "bool"):
            node = b.constant(expression.value.numpy())
        elif isinstance(expression, relax.Var) and dtype in _STORABLE:
            node = b.node("input", [], shape or (1,), natural_lane(shape or (1,)), expression, dtype)
        else:
            raise Unsupported
        self._values[expression] = node
        return node

    def _translate(self, b: Builder, value: relax.Expr) -> Node | list[Node]:
        if isinstance(value, relax.TupleGetItem):
            fields = self._values.get(value.tuple_value)
            if isinstance(fields, list):
                return fields[value.index]
        elif isinstance(value, relax.Tuple):
            if all(isinstance(field.ty, relax.TensorType) for field in value.fields):
                return self._argument(b, value)
        elif isinstance(value, relax.Var) and value in self._undefined:
            return self._values[value]
        elif isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op):
            return self._call(b, value)
        raise Unsupported

    def _call(self, b: Builder, call: relax.Call) -> Node | list[Node]:
        name = call.op.name.removeprefix("relax.")
        types = call.ty.fields if isinstance(call.ty, tvm.ir.TupleType) else [call.ty]
        results = [_static(ty) for ty in types]
        shape, dtype = results[0]
        b = replace(b, dtype=b.machine.float_type(dtype))
        if name == "take":
            return self._take(b, call)
        if name == "call_tir" and len(call.args) == 2:
            function = call.args[0].name_hint
            if function.startswith("guard"):
                raise Unsupported
            if function not in self._recognised:
                self._recognised[function] = recognise(function, self._module[call.args[0]])
            name, extra = self._recognised[function]
            args = self._argument(b, call.args[1]) + extra
        elif name in self._rules or name in ("isnan", "where"):
            args = [self._argument(b, arg) for arg in call.args]
        else:
            raise Unsupported
        if name in ("isnan", "where"):
            # The importer guards the bounds of Clip with these.
            if any(arg.op != "constant" or arg.size > 1 for arg in args):
                raise Unsupported
            return b.constant(getattr(np, name)(*(arg.detail for arg in args)))
        if dtype not in _FLOATS and not (name in ANY_TYPE and dtype in _STORABLE):
            raise Unsupported
        try:
            result = self._rules[name](b, Use(name, args, call.attrs, shape or (1,), dtype))
        except Unsupported:
            if name != "image.resize2d" or call.attrs.layout != "NCHW" or args[0].lane != 1:
                raise
            result = self._resize_channels_last(b, call, args[0])
        made = result if isinstance(result, list) else [result]
        if [node.shape for node in made] != [shape or (1,) for shape, _ in results]:
            raise Unsupported
        return result

    def _resize_channels_last(self, b: Builder, call: relax.Call, image: Node) -> Node:
        """TVM interpolates in our layout too, and then works out each position once for all channels."""
        shape, dtype = _static(call.ty)
        image = b.permute(image, [0, 2, 3, 1])
        source = relax.Var("image", relax.TensorType(image.shape, dtype))
        resized = relax.Var("resized", relax.TensorType((shape[0], *shape[2:], shape[1]), dtype))
        settings = {name: getattr(call.attrs, name) for name in _RESIZE_SETTINGS}
        self._export(source, image)
        value = relax.op.image.resize2d(source, call.args[1], list(call.attrs.roi), "NHWC", **settings)
        self._keep(b, relax.VarBinding(resized, value))
        return b.permute(self._argument(b, resized), [0, 3, 1, 2])

    def _take(self, b: Builder, call: relax.Call) -> Node:
        """Look rows up in a narrow table first and widen them after, not the whole table on every run."""
        table = self._values.get(call.args[0])
        if not isinstance(table, Node):
            raise Unsupported
        quantised = quantisation.per_tensor(table)
        narrow = quantised.codes if quantised else table
        if narrow.op != "constant" or narrow.dtype not in _STORABLE or narrow.dtype == str(call.ty.dtype):
            raise Unsupported
        rows = relax.Var("rows", relax.TensorType(call.ty.shape, narrow.dtype))
        lookup = relax.Call(call.op, [relax.const(narrow.detail, narrow.dtype), call.args[1]], call.attrs)
        self._keep(b, relax.VarBinding(rows, lookup))
        found = self._argument(b, rows)
        return b.apply("dequantize", found, quantised.zero, quantised.scale) if quantised else found
