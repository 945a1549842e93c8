"""Reads an ONNX file and its side files, and says what a file is when it is no model."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from crossdeploy.core.errors import UserError, raise_all
from crossdeploy.core.locations import shown
from crossdeploy.core.terminal import size_text
from crossdeploy.model.onnx.file_kinds import refuse_wrong_kind
from crossdeploy.model.onnx.ordering import sort_nodes
from crossdeploy.model.onnx.stored import attach, is_on_disk, weights_size
from crossdeploy.model.onnx.wire import MOST_IN_A_MESSAGE, parse_lightly

MOST_WEIGHTS = 8 << 30  # bytes
# A tensor, what the model says of its place, and whether it may stay on disk.
_External = tuple[onnx.TensorProto, dict[str, str], bool]


def read_model(file: Path, side_files: Mapping[str, Path]) -> tuple[onnx.ModelProto, list[Path]]:
    """Return the model, and the side files that were found beside it. `stored.array_of` reads a weight."""
    refuse_wrong_kind(file, "an ONNX model")
    if file.stat().st_size > MOST_IN_A_MESSAGE:
        fix = "export it with its weights as external data, of which there may be 8 GB"
        raise UserError("the file is larger than 2 GB, which ONNX does not allow", fix, shown(file))
    try:
        model, external = parse_lightly(file)
    except DecodeError:
        model, external = onnx.ModelProto(), []
    if not model.graph.output or not _is_sound(model):
        cause = "this is not an ONNX model, or it is cut short or damaged"
        raise UserError(cause, "export or download it again", shown(file))
    for body in (model.graph, *model.functions):
        sort_nodes(body)
    return model, _attach_side_files(model, external, file, side_files)


def read_prepared(file: Path) -> onnx.ModelProto:
    """Read a file that one of our steps wrote. Its large weights stay on disk, as `read_model`'s do."""
    model, external = parse_lightly(file)
    _attach_side_files(model, external, file, {})
    return model


def refuse_more_weights(file: Path, most: int, taker: str, fix: str) -> None:
    """`file` is one that our steps wrote."""
    if (size := weights_size(read_prepared(file))) > most:
        cause = f"the model has {size_text(size)} of weights, and {taker} takes at most {size_text(most)}"
        raise UserError(cause, fix)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


def all_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def _is_sound(model: onnx.ModelProto) -> bool:
    """Protobuf lets through names that are not text, and types that do not exist."""
    graph = model.graph
    described = (*graph.input, *graph.output, *graph.value_info)
    names = [item.name for item in (*described, *graph.initializer)] + [
        item.domain for item in model.opset_import
    ]
    names += [dim.dim_param for item in described for dim in item.type.tensor_type.shape.dim]
    for node in all_nodes(graph):
        names += [
            node.name,
            node.op_type,
            node.domain,
            *node.input,
            *node.output,
            *(a.name for a in node.attribute),
        ]
    types = {item.type.tensor_type.elem_type for item in described}
    return all(isinstance(name, str) for name in names) and types <= set(onnx.TensorProto.DataType.values())


def _inside_nodes(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for body in (model.graph, *model.functions):
        for node in all_nodes(body):
            for attribute in node.attribute:
                yield attribute.t
                yield from attribute.g.initializer


def _attach_side_files(
    model: onnx.ModelProto, external: list[onnx.TensorProto], file: Path, given: Mapping[str, Path]
) -> list[Path]:
    by_location: dict[str, list[_External]] = {}
    for tensors, may_stay in ((external, True), (filter(is_on_disk, _inside_nodes(model)), False)):
        for tensor in tensors:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            by_location.setdefault(entries.get("location", ""), []).append((tensor, entries, may_stay))
    paths = {location: given.get(location) or _beside(file, location) for location in by_location}
    fix = "copy it beside the model, or name it under 'source.side_files'"
    missing = [path for path in paths.values() if not path.is_file()]
    raise_all(
        [UserError(f"the weights file {shown(path)} is missing", fix, shown(file)) for path in missing[:10]]
    )
    if (size := sum(path.stat().st_size for path in paths.values())) > MOST_WEIGHTS:
        cause = f"the model has {size_text(size)} of weights, and the limit is 8 GB"
        raise UserError(cause, "export it at fp16 or with quantised weights, or split it", shown(file))
    for location, found in by_location.items():
        _attach(found, paths[location])
    return [path for location, path in paths.items() if location not in given]


def _beside(file: Path, location: str) -> Path:
    if not location or os.path.isabs(location) or ".." in Path(location).parts:
        cause = f"the model wants weights from '{location}', which is outside its folder"
        raise UserError(cause, "if you trust it, name that file under 'source.side_files'", shown(file))
    return file.parent / location


def _attach(tensors: list[_External], path: Path) -> None:
    fix = "copy or download it again, from the same export as the model"
    size = path.stat().st_size
    with path.open("rb") as side:
        checksums = {entries["checksum"] for _, entries, _ in tensors if "checksum" in entries}
        if checksums and checksums != {hashlib.file_digest(side, "sha1").hexdigest()}:
            raise UserError("these weights do not have the checksum that the model states", fix, shown(path))
        for tensor, entries, may_stay in tensors:
            if not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")):
                raise UserError(f"the model gives no valid position for '{tensor.name}'", fix, shown(path))
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", 0)) or max(size - offset, 1)
            if offset + length > size:
                refuse_wrong_kind(path, "a weights file")
                cause = f"the file is cut short: it has {size:,} bytes, and needs {offset + length:,}"
                raise UserError(cause, fix, shown(path))
            attach(tensor, path, offset, length, may_stay)
