"""Reads a sequence of Relax bindings into nodes. A binding that we do not take is kept as it is."""

from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from crossdeploy.compiler.frontend import integer_rules
from crossdeploy.compiler.frontend.integer_calls import BLOCK_LOOKUP, integer_call, plain_form
from crossdeploy.compiler.frontend.layers import weight_name
from crossdeploy.compiler.frontend.rules import ANY_TYPE, RULES, OperatorCall
from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.nodes import (
    Append,
    Argument,
    Export,
    Generic,
    Node,
    NoKernel,
    Weight,
    natural_lane,
)
from crossdeploy.compiler.ir.tir_sizes import SizeVariables
from crossdeploy.compiler.ir.traits import Traits
from crossdeploy.compiler.ir.views import Shape
from crossdeploy.compiler.passes import quantisation
from crossdeploy.core.sizes import Size, product, typical

# A call of this with a buffer, some rows, and an axis with a place along it, writes the rows there.
APPEND = "crossdeploy.append"
_FLOATS = ("float32", "float16")
# Each type that our kernels read and write, and what they see it as.
_STORED = {**{dtype: dtype for dtype in (*_FLOATS, "int8", "uint8")}, "bool": "uint8"}
_RESIZE_SETTINGS = (
    "method",
    "coordinate_transformation_mode",
    "rounding_method",
    "cubic_alpha",
    "cubic_exclude",
    "extrapolation_value",
)


