"""Writes a model's YAML from its ONNX file. What the file leaves open is said, never guessed in silence."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

import onnx

from crossdeploy.core import terminal
from crossdeploy.model.onnx.reading import read_model
from crossdeploy.model.onnx.signature import yaml_key
from crossdeploy.workflows.starter.decoders import decoder_lines

_PHOTO = "# image: {fit: crop, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}"


def model_file(path: Path, folder: Path) -> str:
    """`folder` is where the YAML file will be."""
    graph = read_model(path, {})[0].graph
    weights = {tensor.name for tensor in graph.initializer}
    source = f"source: {{path: {json.dumps(os.path.relpath(path, folder), ensure_ascii=False)}}}"
    if lines := decoder_lines(graph, path.name):
        return "\n".join([source, *lines]) + "\n"
    lines = [source, "inputs:"]
    for item in graph.input:
        if item.name not in weights:
            lines.append(f"  {yaml_key(item.name)}:")
            lines += (f"    {line}" for line in _input(item, path.name))
    lines += _ranges([item for item in graph.input if item.name not in weights])
    lines.append(f"# outputs: [{', '.join(yaml_key(output.name) for output in graph.output)}]")
    return "\n".join(lines) + "\n"


def _ranges(inputs: list[onnx.ValueInfoProto]) -> list[str]:
    """Offer a range for each open dimension, but for a batch size that has been set to 1."""
    names: dict[str, None] = {}
    for dims in (item.type.tensor_type.shape.dim for item in inputs):
        if not _only_batch_is_open(dims):
            names |= {dim.dim_param or "N": None for dim in dims if dim.dim_value <= 0}
    ranges = [
        f"#   {yaml_key(name)}: {{max: {4 if 'batch' in name.lower() else 512}}}"
        for name in names
        if "+" not in name
    ]
    how = "# Or, to choose the sizes when the model runs, keep the names in each shape and give their ranges:"
    return [how, "# dims:", *ranges] if ranges else []


def _only_batch_is_open(dims: Sequence[onnx.TensorShapeProto.Dimension]) -> bool:
    open_axes = [axis for axis, dim in enumerate(dims) if dim.dim_value <= 0]
    return open_axes == [0] and (len(dims) > 2 or "batch" in dims[0].dim_param.lower())


def _input(item: onnx.ValueInfoProto, file: str) -> list[str]:
    tensor = item.type.tensor_type
    sizes = [
        dim.dim_value if dim.dim_value > 0 else yaml_key(dim.dim_param or "N") for dim in tensor.shape.dim
    ]
    declared = f"[{', '.join(map(str, sizes))}]" if tensor.HasField("shape") else "[...]"
    open_axes = [axis for axis, size in enumerate(sizes) if isinstance(size, str)]
    if tensor.HasField("shape") and not open_axes:
        lines = [f"shape: {declared}"]
    elif _only_batch_is_open(tensor.shape.dim):
        terminal.say(f"note: {file}: input '{item.name}' is {declared}; its batch size is set to 1")
        lines = [f"shape: {[1, *sizes[1:]]}  # the model leaves the batch size open"]
    else:
        terminal.say(f"to do: {file}: input '{item.name}' is {declared}; give sizes or ranges in its YAML")
        lines = [f"# shape: {declared}  # write your own sizes, and remove the first '#'"]
    if len(sizes) == 4 and {sizes[1], sizes[3]} & {1, 3}:
        return [*lines, "# If it takes photos, say how it was trained. For many ImageNet models:", _PHOTO]
    if tensor.elem_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64):
        return [*lines, "# range: [0, 1]  # the values that a sample may hold"]
    return lines
