"""A model's state: inputs that its own outputs feed on the next run.

In an ONNX graph these stay plain inputs and outputs, the last of each. Each such input's doc string holds its
entry in the model's description, so that it survives whatever copies the inputs.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from crossdeploy.config.model import Input, Signature
from crossdeploy.core.errors import UserError, raise_all, suggest
from crossdeploy.model.onnx.reading import all_nodes
from crossdeploy.model.onnx.values import is_plain

# The doc string of an If that ends the graph and gives state.
FINAL_CHOICE = "crossdeploy.final_choice"
_MARK = "crossdeploy.state "


def state_of(model: onnx.ModelProto) -> list[dict[str, Any]]:
    texts = (item.doc_string for item in model.graph.input)
    return [json.loads(text.removeprefix(_MARK)) for text in texts if text.startswith(_MARK)]


def note_state(model: onnx.ModelProto, entries: Sequence[Mapping[str, Any]]) -> None:
    for item, entry in zip(reversed(model.graph.input), reversed(entries), strict=False):
        item.doc_string = _MARK + json.dumps(entry)


def find_feeds(graph: onnx.GraphProto, inputs: Collection[str], signature: Signature) -> dict[str, str]:
    """Return, for each input that `state` names, the tensor that feeds it."""
    place, errors = signature.places.get("state"), []
    found: dict[str, str] = {}
    outputs = [item.name for item in graph.output]
    tensors = {*outputs, *(name for node in graph.node for name in node.output)}
    for pattern, feed in signature.state.items():
        expression = re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
        matches = list(filter(None, map(expression.fullmatch, inputs)))
        if not matches and pattern in outputs:
            errors.append(UserError(f"'{pattern}' is an output", "write INPUT: OUTPUT", place))
        elif not matches:
            errors.append(UserError(f"the model has no input '{pattern}'", suggest(pattern, inputs), place))
        for match in matches:
            pieces = zip(feed.split("*"), (*match.groups(), ""), strict=True)
            name, source = match[0], "".join(text + part for text, part in pieces)
            if mistake := _mistake(name, source, found, tensors, outputs, signature):
                errors.append(UserError(*mistake, place))
                break
            found[name] = source
    raise_all(errors)
    return {name: found[name] for name in inputs if name in found}


def _mistake(
    name: str,
    source: str,
    found: Mapping[str, str],
    tensors: Collection[str],
    outputs: Sequence[str],
    signature: Signature,
) -> tuple[str, str] | None:
    given = signature.inputs.get(name, Input())
    if source not in tensors:
        return f"the model has no output '{source}' to feed '{name}'", suggest(source, outputs)
    if found.get(name, source) != source:
        return f"both '{found[name]}' and '{source}' would feed '{name}'", "remove one"
    if given != Input(shape=given.shape):
        return f"'{name}' is state, which starts as zeros", "under 'inputs', give it only a 'shape'"
    return None


def declared_axes(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """Return what the file calls each output's axes."""
    return {item.name: [dim.dim_param for dim in item.type.tensor_type.shape.dim] for item in graph.output}


def move_state_last(
    model: onnx.ModelProto,
    feeds: Mapping[str, str],
    axes: Mapping[str, list[Any]],
    output_axes: Mapping[str, list[str]],
    signature: Signature,
) -> None:
    """`axes` has the description of each axis, for the inputs that have open ones."""
    graph = model.graph
    outputs = {item.name: item for item in graph.output}
    shown = list(signature.outputs or (name for name in outputs if name not in feeds.values()))
    if not shown:
        fix = "list under 'outputs' those that the caller wants too"
        raise UserError("every output feeds the state, so none is left", fix, signature.places.get("state"))
    inputs = [item for item in graph.input if item.name not in feeds]
    state = [item for item in graph.input if item.name in feeds]
    # Where the caller's inputs first give each dimension.
    given: dict[str, list[int]] = {}
    for index, item in enumerate(inputs):
        for axis, dim in enumerate(axes.get(item.name, ())):
            if dim:
                given.setdefault(dim["name"], [index, axis])
    names, entries = list(shown), []
    for item in state:
        output = feeds[item.name]
        if output in names:
            output = f"{item.name}/next"
            graph.node.append(helper.make_node("Identity", [feeds[item.name]], [output], output))
        names.append(output)
        entries.append(_entry(item, output, axes.get(item.name), given, output_axes.get(output, [])))
    results = [outputs.get(name) or onnx.ValueInfoProto(name=name) for name in names]
    for field, items in ((graph.input, [*inputs, *state]), (graph.output, results)):
        del field[:]
        field.extend(items)
    note_state(model, entries)
    _mark_final_choice(graph, names[len(shown) :])


def _entry(
    item: onnx.ValueInfoProto,
    output: str,
    dims: list[Any] | None,
    given: Mapping[str, list[int]],
    output_axes: list[str],
) -> dict[str, Any]:
    tensor = item.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if not is_plain(dtype):
        cause = f"the state '{item.name}' is {dtype.name}, which a bundle cannot hold"
        raise UserError(cause, "export the model with float32, float16 or integer state")
    entry = {"name": item.name, "output": output, "dtype": dtype.name}
    if not dims:
        return entry | {"shape": [dim.dim_value for dim in tensor.shape.dim]}
    return entry | {
        "shape": [
            dim["min"] if dim else own.dim_value for dim, own in zip(dims, tensor.shape.dim, strict=True)
        ],
        "dims": [
            dim and dim | ({"like": given[dim["name"]]} if dim["name"] in given else {}) for dim in dims
        ],
        "output_axes": output_axes,
    }


def _mark_final_choice(graph: onnx.GraphProto, state: Collection[str]) -> None:
    for node in graph.node:
        if node.op_type == "If" and not set(state).isdisjoint(node.output) and is_final(graph, node):
            node.doc_string = FINAL_CHOICE
            return


def is_final(graph: onnx.GraphProto, node: onnx.NodeProto) -> bool:
    """Whether no other node reads its results. Its own branches may use the same names."""
    others = [other for other in graph.node if other is not node]
    others += [inner for other in others for attribute in other.attribute for inner in all_nodes(attribute.g)]
    return set(node.output).isdisjoint(name for other in others for name in other.input)