class RelaxReader:
    def __init__(self, traits: Traits, sizes: SizeVariables) -> None:
        self._builder, self._sizes = NodeBuilder(traits), sizes
        self._values: dict[relax.Expr, Node | list[Node]] = {}
        self._undefined: set[relax.Var] = set()

    @property
    def nodes(self) -> list[Node]:
        return self._builder.nodes

    def read(self, binding: relax.Binding, layer: str) -> None:
        b = replace(self._builder, layer=layer)
        try:
            self._values[binding.var] = self._translate(b, binding)
            self._undefined.add(binding.var)
        except NoKernel as reason:
            if not integer_call(binding.value):
                self._keep(b, binding, str(reason))
                return
            for step in plain_form(binding):
                self.read(step, layer)

    def define(self, expression: relax.Expr) -> None:
        """Make sure that every variable in `expression` exists in Relax."""
        for var in relax.analysis.free_vars(expression):
            if var in self._undefined:
                self._undefined.remove(var)
                self._export(var, self._values[var])

    def _numbers(self, values: Any) -> Shape:
        found = [None] if values is None else [self._sizes.size(value) for value in values]
        known = tuple(size for size in found if size is not None)
        if len(known) < len(found):
            raise NoKernel("its shape cannot be worked out when compiling")
        if not self._builder.traits.open_sizes and not all(isinstance(size, int) for size in known):
            raise NoKernel("its size is known only at run time")
        return known

    def _type(self, ty: Any) -> tuple[Shape, str]:
        if not isinstance(ty, relax.TensorType):
            raise NoKernel("")
        shape = self._numbers(ty.shape.values if isinstance(ty.shape, relax.ShapeExpr) else None)
        if 0 in shape:
            raise NoKernel("one of its tensors is empty")
        return shape, str(ty.dtype)

    def _keep(self, b: NodeBuilder, binding: relax.Binding, reason: str = "") -> None:
        value = binding.value
        if operator_called(value) == "shape_of" and value.ty.values is not None:
            # Asking for a shape that is known must not make us compute the tensor.
            binding, reason = relax.VarBinding(binding.var, relax.ShapeExpr(value.ty.values)), ""
        self.define(binding.value)
        b.add(Generic, [], (1,), 0, binding=binding, reason=reason, steps=self._steps(value) if reason else 0)

    def _steps(self, call: relax.Call) -> int:
        def sizes(ty: Any) -> list[int]:
            values = ty.shape.values if isinstance(ty, relax.TensorType) and ty.shape is not None else ()
            return [typical(self._sizes.size(value) or 1) for value in values]

        if not isinstance(call, relax.Call):
            return 0
        name = operator_called(call)
        operands = [sizes(x.ty) for x in (call.args[1].fields if name == "call_tir" else call.args)]
        result = typical(product(sizes(call.ty)))
        if name == "matmul":
            return result * operands[0][-1]
        if name.startswith("nn.conv"):
            return result * typical(product(operands[1][1:]))
        if name.startswith(("nn.max_pool", "nn.avg_pool")):
            return result * typical(product(map(int, call.attrs.pool_size)))
        looks_up = name in ("take", "gather_elements", "gather_nd", "strided_slice")
        return result if looks_up else max([result, *(typical(product(shape)) for shape in operands)])

    def _export(self, var: relax.Var, value: Node | list[Node]) -> None:
        if isinstance(value, list):
            fields = [relax.Var("field", ty) for ty in var.ty.fields]
            for field, node in zip(fields, value, strict=True):
                self._export(field, node)
            self._keep(self._builder, relax.VarBinding(var, relax.Tuple(fields)))
            return
        b, (shape, dtype) = replace(self._builder, layer=value.layer), self._type(var.ty)
        if isinstance(value, Append):
            b.add(
                Generic, [value], (1,), 0, binding=relax.VarBinding(var, value.variable), reason="", steps=0
            )
            return
        if isinstance(value, Weight) and value.array.itemsize >= np.dtype(dtype).itemsize:
            array = value.array.reshape([typical(size) for size in shape])
            self._keep(b, relax.VarBinding(var, relax.const(array.astype(dtype), dtype)))
            return
        plain = value.width == 1 or value.lane == natural_lane(value.shape)
        copy = b.copy(value, value.lane if plain else natural_lane(value.shape), _STORED.get(dtype, dtype))
        b.add(Export, [copy], copy.shape, copy.lane, dtype, variable=var, declared=shape)

    def _argument(self, b: NodeBuilder, expression: relax.Expr) -> Any:
        if expression in self._values:
            return self._values[expression]
        if isinstance(expression, relax.Tuple):
            return [self._argument(b, field) for field in expression.fields]
        if isinstance(expression, tirx.FloatImm):
            return expression.value
        if tvm.ir.is_prim_expr(expression):
            return self._numbers([expression])[0]
        if isinstance(expression.ty, relax.ShapeType):
            return self._numbers(expression.ty.values)
        shape, dtype = self._type(expression.ty)
        node: Node
        if isinstance(expression, tvm.ir.GenericConst) and dtype in (*_STORED, "int32", "int64"):
            array = np.from_dlpack(expression.value)  # with no copy
            node = b.weight(array.view(_STORED.get(dtype, dtype)), weight_name(expression))
        elif isinstance(expression, relax.Var) and dtype in _STORED:
            shape = shape or (1,)
            node = b.add(Argument, [], shape, natural_lane(shape), _STORED[dtype], variable=expression)
        else:
            raise NoKernel(f"it works on {dtype}")
        self._values[expression] = node
        return node

    def _translate(self, b: NodeBuilder, binding: relax.Binding) -> Node | list[Node]:
        value = binding.value
        if isinstance(binding, relax.MatchCast):
            # One that only writes the same sizes another way has nothing to check.
            if value in self._values and self._type(value.ty) == self._type(binding.var.ty):
                return self._values[value]
        elif isinstance(value, relax.TupleGetItem):
            fields = self._values.get(value.tuple_value)
            if isinstance(fields, list):
                return fields[value.index]
        elif isinstance(value, relax.Tuple):
            if all(isinstance(field.ty, relax.TensorType) for field in value.fields):
                return self._argument(b, value)
        elif isinstance(value, relax.Var) and value in self._undefined:
            return self._values[value]
        elif operator_called(value):
            return self._call(b, value)
        raise NoKernel("")

    def _call(self, b: NodeBuilder, call: relax.Call) -> Node | list[Node]:
        name = operator_called(call)
        if name == "call_tir":
            raise NoKernel(
                "" if call.args[0].name_hint.startswith("guard") else "it is written as plain loops"
            )
        if integer_call(call):
            return self._integer_call(b, call)
        if name == "call_pure_packed" and getattr(call.args[0], "global_symbol", "") == APPEND:
            return self._append(b, *call.args[1:])
        if name == "call_pure_packed":
            raise NoKernel("")
        types = call.ty.fields if isinstance(call.ty, tvm.ir.TupleType) else [call.ty]
        results = [self._type(ty) for ty in types]
        shape, dtype = results[0]
        b = replace(b, dtype=b.traits.float_type(dtype))
        if name == "take":
            return self._take(b, call)
        if name not in RULES:
            raise NoKernel(f"there is no fast kernel for {name.removeprefix('nn.')}")
        if dtype not in _FLOATS and not (name in ANY_TYPE and dtype in _STORED):
            raise NoKernel(f"it works on {dtype}")
        args = [self._argument(b, arg) for arg in call.args]
        if dtype == "bool" and any(isinstance(x, Node) and x.dtype in ("int32", "int64") for x in args):
            raise NoKernel("it works on integers")
        try:
            result = RULES[name](b, OperatorCall(name, args, call.attrs, shape or (1,), dtype))
        except NoKernel as reason:
            if name != "image.resize2d" or call.attrs.layout != "NCHW" or args[0].lane != 1:
                raise
            result = self._resize_channels_last(b, call, args[0], str(reason))
        made = result if isinstance(result, list) else [result]
        if [node.shape for node in made] != [shape or (1,) for shape, _ in results]:
            raise NoKernel("its shape cannot be worked out when compiling")
        return result

    def _integer_call(self, b: NodeBuilder, call: relax.Call) -> Node:
        def argument(expression: relax.Expr) -> Any:
            if integer_call(call) != BLOCK_LOOKUP or not isinstance(expression, relax.Var):
                return self._argument(b, expression)
            shape, dtype = self._type(expression.ty)  # indices, which no other kernel of ours reads
            return b.add(Argument, [], (product(shape),), 0, dtype, variable=expression)

        return integer_rules.translate(b, call, self._type(call.ty)[0] or (1,), argument)

    def _append(self, b: NodeBuilder, buffer: relax.Var, rows: relax.Expr, place: relax.Expr) -> Node:
        (shape, dtype), (axis, start) = self._type(buffer.ty), self._argument(b, place)
        self.define(buffer)
        part = b.copy(self._argument(b, rows), natural_lane(shape), dtype)
        fields = {
            "axis": axis,
            "buffer": buffer,
            "start": start,
            "variable": relax.Var("appended", buffer.ty),
        }
        return b.add(Append, [part], shape, part.lane, dtype, **fields)

    def _tensor_type(self, shape: tuple[Size, ...], dtype: str) -> relax.TensorType:
        return relax.TensorType([self._sizes.expression(size) for size in shape], dtype)

    def _resize_channels_last(self, b: NodeBuilder, call: relax.Call, image: Node, reason: str) -> Node:
        """TVM interpolates in our layout too, and then works out each position once for all channels."""
        shape, dtype = self._type(call.ty)
        image = b.permute(image, [0, 2, 3, 1])
        source = relax.Var("image", self._tensor_type(image.shape, dtype))
        resized = relax.Var("resized", self._tensor_type((shape[0], *shape[2:], shape[1]), dtype))
        settings = {name: getattr(call.attrs, name) for name in _RESIZE_SETTINGS}
        self._export(source, image)
        value = relax.op.image.resize2d(source, call.args[1], list(call.attrs.roi), "NHWC", **settings)
        self._keep(b, relax.VarBinding(resized, relax.BlockBuilder().normalize(value)), reason)
        return b.permute(self._argument(b, resized), [0, 3, 1, 2])

    def _take(self, b: NodeBuilder, call: relax.Call) -> Node:
        """Look rows up in a narrow table first and widen them after, not the whole table on every run."""
        reason, table = "it looks elements up by index", self._values.get(call.args[0])
        quantised = quantisation.per_tensor(table) if isinstance(table, Node) else None
        narrow = quantised.codes if quantised else table
        declared = str(call.ty.dtype)
        if (
            not isinstance(narrow, Weight)
            or declared not in _FLOATS
            or narrow.dtype in (declared, "int32", "int64")
        ):
            raise NoKernel(reason)
        rows = relax.Var("rows", relax.TensorType(call.ty.shape, narrow.dtype))
        lookup = relax.Call(call.op, [relax.const(narrow.array, narrow.dtype), call.args[1]], call.attrs)
        self._keep(b, relax.VarBinding(rows, relax.BlockBuilder().normalize(lookup)), reason)
        found = self._argument(b, rows)
        return b.apply("dequantize", found, quantised.zero, quantised.scale) if quantised else found


def operator_called(value: relax.Expr) -> str:
    """Return the name of the operator that an expression calls, if it calls one."""
    calls = isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op)
    return value.op.name.removeprefix("relax.") if calls else ""
