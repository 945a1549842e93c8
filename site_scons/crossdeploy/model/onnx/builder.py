"""Builds the prepared graph node by node, rewriting, folding and inferring shapes as each is added."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossdeploy.core.sizes import Expression, Size
from crossdeploy.model.onnx import folding, open_dims, size_arithmetic
from crossdeploy.model.onnx.open_sizes import OpenSizes, size_array
from crossdeploy.model.onnx.runtime import show_if_verbose
from crossdeploy.model.onnx.size_tensors import SizeTensors
from crossdeploy.model.onnx.values import NeedsConstant, Unsupported, Value

MAX_NODES = 200_000
# Shapes, axes and scales are short; shape inference has no use for longer constants.
_MAX_SHAPE_OPERAND = 64
# Folding a broadcast or a cast of weights beyond this growth would bloat the bundle.
_MAX_FOLDED_GROWTH = 1 << 20
_NEEDS_FIXED = "it takes only sizes that are fixed when the model is built; fix them under 'dims'"
_DATA_DEPENDENT = {"NonZero", "NonMaxSuppression", "Unique", "Compress"}
# The operands that decide an operator's output shape, or that TVM reads only when they are constant.
_DECIDING = {
    **dict.fromkeys(("CumSum", "Expand", "Reshape", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"), (1,)),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax"), (1,)),
    **dict.fromkeys(("ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"), (1,)),
    "ConstantOfShape": (0,),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "Range": (0, 1, 2),
    "Slice": (1, 2, 3, 4),
}

Scope = MutableMapping[
    str, Any
]  # a name to a Value, a list of them (a sequence), or None (an empty optional)


class Misfit(Unsupported):
    """A node that is invalid for the shapes or types that reach it."""


@dataclass(frozen=True)
class Call:
    """A node as a rewrite sees it."""

    graph: Builder
    node: onnx.NodeProto
    operands: Sequence[Any]
    scope: Scope

    def inputs(self, count: int) -> list[Any]:
        return [*self.operands, *[None] * count][:count]

    def get(self, name: str, default: Any = None) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def attributes(self, *without: str) -> dict[str, Any]:
        return {item.name: self.get(item.name) for item in self.node.attribute if item.name not in without}

    def dtype(self, name: str) -> np.dtype | None:
        return helper.tensor_dtype_to_np_dtype(self.get(name)) if self.get(name) else None

    def wants(self, output: int) -> bool:
        return len(self.node.output) > output and bool(self.node.output[output])


# Returns the node's results, as a tuple if there are several, or NotImplemented to keep the node.
Rewrite = Callable[[Call], Any]


def operator_name(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain not in ("", "ai.onnx") else node.op_type


class Builder:
    def __init__(
        self,
        opsets: Mapping[str, int],
        rewrites: Mapping[str, Rewrite],
        open_rewrites: Mapping[str, Rewrite],
        table: OpenSizes,
    ) -> None:
        """With no `open_rewrites`, a size that the data decides stays unknown, and gets no symbol."""
        self.open_rewrites = open_rewrites
        self.sizes = SizeTensors(self, table)
        self.makers: dict[str, onnx.NodeProto] = {}  # the node that gives each tensor
        self.opsets = opsets
        self.opset = opsets[""]
        self.rewrites = rewrites
        self.nodes: list[onnx.NodeProto] = []
        self.values: dict[str, Value] = {}
        self.problems: dict[str, str] = {}  # for the name of a node that was kept, why it was not rewritten
        self.layers: dict[str, str] = {}  # for each node's name, that of the original node that it stands for
        self.reserved: set[str] = set()  # tensor names that are not ours to give
        self.layer = ""
        self._counts: dict[str, int] = {}

    def value(self, name: str, **facts: Any) -> Value:
        unique = name
        while unique in self.values or unique in self.reserved:
            self._counts[name] = self._counts.get(name, 0) + 1
            unique = f"{name}_{self._counts[name]}"
        self.values[unique] = Value(self, unique, **facts)
        return self.values[unique]

    def constant(self, array: Any, name: str = "") -> Value:
        array = np.asarray(array)
        return self.value(
            name or f"{self.layer}/constant", dtype=array.dtype, dims=array.shape, constant=array
        )

    def sizes_value(self, sizes: Any, dtype: Any = np.int64) -> Value:
        """Return a tensor that holds a size, or an array of them. It is a constant if all are numbers."""
        array = size_array(sizes)
        if array.dtype != object:
            return self.constant(array.astype(dtype))
        return self.value(f"{self.layer}/sizes", dtype=np.dtype(dtype), dims=array.shape, sizes=array)

    def count_up(self, count: Size) -> Value:
        """Return 0, 1, 2 and so on."""
        if isinstance(count, int):
            return self.constant(np.arange(count))
        return self.sized("Range", [np.int64(0), size_array(count), np.int64(1)], [count])

    def _operand(self, given: Any) -> Value | None:
        if isinstance(given, Value | None):
            return given
        holds_sizes = (
            any(isinstance(element, Expression) for element in np.asarray(given).flat)
            if np.asarray(given).dtype == object
            else False
        )
        return self.sizes_value(given) if holds_sizes else self.constant(given)

    def sized(
        self,
        operator: str,
        operands: Sequence[Any],
        shape: Sequence[Size | None],
        outputs: int = 1,
        **attributes: Any,
    ) -> Any:
        """As `op`, for a node that is not to be rewritten, and whose results have this shape."""
        node = helper.make_node(operator, [], [f"{self.layer}/{operator}"] * outputs, **attributes)
        results = self._keep(node, list(map(self._operand, operands)), "", tuple(shape))
        if results[0].constant is None and None not in shape:
            self.sizes.table.spelt_out.append(self.nodes[-1].name)
        return results[0] if outputs == 1 else results

    def op(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Add a node, and return its result, or a list where there are several."""
        values = list(map(self._operand, operands))
        node = helper.make_node(operator, [], [f"{self.layer}/{operator}"] * outputs, **attributes)
        results = self.add(node, values, {})
        return results[0] if outputs == 1 else results

    def inline(
        self, body: onnx.GraphProto | onnx.FunctionProto, given: Iterable[Any], outer: Scope
    ) -> list[Any]:
        """Add the nodes of a branch, loop body or function, and return its results."""
        scope: Scope = ChainMap({}, outer)
        scope.update(zip((getattr(item, "name", item) for item in body.input), given, strict=False))
        for tensor in getattr(body, "initializer", ()):
            scope[tensor.name] = self.constant(numpy_helper.to_array(tensor), tensor.name)
        for node in body.node:
            self.add_in(scope, node)
        return [scope.get(getattr(item, "name", item)) for item in body.output]

    def add_in(self, scope: Scope, node: onnx.NodeProto) -> None:
        if missing := [name for name in node.input if name and name not in scope]:
            raise Misfit(f"nothing before it computes '{missing[0]}'")
        results = self.add(node, [scope[name] if name else None for name in node.input], scope)
        scope.update((name, result) for name, result in zip(node.output, results, strict=False) if name)

    def add(self, node: onnx.NodeProto, operands: Sequence[Any], scope: Scope) -> list[Any]:
        if len(self.values) > MAX_NODES:
            raise Misfit(f"the graph grows beyond {MAX_NODES:,} tensors once its loops are unrolled")
        problem = ""
        operands = list(operands)
        while operands and operands[-1] is None:
            operands.pop()
        for rewrite in filter(None, self._rewrites_of(node, operands)):
            try:
                results = rewrite(Call(self, node, operands, scope))
                if results is not NotImplemented:
                    return list(results) if isinstance(results, tuple) else [results]
            except Misfit:
                raise
            except NeedsConstant as error:
                problem = needs_constant(error.value)
            except Unsupported as error:
                problem = str(error)
            except (ValueError, IndexError, TypeError, AttributeError, KeyError) as error:
                if all(operand.is_static for operand in operands if isinstance(operand, Value)):
                    raise _misfit(node, operands, error) from None
                show_if_verbose(error)
                known = all(operand.is_known for operand in operands if isinstance(operand, Value))
                problem = _NEEDS_FIXED if known else "the types of its operands are unknown"
            if problem:
                break
        return self._keep(node, operands, problem)

    def keep(self, node: onnx.NodeProto, operands: Sequence[Any]) -> list[Any]:
        """Add a node as it is, for a rewrite that needs to know its results."""
        return self._keep(node, operands, "")

    def _rewrites_of(self, node: onnx.NodeProto, operands: Sequence[Any]) -> list[Rewrite | None]:
        name, given = operator_name(node), [operand for operand in operands if operand is not None]
        if not self.open_rewrites or not all(isinstance(x, Value) and x.is_known for x in given):
            return [self.rewrites.get(name)]
        deciding = [operands[at] for at in _DECIDING.get(name, ()) if at < len(operands) and operands[at]]
        deciding += {"Pad": operands[1:2], "Resize": operands[3:]}.get(name, [])
        is_open = any(x.is_open or x.sizes is not None for x in given) or any(
            x.constant is None for x in deciding
        )
        if not is_open and name != "NonZero":
            return [self.rewrites.get(name)]
        return [size_arithmetic.follow, self.open_rewrites.get(name), self.rewrites.get(name)]

    def _keep(
        self,
        original: onnx.NodeProto,
        operands: Sequence[Any],
        problem: str,
        shape: tuple[Size | None, ...] | None = None,
    ) -> list[Any]:
        if any(isinstance(operand, list) for operand in operands):
            problem = problem or "it takes a sequence of tensors"
            operands = [self.value("sequence") if isinstance(item, list) else item for item in operands]
        deciding = [o for at, o in enumerate(operands) if at in _DECIDING.get(operator_name(original), ())]
        if open_operands := [operand for operand in deciding if operand and operand.inputs]:
            problem = problem or needs_constant(*open_operands)
        # A size that depends on the data is no input's doing: no `value` would fix it.
        measured = original.op_type in ("Shape", "Size")
        inputs = frozenset().union(*(operand.inputs for operand in operands if operand and not measured))
        results = [self.value(name, inputs=inputs) if name else None for name in original.output]
        node = onnx.NodeProto(op_type=original.op_type, attribute=original.attribute)
        if operator_name(original) != original.op_type:
            node.domain = original.domain
        node.input.extend(operand.name if operand else "" for operand in operands)
        node.output.extend(result.name if result else "" for result in results)
        self._infer(node, operands, results)
        call = Call(self, node, operands, {})
        if shape is not None:
            for result in filter(None, results):
                result.dims = shape
        elif not problem:
            self._infer_open(call, results[0])
            self._try_on_zeros(node, operands, results)
        if not self._fold(node, operands, results):
            for operand in filter(None, operands):
                self.sizes.compute(operand)
            for result in filter(None, results):
                self.makers[result.name] = node
                if self.open_rewrites:
                    self.sizes.name_unknown(result, open_dims.most_found(call))
            self.append(node)
            if problem:
                self.problems[node.name] = problem
        return results

    def append(self, node: onnx.NodeProto) -> None:
        node.name = self.layer if self.layer not in self.layers else f"{self.layer}/{len(self.nodes)}"
        if node.name in self.layers:  # by a node that has moved into a loop's body
            node.name += f"_{len(self.layers)}"
        self.layers[node.name] = self.layer
        self.nodes.append(node)

    def needed_for(
        self, nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]
    ) -> tuple[list[onnx.NodeProto], set[str]]:
        """Return the nodes that these tensors come from, and the names of all that they read."""
        needed, kept = set(outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(filter(None, node.input))
                # A size in a result's shape must have been read, even if no node takes it as an operand.
                needed.update(self.sizes.tensors_behind(node))
        return kept[::-1], needed

    def _infer(
        self, node: onnx.NodeProto, operands: Sequence[Value | None], results: Sequence[Value | None]
    ) -> None:
        given = [operand for operand in operands if operand]
        if any(operand.dtype is None for operand in given) or any(a.HasField("g") for a in node.attribute):
            return
        if schema := self.schema(node):
            known = {
                operand.name: numpy_helper.from_array(operand.constant)
                for operand in given
                if operand.constant is not None and operand.constant.size <= _MAX_SHAPE_OPERAND
            }
            types = {operand.name: type_of(operand) for operand in given} | {"": onnx.TypeProto()}
            imports = [helper.make_opsetid(*opset) for opset in self.opsets.items()]
            try:
                inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, known, None, imports)
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
                raise _misfit(node, given, error) from None
            for result in filter(None, results):
                if result.name in inferred:
                    set_type(result, inferred[result.name])

    def _infer_open(self, call: Call, result: Value | None) -> None:
        rule, given = open_dims.OUTPUT_DIMS.get(operator_name(call.node)), list(filter(None, call.operands))
        if rule and result and all(x.is_known for x in given) and any(x.is_open for x in given):
            usual = np.dtype(bool) if call.node.op_type.endswith("OrEqual") else given[0].dtype
            result.dtype, result.dims = (
                usual if result.dtype is None else result.dtype,
                tuple(rule(call)),
            )

    def _try_on_zeros(
        self, node: onnx.NodeProto, operands: Sequence[Value | None], results: Sequence[Value | None]
    ) -> None:
        """Where ONNX has no rule for the shapes, one run shows them, unless the data could decide them."""
        if all(result.is_static for result in results if result) or node.op_type in (
            *_DATA_DEPENDENT,
            *_DECIDING,
        ):
            return
        if all(operand.is_static for operand in operands if operand):
            zeros = [_or_zeros(operand) if operand else None for operand in operands]
            for value, array in zip(results, folding.evaluate(node, zeros, self.opsets), strict=False):
                if value and isinstance(array, np.ndarray) and array.size:
                    value.dtype, value.dims = array.dtype, array.shape

    def schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        domain = node.domain if node.domain != "ai.onnx" else ""
        with contextlib.suppress(onnx.defs.SchemaError):
            return onnx.defs.get_schema(node.op_type, self.opsets.get(domain, 1), domain)
        return None

    def _fold(
        self, node: onnx.NodeProto, operands: Sequence[Value | None], results: Sequence[Value | None]
    ) -> bool:
        given = [operand for operand in operands if operand]
        wanted = [result for result in results if result]
        if wanted and all(result.is_static and 0 in result.shape for result in wanted):
            for empty in wanted:
                empty.constant, empty.inputs = np.zeros(empty.shape, empty.dtype), frozenset()
            return True
        if not given or not wanted or any(operand.constant is None for operand in given):
            return False
        made = sum(math.prod(result.shape) * result.dtype.itemsize for result in wanted if result.is_static)
        taken = sum(operand.array.nbytes for operand in given)
        widens_weight = node.op_type == "Cast" and given[0].dtype == np.float16 and made > 256
        if made > taken + _MAX_FOLDED_GROWTH or widens_weight:
            return False
        arrays = folding.fold(node, [o.array if o else None for o in operands], self.opsets, wanted[0].dtype)
        if len(arrays) < len(results):
            return False
        for result, array in zip(results, arrays, strict=False):
            if result and array is not None:
                result.constant, result.dtype, result.dims = array, array.dtype, array.shape
        return True


