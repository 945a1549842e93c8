"""Drives TVM's operator converters over a prepared graph, and collects every node that they refuse."""

from __future__ import annotations

import contextlib
import copy
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
import tvm
from onnx import helper
from tvm import relax
from tvm.relax.frontend.onnx import onnx_frontend

from crossdeploy.compiler.frontend import guarded, integer_calls
from crossdeploy.compiler.frontend.converters import CONVERTERS, IN_FLOAT32
from crossdeploy.compiler.frontend.converters.narrow_types import carrier
from crossdeploy.compiler.frontend.layers import named_weight, with_layers
from crossdeploy.compiler.frontend.loops import convert_loop
from crossdeploy.compiler.frontend.open_shapes import OpenShapes
from crossdeploy.compiler.frontend.outputs import static_shape
from crossdeploy.compiler.frontend.random_numbers import RandomNumbers
from crossdeploy.compiler.frontend.shape_arithmetic import Sizes
from crossdeploy.compiler.frontend.size_parameters import order_size_parameters
from crossdeploy.compiler.frontend.value_ranges import ValueRanges
from crossdeploy.config.model import Function
from crossdeploy.core.sizes import Size
from crossdeploy.model.onnx.builder import operator_name
from crossdeploy.model.onnx.opsets import opsets_of
from crossdeploy.model.onnx.random_operators import NOISE
from crossdeploy.model.onnx.reading import attributes_of
from crossdeploy.model.onnx.rewrites import REWRITES
from crossdeploy.model.onnx.runtime import show_if_verbose
from crossdeploy.model.onnx.simplify import problems_of
from crossdeploy.model.onnx.size_tensors import SIZE_NODE
from crossdeploy.model.onnx.stored import array_of
from crossdeploy.model.onnx.values import Unsupported
from crossdeploy.model.user_code import blamed_on, load_function

# TVM files these under ONNX's own domain.
_MICROSOFT = {"BiasGelu", "FastGelu", "MatMulInteger16", "SkipLayerNormalization"}
# Converters of TVM's that call back into Python, or are for no operator of ONNX's.
_NOT_TAKEN = {"AllClassNMS", "EmbedLayerNormalization", "Unique", *_MICROSOFT}


def supported_operators() -> set[str]:
    """Return the names of all operators that are rewritten or converted."""
    stock = onnx_frontend._get_convert_map().keys() - _NOT_TAKEN
    return {*REWRITES, *CONVERTERS, *stock, *(f"com.microsoft.{name}" for name in _MICROSOFT)}


def import_model(
    model: onnx.ModelProto, converters: Mapping[str, Function]
) -> tuple[tvm.IRModule | None, dict[str, str]]:
    """Return the module, or else why each node was refused."""
    return Importer(model, converters).run()


def _constant(tensor: onnx.TensorProto) -> relax.Expr:
    array = array_of(tensor)
    return named_weight(array.astype(carrier(array.dtype), copy=False), tensor.name)


def _cannot_compile(inputs: list[Any]) -> Unsupported:
    tensors = [x.ty for x in inputs if x is not None and isinstance(x.ty, relax.TensorType)]
    shown = ", ".join(f"{kind.dtype}{static_shape(kind)}".replace("-1", "?") for kind in tensors)
    unknown = ", where ? is a size that depends on the data" if "?" in shown else " with these attributes"
    return Unsupported(f"it cannot be compiled for {shown}{unknown}")


