"""Writes the model file of a decoder whose cache has the names that exporters usually give it."""

from __future__ import annotations

import json

import onnx

from crossdeploy.core import terminal
from crossdeploy.model.onnx.axes import terms_of
from crossdeploy.model.onnx.signature import yaml_key

_PATTERNS = (
    ("past_key_values.*", "present.*"),
    ("past_key_values.*", "present_key_values.*"),
    ("past_key_values_*", "present_key_values_*"),
    ("past_*", "present_*"),
    ("past.*", "present.*"),
)
_MOST_NEW, _MOST_KEPT = 128, 2048  # tokens


def decoder_lines(graph: onnx.GraphProto, file: str) -> list[str]:
    """Return nothing unless the graph has such a cache, and names all its open axes."""
    weights = {tensor.name for tensor in graph.initializer}
    axes = {item.name: _open_axes(item) for item in graph.input if item.name not in weights}
    outputs = {item.name: item for item in graph.output}
    for past, present in _PATTERNS:
        cache = [name for name in axes if name.startswith(past[:-1])]
        if cache and all(present[:-1] + name.removeprefix(past[:-1]) in outputs for name in cache):
            break
    else:
        return []
    if any("" in names for names in axes.values()):
        return []
    given = [name for key, names in axes.items() if key not in cache for name in names]
    kept = [name for key in cache for name in axes[key] if name not in given]
    shapes = _mask_shape(graph, kept)
    named = (name for key, names in axes.items() if key not in shapes for name in names)
    terms = dict.fromkeys(term for name in named for term in terms_of(name) if not term.isdecimal())
    lines = ["dims:", *(f"  {yaml_key(name)}: {_range(name, name in kept)}" for name in terms)]
    lines.append(f"state: {{{json.dumps(past)}: {json.dumps(present)}}}")
    lines += [f"inputs: {{{name}: {{shape: {shape}}}}}" for name, shape in shapes.items()]
    if "logits" in outputs and len(outputs["logits"].type.tensor_type.shape.dim) == 3:
        lines.append("last_position: logits  # remove this to get the logits of every position")
    terminal.say(
        f"note: {file}: its {len(cache)} cache inputs are kept as state; check the sizes in its YAML"
    )
    return lines


def _open_axes(item: onnx.ValueInfoProto) -> list[str]:
    return [dim.dim_param for dim in item.type.tensor_type.shape.dim if dim.dim_value <= 0]


def _mask_shape(graph: onnx.GraphProto, kept: list[str]) -> dict[str, str]:
    """The mask spans the kept tokens and the new, whatever the file calls that."""
    shapes = {item.name: item.type.tensor_type.shape.dim for item in graph.input}
    mask, tokens = shapes.get("attention_mask", ()), shapes.get("input_ids", ())
    if len(mask) != 2 or len(tokens) != 2 or not kept or not tokens[1].dim_param:
        return {}
    if set(terms_of(mask[1].dim_param)) == {kept[0], tokens[1].dim_param}:
        return {}
    batch = yaml_key(mask[0].dim_param) if mask[0].dim_param else mask[0].dim_value
    return {"attention_mask": f"[{batch}, {json.dumps(f'{kept[0]} + {tokens[1].dim_param}')}]"}


def _range(name: str, kept: bool) -> str:
    if "batch" in name.lower():
        return "1"
    if kept:
        return f"{{min: 0, max: {_MOST_KEPT}}}  # the most that the cache holds"
    most = _MOST_KEPT if "encoder" in name.lower() else _MOST_NEW
    return f"{{max: {most}}}  # the most in one run"
