"""Applies a model file's inputs, dims and outputs to the ONNX graph."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossdeploy.config.model import MODEL_SUFFIXES, Input, Signature
from crossdeploy.core.errors import UserError, raise_all, suggest
from crossdeploy.core.locations import shown
from crossdeploy.core.sizes import Expression, Size, greatest
from crossdeploy.model.onnx.axes import NamedAxes, terms_of
from crossdeploy.model.onnx.inner_inputs import start_at
from crossdeploy.model.onnx.reading import all_nodes
from crossdeploy.model.onnx.rewrites.last_position import keep_last_position
from crossdeploy.model.onnx.state import declared_axes, find_feeds, move_state_last

MAX_INPUT_ELEMENTS = 1 << 28
Dimension = int | str  # a size, or else the name of an open dimension ("?" where it has none)


def apply_signature(model: onnx.ModelProto, signature: Signature) -> dict[str, list[Any]]:
    """Give the graph its inputs' sizes and the chosen outputs, or raise all that stands in the way.

    Return, for each input that has open axes, the description of each axis.
    """
    graph, axes, described = model.graph, NamedAxes(signature.dims), {}
    computed = {name for node in graph.node for name in node.output}
    if inner := [name for name in signature.inputs if name in computed]:
        if both := [name for name in signature.outputs or (o.name for o in graph.output) if name in inner]:
            cause = f"'{both[0]}' is an output, so it cannot be an input too"
            raise UserError(cause, "name a tensor that comes before it", signature.inputs[both[0]].place)
        start_at(model, inner)
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    # Old files list their weights among the inputs.
    inputs = [item for item in graph.input if item.name not in weights]
    errors = list(_unknown_names(graph, inputs, signature))
    feeds, output_axes = find_feeds(graph, [item.name for item in inputs], signature), declared_axes(graph)
    if (signature.outputs or inner) and not errors:
        wanted = signature.outputs or (tuple(output_axes) if feeds else ())
        needed = _cut(graph, tuple(dict.fromkeys([*wanted, *feeds.values()]))) | feeds.keys()
        inputs = [item for item in inputs if item.name in needed]
        for name in (name for name in inner if name not in needed):
            cause = f"no output depends on '{name}', once the graph is cut"
            errors.append(UserError(cause, "remove it from 'inputs'", signature.inputs[name].place))
    open_shapes: dict[str, list[Dimension] | None] = {}
    for item in inputs:
        try:
            shape = _shape(item, signature)
            found = [axes.size(size) if isinstance(size, str) else size for size in shape or ()]
            if shape is None or None in found:
                open_shapes[item.name] = shape and [
                    n if isinstance(n, int) else old for old, n in zip(shape, found, strict=True)
                ]
                continue
            _pin(graph, item, [size or 0 for size in found], signature.inputs.get(item.name, Input()))
            if any(isinstance(size, Expression) for size in found):
                described[item.name] = [axes.facts(size) if isinstance(size, str) else None for size in shape]
        except UserError as error:
            errors.append(error)
    if open_shapes:
        errors.append(_open_dimensions(open_shapes, signature))
    raise_all(errors)
    alone = {each["name"] for facts in described.values() for each in filter(None, facts)}
    for each in (each for facts in described.values() for each in filter(None, facts)):
        if missing := [part for part in each.get("sum_of", ()) if part not in alone]:
            cause = f"'{missing[0]}' appears only inside a sum, so the inputs do not give its size"
            raise UserError(cause, f"give '{each['name']}' a range of its own", signature.places.get("dims"))
    for name, given in signature.inputs.items():
        for end in (end for end in given.range or () if end in signature.open_names() and end not in alone):
            cause = f"the range of '{name}' names '{end}', which none of the remaining inputs has"
            raise UserError(cause, "write a number in its place", given.place)
    axes.table.write_to(model)
    kept = [item for item in inputs if signature.inputs.get(item.name, Input()).value is None]
    del graph.input[:]
    graph.input.extend(kept)
    model.ir_version = max(model.ir_version, 4)
    for output in graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    if feeds:
        move_state_last(model, feeds, described, output_axes, signature)
    returned = [item.name for item in graph.output][: len(graph.output) - len(feeds)]
    for name in (name for name in signature.last_position if name not in returned):
        place = signature.places.get("last_position")
        raise UserError(f"the model has no output '{name}'", suggest(name, returned), place)
    keep_last_position(graph, list(dict.fromkeys(signature.last_position)))
    return described


def _unknown_names(
    graph: onnx.GraphProto, inputs: list[onnx.ValueInfoProto], signature: Signature
) -> Iterator[UserError]:
    names = [item.name for item in inputs]
    for name, given in signature.inputs.items():
        if name not in names:
            node = next((node for node in graph.node if node.name == name and node.output), None)
            fix = f"that is a node; its output is '{node.output[0]}'" if node else suggest(name, names)
            yield UserError(f"the model has no input '{name}'", fix, given.place)
    dims = {dim.dim_param for item in inputs for dim in item.type.tensor_type.shape.dim} - {""}
    for given in signature.inputs.values():
        for name in (size.strip() for size in given.shape or () if isinstance(size, str)):
            dims.add(name)
            if name not in signature.dims and not all(
                t in signature.dims or t.isdecimal() for t in terms_of(name)
            ):
                yield UserError(
                    f"'dims' has no '{name}'",
                    f"add it, as in dims: {{{yaml_key(name)}: {{max: 512}}}}",
                    given.place,
                )
    dims |= {term for name in dims for term in terms_of(name)}
    for name in signature.dims:
        if name not in dims:
            yield UserError(
                f"no input has a dimension '{name}'", suggest(name, dims), signature.places.get("dims")
            )
    tensors = {name for node in graph.node for name in node.output}
    place = signature.places.get("outputs")
    for index, name in enumerate(signature.outputs):
        if name not in tensors:
            node = next((node for node in graph.node if node.name == name), None)
            fix = f"that is a node; its output is '{node.output[0]}'" if node else suggest(name, tensors)
            yield UserError(f"the model has no tensor '{name}'", fix, place)
        elif name in signature.outputs[:index]:
            yield UserError(f"the output '{name}' is listed twice", "remove one", place)


def _cut(graph: onnx.GraphProto, outputs: tuple[str, ...]) -> set[str]:
    """With no `outputs`, the graph keeps its own."""
    needed = set(outputs or (item.name for item in graph.output))
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.isdisjoint(node.output):
            del graph.node[index]
        else:
            inner = [other for attribute in node.attribute for other in all_nodes(attribute.g)]
            needed.update(name for reader in (node, *inner) for name in reader.input if name)
    if outputs:
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return needed


def _shape(item: onnx.ValueInfoProto, signature: Signature) -> list[Dimension] | None:
    given = signature.inputs.get(item.name, Input())
    tensor = item.type.tensor_type
    if tensor.elem_type in (
        onnx.TensorProto.UNDEFINED,
        onnx.TensorProto.STRING,
    ):
        fix = "export the model with plain tensors as its inputs"
        raise UserError(f"input '{item.name}' is not a tensor of numbers", fix, shown(signature.file))
    if given.value == [] and any(dim.HasField("dim_value") and not dim.dim_value for dim in tensor.shape.dim):
        return [max(dim.dim_value, 0) for dim in tensor.shape.dim]
    declared: list[Dimension] = [
        dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in tensor.shape.dim
    ]
    declared = [
        fixed if isinstance(fixed := signature.dims.get(str(size)), int) else size for size in declared
    ]
    if given.shape is None:
        if given.value is not None and (not tensor.HasField("shape") or len(declared) == 1):
            return list(np.shape(given.value)) if declared != [1] else declared
        return declared if tensor.HasField("shape") else None
    wanted = [size.strip() if isinstance(size, str) else size for size in given.shape]
    wanted = [fixed if isinstance(fixed := signature.dims.get(str(size)), int) else size for size in wanted]
    clash = any(isinstance(old, int) and old != new for old, new in zip(declared, wanted, strict=False))
    if tensor.HasField("shape") and (clash or len(declared) != len(given.shape)):
        cause = f"input '{item.name}' is {_text(declared)} in the model, which {_text(wanted)} does not fit"
        raise UserError(
            cause, "keep the sizes that are fixed, or export the model with them open", given.place
        )
    return wanted


def _pin(graph: onnx.GraphProto, item: onnx.ValueInfoProto, sizes: list[Size], given: Input) -> None:
    shape = list(map(greatest, sizes))
    if math.prod(shape) > MAX_INPUT_ELEMENTS:
        cause = f"input '{item.name}' of {shape} has more than {MAX_INPUT_ELEMENTS:,} elements"
        raise UserError(cause, "use a smaller shape", given.place)
    kind = item.type.tensor_type.elem_type
    item.type.CopyFrom(
        helper.make_tensor_type_proto(kind, [n if isinstance(n, int) else str(n) for n in sizes])
    )
    if given.value is None:
        return
    if shape != sizes:
        raise UserError(
            f"input '{item.name}' has a value, so its shape must be fixed", "give it a 'shape'", given.place
        )
    written = np.array(given.value)
    value = written.astype(helper.tensor_dtype_to_np_dtype(kind))
    if value.size not in (1, math.prod(shape)) or (value.dtype.kind in "iub" and (value != written).any()):
        cause = f"input '{item.name}' is {value.dtype} of {shape}, which this value does not fit"
        raise UserError(
            cause, f"give one {value.dtype} value, or a flat list of {math.prod(shape)}", given.place
        )
    graph.initializer.append(numpy_helper.from_array(np.resize(value, shape), item.name))


def _text(shape: list[Dimension]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def yaml_key(name: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_][\w./]*", name) and name.lower() != "null"
    return name if plain else json.dumps(name, ensure_ascii=False)


def _open_dimensions(shapes: dict[str, list[Dimension] | None], signature: Signature) -> UserError:
    causes, lines = [], ["inputs:"]
    for name, shape in shapes.items():
        axes = [f"axis {axis} ({size})" for axis, size in enumerate(shape or ()) if isinstance(size, str)]
        causes.append(f"input '{name}' leaves {' and '.join(axes) or 'its whole shape'} open")
        example = [size if isinstance(size, int) else 1 for size in shape or [1]]
        lines.append(f"  {yaml_key(name)}: {{shape: {example}}}  # the model has {_text(shape or ['...'])}")
    names = [size for shape in shapes.values() for size in shape or ["?"] if isinstance(size, str)]
    if "?" not in names:
        lines.append(
            f"# or, for all inputs: dims: {{{', '.join(f'{yaml_key(n)}: 1' for n in dict.fromkeys(names))}}}"
        )
        ranges = ", ".join(f"{yaml_key(n)}: {{max: 512}}" for n in dict.fromkeys(names) if "+" not in n)
        lines.append(f"# or, to choose the sizes when the model runs: dims: {{{ranges}}}")
    else:
        lines.append(
            "# to choose a size at run time, write a NAME in its place and add: dims: {NAME: {max: 512}}"
        )
    where = f"add this to {shown(signature.file)}"
    if signature.file.suffix.lower() in MODEL_SUFFIXES or signature.file.is_dir():
        where = f"build with model={shown(signature.file.with_suffix('.yaml'))}, a new file that holds this"
        lines.insert(0, f"source: {{path: {yaml_key(signature.file.name)}}}")
    fix = f"{where}, with your own sizes in place of each open one's 1:\n" + "\n".join(lines)
    return UserError("; ".join(causes), fix, shown(signature.file))