class Importer:
    def __init__(self, model: onnx.ModelProto, converters: Mapping[str, Function]) -> None:
        order_size_parameters()
        self.opset = opsets_of(model)[""]
        self.problems = problems_of(model)
        self.custom = converters
        self.stock = onnx_frontend._get_convert_map()
        self.parser = onnx_frontend.ONNXGraphImporter({}, "float32")
        self.sizes = Sizes()
        self.ranges = ValueRanges()
        self.random = RandomNumbers(model.graph)
        self.layers: dict[str, str] = {}
        self.builder = relax.BlockBuilder()
        self.shapes = OpenShapes(model, self.builder)
        self._loops = itertools.count()
        self._start(model.graph)

    def _start(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.types = {
            item.name: item.type for item in (*self.graph.input, *self.graph.value_info, *self.graph.output)
        }
        self.tensors: dict[str, Any] = {
            tensor.name: _constant(tensor)
            for tensor in self.graph.initializer
            if tensor.data_type != onnx.TensorProto.STRING
        }

    def run(self) -> tuple[tvm.IRModule | None, dict[str, str]]:
        parameters = [self._variable(item.name) for item in self.graph.input]
        everything = [*parameters, *self.random.parameters]
        with self.builder.function("main", everything, {"num_input": len(everything)}):
            with self.builder.dataflow():
                self._take_inputs(parameters)
                refused = self.add_all(self.graph.node)
                outputs = [] if refused else [self.tensor(item.name) for item in self.graph.output]
                result = self.builder.emit_output(outputs[0] if len(outputs) == 1 else relax.Tuple(outputs))
            self.builder.emit_func_output(result)
        if refused:
            return None, refused
        return self.shapes.variables.noted_in(with_layers(self.builder.get(), self.layers)), refused

    def add_all(self, nodes: Iterable[onnx.NodeProto]) -> dict[str, str]:
        """Return why each node was refused, of those that were."""
        refused = {}
        for node in nodes:
            if node.name.startswith(SIZE_NODE):
                continue
            try:
                self._add(node)
            except Unsupported as error:
                refused[node.name] = str(error)
            # Stand-ins for a refused node's results let the nodes after it be tried.
            for name in node.output:
                if name not in self.tensors and (expected := self.expected(name)):
                    kind = relax.TensorType(self.shapes.expressions(expected[0]), expected[1])
                    self.tensors[name] = relax.Var("refused", kind)
        return refused

    def inside(self, body: onnx.GraphProto) -> Importer:
        """Return an importer for a loop's body, which knows the same sizes."""
        inner = copy.copy(self)
        inner.sizes, inner.ranges, inner.layers = Sizes(), ValueRanges(), {}
        inner._start(body)
        return inner

    def function_name(self) -> str:
        return f"loop_{next(self._loops)}"

    def type_of(self, name: str) -> relax.TensorType:
        shape, dtype = self.shape_and_type(name)
        return relax.TensorType(self.shapes.expressions(shape), dtype)

    def _take_inputs(self, parameters: list[relax.Var]) -> None:
        names = [item.name for item in self.graph.input]
        shapes = [self.shape_and_type(name)[0] for name in names]
        for name, tensor in zip(names, self.shapes.settle_inputs(parameters, shapes), strict=True):
            self.tensors[name], self.layers[tensor.name] = tensor, name

    def expected(self, name: str) -> tuple[list[Size], str] | None:
        tensor = self.types.get(name, onnx.TypeProto()).tensor_type
        if not tensor.HasField("shape") or tensor.elem_type in (0, onnx.TensorProto.STRING):
            return None
        if None in (dims := self.shapes.table.dims(self.types[name]) or ()):
            return None
        dtype = carrier(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        return [size or 0 for size in dims], dtype.name

    def shape_and_type(self, name: str) -> tuple[list[Size], str]:
        """As `expected`, but both are empty if ONNX does not know them."""
        return self.expected(name) or ([], "")

    def _variable(self, name: str) -> relax.Var:
        shape, dtype = self.shape_and_type(name)
        return relax.Var(
            re.sub(r"\W", "_", f"in_{name}", flags=re.ASCII),
            relax.TensorType(self.shapes.parameter_shape(shape), dtype),
        )

    def _hold_sizes(self, names: Iterable[str]) -> None:
        for name in names:
            if (
                name in self.shapes.table.held
                and name not in self.tensors
                and (expected := self.expected(name))
            ):
                self.tensors[name] = self.shapes.tensor(name, *expected)

    def tensor(self, name: str) -> relax.Expr:
        self._hold_sizes([name])
        value = self.tensors[name]
        if isinstance(value, tvm.ir.GenericConst) and 0 in static_shape(value.ty):
            # The runtime cannot load a constant without elements.
            return self.builder.emit(relax.op.zeros(value.ty.shape, value.ty.dtype))
        return (
            self.builder.emit(relax.op.shape_to_tensor(value))
            if isinstance(value.ty, relax.ShapeType)
            else value
        )

    def _add(self, node: onnx.NodeProto) -> None:
        custom = self.custom.get(operator_name(node)) or self.custom.get(node.op_type)
        if not custom:
            if node.name in self.problems:
                raise Unsupported(self.problems[node.name])
            if node.op_type == "Loop" and not node.domain:
                self._add_loop(node)
                return
            if not self._has_converter(node):
                raise Unsupported("there is no converter for it")
        spelt_out = self.shapes.spells_out(node) and not custom
        self._hold_sizes(node.input[:1] if spelt_out else node.input)
        if any(
            name and name not in self.tensors and name not in self.shapes.table.held for name in node.input
        ):
            if any(
                tensor.name in node.input and tensor.name not in self.tensors
                for tensor in self.graph.initializer
            ):
                raise Unsupported("it works on text")
            return  # it follows a refused node, and cannot be judged
        inputs = [self.tensors.get(name) for name in node.input]
        if custom and custom.file:
            with blamed_on(custom.file):
                results = self._bind(
                    node, load_function(custom.file, custom.name)(self.builder, inputs, attributes_of(node))
                )
        else:
            try:
                if node.op_type in ("AveragePool", "Conv", "MaxPool"):
                    self.shapes.require_not_negative(self.shape_and_type(node.output[0])[0])
                if spelt_out:
                    results = self._bind(node, self.shapes.convert(node, self.tensors, attributes_of(node)))
                else:
                    results = self._bind(node, self._convert(node, inputs))
            except Unsupported:
                raise
            except Exception as error:
                show_if_verbose(error)
                raise _cannot_compile(inputs) from None
        if any(node.output[len(results) :]):
            raise Unsupported(f"only its first {len(results)} outputs can be computed")
        results = [self._settled(name, result) for name, result in zip(node.output, results, strict=False)]
        self.tensors.update(zip(node.output, results, strict=False))
        if not custom:
            self.ranges.follow(node, inputs, attributes_of(node), results)
        for result in results:
            if isinstance(result, relax.Var):
                self.layers.setdefault(result.name, node.doc_string or node.name)

    def _add_loop(self, node: onnx.NodeProto) -> None:
        sizes = self.shapes.table.held
        if any(not (x in self.tensors or x in sizes or x.startswith(SIZE_NODE)) for x in node.input):
            return  # it follows a refused node
        try:
            results = convert_loop(self, node)
        except Unsupported:
            raise
        except Exception as error:
            show_if_verbose(error)
            raise _cannot_compile([self.tensors.get(name) for name in node.input[2:]]) from None
        self.tensors.update(results)

    def _has_converter(self, node: onnx.NodeProto) -> bool:
        if operator_name(node) in integer_calls.CONVERTERS:
            return True
        if node.domain:
            return node.domain == "com.microsoft" and node.op_type in _MICROSOFT
        return node.op_type in (*CONVERTERS, *NOISE) or (
            node.op_type in self.stock and node.op_type not in _NOT_TAKEN
        )

    def _convert(self, node: onnx.NodeProto, inputs: list[Any]) -> Any:
        self.sizes.follow(node, inputs, attributes_of(node))
        inputs = self.sizes.substitute(node, inputs)
        if node.op_type not in IN_FLOAT32 or str(inputs[0].ty.dtype) != "float16":
            return self._translate(node, inputs)
        wide = [
            self.builder.emit(relax.op.astype(x, "float32"))
            if x is not None and x.ty.dtype == "float16"
            else x
            for x in inputs
        ]
        return relax.op.astype(self._bind(node, self._translate(node, wide))[0], "float16")

    def _translate(self, node: onnx.NodeProto, inputs: list[Any]) -> Any:
        if node.op_type in NOISE:
            return self.random.convert(self.builder, node.op_type, inputs[0], attributes_of(node))
        if converter := integer_calls.CONVERTERS.get(operator_name(node)):
            return converter(self.builder, inputs, self._defaults(node) | attributes_of(node))
        ranges = [self.ranges.of(*operand) for operand in zip(node.input, inputs, strict=True)]
        inputs = guarded.guard_operands(self.builder, node.op_type, inputs, ranges)
        if node.op_type in CONVERTERS:
            result = CONVERTERS[node.op_type](
                self.builder, inputs, self._defaults(node) | attributes_of(node)
            )
            if result is not NotImplemented:
                return result
        if node.op_type in guarded.OPERATORS:
            return guarded.convert(self.builder, node.op_type, inputs, attributes_of(node), ranges)
        attributes = self.parser._parse_attr([a for a in node.attribute if a.type != a.INTS or a.ints])
        attributes["tvm_custom"] = {"name": node.name, "num_outputs": len(node.output)}
        converter = self.stock[node.op_type].get_converter(self.opset)
        return converter(self.builder, onnx_frontend.onnx_input(inputs), attributes, [self.tensors, {}])

    def _defaults(self, node: onnx.NodeProto) -> dict[str, Any]:
        with contextlib.suppress(onnx.defs.SchemaError):
            declared = onnx.defs.get_schema(node.op_type, self.opset).attributes.values()
            return {
                a.name: helper.get_attribute_value(a.default_value) for a in declared if a.default_value.type
            }
        return {}

    def _bind(self, node: onnx.NodeProto, result: Any) -> list[Any]:
        result = self.builder.normalize(relax.Tuple(result) if isinstance(result, list | tuple) else result)
        if isinstance(result, relax.Call):
            result = self.builder.emit(result)
        if isinstance(result, relax.Tuple):
            return list(result.fields)
        if isinstance(result.ty, relax.TupleType):
            count = min(len(result.ty.fields), len(node.output))
            return [self.builder.emit(relax.TupleGetItem(result, index)) for index in range(count)]
        return [result]

    def _settled(self, name: str, result: Any) -> Any:
        """A converter that disagrees with ONNX about a shape or type has misread the node."""
        if not isinstance(result.ty, relax.TensorType):
            return result
        if result.ty.shape is None:
            raise Unsupported("its result has a shape that TVM cannot work out")
        if expected := self.expected(name):
            shape, dtype = static_shape(result.ty), str(result.ty.dtype)
            pairs = zip(shape, expected[0], strict=False)
            differs = any(ours not in (-1, size) and isinstance(size, int) for ours, size in pairs)
            if dtype != expected[1] or len(shape) != len(expected[0]) or differs:
                raise Unsupported(
                    f"its converter gives {dtype} of {shape}, not {expected[1]} of {expected[0]}"
                )
            result = self.shapes.settle(result, expected[0])
        self.shapes.read(name, result)
        return result