def _misfit(node: onnx.NodeProto, operands: Sequence[Any], error: Exception) -> Misfit:
    show_if_verbose(error)
    shown = [_described(operand) for operand in operands if isinstance(operand, Value)]
    settings = [
        f"{item.name}={item.s.decode(errors='replace') or helper.get_attribute_value(item)}"
        for item in node.attribute
        if item.type in (item.INT, item.INTS, item.STRING)
    ]
    return Misfit(
        f"it cannot take {', '.join(shown) or 'no operands'}"
        + f" with {', '.join(settings)}" * bool(settings)
    )


def _described(value: Value) -> str:
    text = f"{value.dtype}[{', '.join('?' if size is None else str(size) for size in value.dims or ())}]"
    is_setting = value.constant is not None and value.dtype == np.int64 and value.constant.size <= 8
    return f"{text} = {value.array.tolist()}" if is_setting else text


def _or_zeros(value: Value) -> np.ndarray:
    return np.zeros(value.shape, value.dtype) if value.constant is None else value.constant


def needs_constant(*values: Value) -> str:
    operands = " and ".join(f"'{value.name}'" for value in values)
    names = " and ".join(f"'{name}'" for name in sorted({name for value in values for name in value.inputs}))
    advice = f"; give a 'value' to the input that decides it ({names})" if names else ""
    return f"{operands} must be known when the model is built{advice}"


def type_of(value: Value) -> onnx.TypeProto:
    text = value.graph.sizes.table.text
    dims = None if value.dims is None else [text(n) if isinstance(n, Expression) else n for n in value.dims]
    kind = 0 if value.dtype is None else helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(kind, dims)


def set_type(value: Value, kind: onnx.TypeProto) -> None:
    tensor = kind.tensor_type
    if tensor.elem_type:
        value.dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if tensor.HasField("shape"):
        value.dims = value.graph.sizes.table.dims(kind)
