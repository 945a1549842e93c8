"""Writes an ONNX file one weight at a time. Serialising a model whole takes thrice its size in memory."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError, Message
from onnx import TensorProto

from crossdeploy.core.errors import UserError
from crossdeploy.model.onnx import wire
from crossdeploy.model.onnx.stored import LARGE, is_on_disk, raw_chunks, raw_size, refer

_ALIGNMENT = 4096  # in a side file, so that ONNX Runtime can map a weight
_OF_DATA = ("raw_data", "data_location", "external_data")
Pieces = tuple[int, Iterable[bytes]]  # a size, and that many bytes


def write_model(model: onnx.ModelProto, file: Path, apart: bool = False) -> None:
    """With `apart`, or if the model is too large for protobuf, its large weights go in a file beside it.

    That is named after its digest, so the model's own digest follows its weights.
    """
    size, pieces = (0, ()) if apart else _encode(model, map(_with_data, model.graph.initializer))
    if apart or size > wire.MOST_IN_A_MESSAGE:
        size, pieces = _encode(model, map(_as_it_is, _moved_beside(model.graph.initializer, file)))
    if size > wire.MOST_IN_A_MESSAGE:
        raise _too_much_in_nodes()
    with file.open("wb") as out:
        out.writelines(pieces)


def digest_of(model: onnx.ModelProto) -> str:
    """Return the SHA-256 of `SerializeToString(deterministic=True)`, as if all weights were in memory."""
    digest = hashlib.sha256()
    for piece in _encode(model, map(_with_data, model.graph.initializer))[1]:
        digest.update(piece)
    return digest.hexdigest()


def _encode(model: onnx.ModelProto, weights: Iterable[Pieces]) -> Pieces:
    tensors = [_field(wire.INITIALIZER, tensor) for tensor in weights]
    try:
        return _around(
            model, wire.GRAPH, _field(wire.GRAPH, _around(model.graph, wire.INITIALIZER, *tensors))
        )
    except EncodeError:
        raise _too_much_in_nodes() from None


def _as_it_is(tensor: TensorProto) -> Pieces:
    return _joined(tensor.SerializeToString(deterministic=True))


def _with_data(tensor: TensorProto) -> Pieces:
    if (size := raw_size(tensor)) < LARGE:
        return _as_it_is(tensor)
    data = _field(wire.RAW_DATA, (size, raw_chunks(tensor)))
    return _around(_without_data(tensor) if is_on_disk(tensor) else tensor, wire.RAW_DATA, data)


def _moved_beside(weights: Sequence[TensorProto], file: Path) -> list[TensorProto]:
    unnamed, digest, places = file.with_suffix(".weights"), hashlib.sha256(), []
    with unnamed.open("wb") as out:
        for tensor in weights:
            size = raw_size(tensor)
            places.append((out.tell(), size))
            for chunk in (
                itertools.chain(raw_chunks(tensor), [bytes(-size % _ALIGNMENT)]) if size >= LARGE else ()
            ):
                digest.update(chunk)
                out.write(chunk)
    side = unnamed.replace(file.with_suffix(f".{digest.hexdigest()}.weights"))
    moved = []
    for tensor, (offset, size) in zip(weights, places, strict=True):
        moved.append(_without_data(tensor) if size >= LARGE else tensor)
        if size >= LARGE:
            refer(moved[-1], side.name, offset, size)
    return moved


def _without_data(tensor: TensorProto) -> TensorProto:
    return TensorProto(
        **{field.name: value for field, value in tensor.ListFields() if field.name not in _OF_DATA}
    )


def _around(message: Message, number: int, *inside: Pieces) -> Pieces:
    """Encode a message, with `inside` in the place of the field of this number."""
    listed = message.ListFields()
    before, after = (
        type(message)(
            **{field.name: value for field, value in listed if field.number in side}
        ).SerializeToString(deterministic=True)
        for side in (range(number), range(number + 1, 1 << 29))
    )
    return _joined(before, *inside, after)


def _field(number: int, content: Pieces) -> Pieces:
    return _joined(wire.field_header(number, content[0]), content)


def _joined(*parts: bytes | Pieces) -> Pieces:
    pieces = [(len(part), [part]) if isinstance(part, bytes) else part for part in parts]
    return sum(size for size, _ in pieces), itertools.chain.from_iterable(chunks for _, chunks in pieces)


def _too_much_in_nodes() -> UserError:
    cause = "the model has more than 2 GB of weights inside its nodes and loops"
    return UserError(cause, "export it with its weights as initializers of the main graph")
