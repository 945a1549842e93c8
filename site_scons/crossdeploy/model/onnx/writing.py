"""Writes an ONNX file one weight at a time. Serialising a model whole takes thrice its size in memory."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import Message

_LENGTH_FOLLOWS = 2  # protobuf's wire type for a message inside another


def write_model(model: onnx.ModelProto, file: Path) -> None:
    """The bytes are those of `SerializeToString(deterministic=True)`."""
    graph = model.graph
    before_graph, after_graph = _around(model, onnx.ModelProto.GRAPH_FIELD_NUMBER)
    before_weights, after_weights = _around(graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER)
    sizes = [tensor.ByteSize() for tensor in graph.initializer]
    headers = [_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, size) for size in sizes]
    length = sum(sizes) + sum(map(len, (before_weights, *headers, after_weights)))
    with file.open("wb") as out:
        out.writelines([before_graph, _header(onnx.ModelProto.GRAPH_FIELD_NUMBER, length), before_weights])
        for header, tensor in zip(headers, graph.initializer, strict=True):
            out.writelines([header, tensor.SerializeToString(deterministic=True)])
        out.writelines([after_weights, after_graph])


def _around(message: Message, number: int) -> Iterator[bytes]:
    """Yield the fields that come before this one, and then those that come after."""
    for side in (range(number), range(number + 1, 1 << 29)):
        fields = {field.name: value for field, value in message.ListFields() if field.number in side}
        yield type(message)(**fields).SerializeToString(deterministic=True)


def _header(number: int, length: int) -> bytes:
    header = bytearray([number << 3 | _LENGTH_FOLLOWS])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])
