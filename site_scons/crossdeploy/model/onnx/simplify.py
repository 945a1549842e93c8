"""Walks a model once, and writes the flat graph that precisions and back ends start from."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossdeploy.core.errors import UserError
from crossdeploy.core.sizes import least, substitute, symbols_of
from crossdeploy.model.onnx.builder import Builder, Misfit, Scope, operator_name, set_type, type_of
from crossdeploy.model.onnx.merging import merge_into_convolutions
from crossdeploy.model.onnx.open_sizes import LARGEST_PRODUCT, OpenSizes
from crossdeploy.model.onnx.opsets import OLDEST_OPSET, opsets_of, upgrade
from crossdeploy.model.onnx.random_operators import as_noise, replace_random
from crossdeploy.model.onnx.rewrites import REWRITES
from crossdeploy.model.onnx.rewrites.open_shapes import OPEN_REWRITES
from crossdeploy.model.onnx.rewrites.small_weights import with_integer_forms
from crossdeploy.model.onnx.rewrites.structure import dense
from crossdeploy.model.onnx.stored import array_of, is_on_disk, with_name
from crossdeploy.model.onnx.usual_forms import rewrites_except, wants_float_weights
from crossdeploy.model.onnx.values import Value, is_plain

_PROBLEMS = "crossdeploy.problems"


def problems_of(model: onnx.ModelProto) -> dict[str, str]:
    """Return, by name, the nodes of a prepared model that needed a rewrite and could not have it."""
    return next((json.loads(item.value) for item in model.metadata_props if item.key == _PROBLEMS), {})


def simplify(
    model: onnx.ModelProto, place: object, custom: Collection[str] = (), symbolic: bool = True
) -> onnx.ModelProto:
    """Return the prepared form of a model that has its signature. Operators in `custom` are left as they are.

    Unless `symbolic`, sizes that depend on the data are left unknown.
    """
    table = OpenSizes.of(model)
    if model.functions:
        from onnx import inliner

        model = inliner.inline_local_functions(model)
    declared = {item.name: item.type for item in (*model.graph.value_info, *model.graph.output)}
    model = upgrade(model, OLDEST_OPSET, place)
    replace_random(model.graph, as_noise)
    rewrites = with_integer_forms(REWRITES) if symbolic and not wants_float_weights(custom) else REWRITES
    rewrites, open_rewrites = rewrites_except(rewrites, custom), rewrites_except(OPEN_REWRITES, custom)
    graph = Builder(opsets_of(model), rewrites, open_rewrites if symbolic else {}, table)
    scope = _starting_scope(graph, model.graph, place)
    on_disk = {scope[t.name].name: t for t in model.graph.initializer if is_on_disk(t)}
    graph.reserved = {output.name for output in model.graph.output}
    names: set[str] = set()
    for index, node in enumerate(model.graph.node):
        graph.layer = (
            node.name if node.name and node.name not in names else f"{node.name or node.op_type}_{index}"
        )
        names.add(graph.layer)
        try:
            graph.add_in(scope, node)
        except Misfit as error:
            fix = "check the shapes under 'inputs' and 'dims'; if they are right, export the model again"
            raise UserError(f"node '{graph.layer}' ({operator_name(node)}): {error}", fix, place) from None
        for name in node.output:
            if isinstance(result := scope.get(name), Value) and result.dtype is None and name in declared:
                set_type(result, declared[name])
                if symbolic:
                    graph.sizes.name_unknown(result, LARGEST_PRODUCT)
            if isinstance(result, Value):
                _refuse_negative(graph, result, place)
    outputs: dict[str, Any] = {output.name: scope.get(output.name) for output in model.graph.output}
    for name, result in outputs.items():
        if not isinstance(result, Value):
            raise UserError(f"output '{name}' is not a tensor", "choose tensors with 'outputs'", place)
        if result.dtype is not None and not is_plain(result.dtype):
            kind = "text" if result.dtype == object else result.dtype.name
            fix = "choose earlier tensors with 'outputs', or export the model with a cast at its end"
            raise UserError(f"output '{name}' is {kind}, which a bundle cannot return", fix, place)
    return _finish(graph, [scope[item.name] for item in model.graph.input], outputs, on_disk)


def _refuse_negative(graph: Builder, result: Value, place: object) -> None:
    """The least input that the model file allows may be too small for a window."""
    given = graph.sizes.table.given

    for size in filter(None, result.dims or ()):
        names = {symbol.name for symbol in symbols_of(size)}
        if names and names <= given and least(substitute(size, lambda symbol: symbol.bounds[0])) < 0:
            cause = f"node '{graph.layer}' has no result when {' and '.join(sorted(names))} is at its least"
            raise UserError(cause, "raise 'min' under 'dims'", place)


def _starting_scope(graph: Builder, original: onnx.GraphProto, place: object) -> Scope:
    scope: Scope = {}
    for item in original.input:
        scope[item.name] = graph.value(item.name, inputs=frozenset([item.name]))
        set_type(scope[item.name], item.type)
        graph.sizes.note_shape(scope[item.name])
    for tensor in original.initializer:
        try:
            scope[tensor.name] = graph.constant(array_of(tensor), tensor.name)
        except (ValueError, TypeError, KeyError):
            cause = f"the weight '{tensor.name}' does not hold the data that its shape and type need"
            raise UserError(cause, "export or download the model again, with its side files", place) from None
    for sparse in original.sparse_initializer:
        scope[sparse.values.name] = graph.constant(dense(sparse), sparse.values.name)
    return scope


def _drop_unused(graph: Builder, outputs: list[str]) -> set[str]:
    graph.nodes, needed = graph.needed_for(graph.nodes, outputs)
    return needed


def _finish(
    graph: Builder, inputs: list[Value], outputs: dict[str, Value], on_disk: Mapping[str, onnx.TensorProto]
) -> onnx.ModelProto:
    """`on_disk` are the weights that are still in their file, by the names of their values."""
    results = [value.name for value in outputs.values()]
    for value in outputs.values():
        graph.sizes.compute(value)
    _drop_unused(graph, results)
    merge_into_convolutions(graph, results)
    needed = _drop_unused(graph, results)
    computed = {name for node in graph.nodes for name in node.output}
    renamed: dict[str, str] = {}
    for name, value in outputs.items():
        if value.name in computed and value.name not in renamed:
            renamed[value.name] = name
        elif value.name != name:
            graph.nodes.append(helper.make_node("Identity", [value.name], [name], f"{name}/Identity"))
    for node in graph.nodes:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        node.doc_string = graph.layers.get(node.name, node.name)

    def info(name: str, value: Value) -> onnx.ValueInfoProto:
        return onnx.ValueInfoProto(name=name, type=None if value.dtype is None else type_of(value))

    used = {node.domain for node in graph.nodes} | {""}
    imports = [helper.make_opsetid(domain, graph.opsets.get(domain, 1)) for domain in sorted(used)]
    model = onnx.ModelProto(opset_import=imports)
    model.ir_version = (
        helper.find_min_ir_version_for(imports[:1])
        if graph.opset <= onnx.defs.onnx_opset_version()
        else onnx.IR_VERSION
    )
    model.graph.name = "prepared"
    model.graph.node.extend(graph.nodes)
    model.graph.input.extend(info(value.name, value) for value in inputs)
    model.graph.output.extend(info(name, value) for name, value in outputs.items())
    for name in graph.values.keys() - needed | on_disk.keys():
        graph.values[name].constant = None  # to make room for the copies below
    while graph.values:
        name, value = graph.values.popitem()
        if name in needed and name in on_disk:
            model.graph.initializer.append(with_name(on_disk[name], name))
        elif name in needed and value.constant is not None:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(np.asarray(value.constant), name))
        elif name in computed and name not in renamed and value.dtype is not None:
            model.graph.value_info.append(info(name, value))
        value.constant = None
    if problems := {
        node.name: graph.problems[node.name] for node in graph.nodes if node.name in graph.problems
    }:
        model.metadata_props.add(key=_PROBLEMS, value=json.dumps(problems))
    graph.sizes.table.rename(renamed)
    graph.sizes.table.write_to(model)
    return model
