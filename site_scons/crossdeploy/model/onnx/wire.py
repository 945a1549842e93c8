"""Enough of protobuf's encoding to parse an ONNX file without its weights. Protobuf would hold them twice."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from crossdeploy.model.onnx.stored import LARGE, attach, is_on_disk

GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
MOST_IN_A_MESSAGE = 2**31 - 1  # bytes
_NUMBER, _LENGTH_FOLLOWS = 0, 2  # wire types
_FIXED_SIZES = {1: 8, 5: 4}


class _Field(NamedTuple):
    number: int  # 0 unless it holds bytes or a message
    start: int
    content: int
    end: int


def field_header(number: int, length: int) -> bytes:
    """Return what comes before a field's bytes or message."""
    header = bytearray([number << 3 | _LENGTH_FOLLOWS])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def parse_lightly(file: Path) -> tuple[onnx.ModelProto, list[onnx.TensorProto]]:
    """Return the model, with its large weights left on disk, and those that it says are in other files."""
    weights: list[_Field | None] = []

    def light_tensor(tensor: _Field) -> bytes:
        fields = list(_fields(data, tensor.content, tensor.end))
        weights.append(next((field for field in reversed(fields) if field.number == RAW_DATA), None))
        kept = b"".join(data[field.start : field.end] for field in fields if field.number != RAW_DATA)
        return field_header(INITIALIZER, len(kept)) + kept

    def light_graph(graph: _Field) -> bytes:
        parts = []
        for field in _fields(data, graph.content, graph.end):
            if field.number == INITIALIZER and field.end - field.content >= LARGE:
                parts.append(light_tensor(field))
            else:
                weights.extend([None] * (field.number == INITIALIZER))
                parts.append(data[field.start : field.end])
        return b"".join([field_header(GRAPH, sum(map(len, parts))), *parts])

    if not file.stat().st_size:
        raise DecodeError
    with file.open("rb") as source, mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as data:
        light = b"".join(
            light_graph(field) if field.number == GRAPH else data[field.start : field.end]
            for field in _fields(data, 0, len(data))
        )
    model, elsewhere = onnx.ModelProto.FromString(light), []
    for tensor, raw in zip(model.graph.initializer, weights, strict=True):
        if is_on_disk(tensor):
            elsewhere.append(tensor)
        elif raw:
            attach(tensor, file, raw.content, raw.end - raw.content)
    return model, elsewhere


def _fields(data: mmap.mmap, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        tag, content = _number(data, start, end)
        kind = tag & 7
        if kind == _LENGTH_FOLLOWS:
            length, content = _number(data, content, end)
        elif kind == _NUMBER:
            length = _number(data, content, end)[1] - content
        else:
            length = _FIXED_SIZES.get(kind, end)  # ONNX has no other kind
        if content + length > end:
            raise DecodeError
        yield _Field(tag >> 3 if kind == _LENGTH_FOLLOWS else 0, start, content, content + length)
        start = content + length


def _number(data: mmap.mmap, start: int, end: int) -> tuple[int, int]:
    """Return a variable-length integer, and where it ends."""
    value = 0
    for count, byte in enumerate(data[start : min(start + 10, end)]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError
