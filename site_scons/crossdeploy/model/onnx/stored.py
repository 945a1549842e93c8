"""Large weights stay in their file until they are read, so that a model in memory is little but its graph.

Such a tensor is ONNX's external data with a full path, which only this module follows.
"""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LARGE = 1 << 16  # bytes; the shapes and axes that ONNX's tools look into are far smaller
_CHUNK = 1 << 24
# Types whose bytes in a file are those of NumPy's array.
_PLAIN = {
    getattr(TensorProto, name)
    for name in "FLOAT FLOAT16 BFLOAT16 DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()  # noqa: SIM905
}


def attach(tensor: TensorProto, file: Path, offset: int, length: int, may_stay: bool = True) -> None:
    """Make this part of a file the tensor's data."""
    for field in ("raw_data", "data_location", "external_data"):
        tensor.ClearField(field)
    plain = tensor.data_type in _PLAIN and not tensor.HasField("segment")
    if may_stay and plain and LARGE <= length == math.prod(tensor.dims) * _dtype(tensor).itemsize:
        refer(tensor, quote(os.fsencode(file.absolute())), offset, length)
    else:
        with file.open("rb") as source:
            source.seek(offset)
            tensor.raw_data = source.read(length)


def refer(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def is_on_disk(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def array_of(tensor: TensorProto) -> np.ndarray:
    if not is_on_disk(tensor):
        return numpy_helper.to_array(tensor)
    file, offset, _ = _place(tensor)
    array = np.fromfile(file, _dtype(tensor), math.prod(tensor.dims), offset=offset).reshape(tensor.dims)
    array.flags.writeable = False
    return array


def loaded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy with all of its weights in memory, for other people's code."""
    model = copy.deepcopy(model)
    for tensor in filter(is_on_disk, model.graph.initializer):
        attach(tensor, *_place(tensor), may_stay=False)
    return model


def with_name(tensor: TensorProto, name: str) -> TensorProto:
    """For one that is on disk: what `numpy_helper.from_array` would make of its array."""
    copied = {field: getattr(tensor, field) for field in ("dims", "data_type", "external_data")}
    return TensorProto(name=name, data_location=TensorProto.EXTERNAL, **copied)


def raw_size(tensor: TensorProto) -> int:
    return _place(tensor)[2] if is_on_disk(tensor) else len(tensor.raw_data)


def raw_chunks(tensor: TensorProto) -> Iterator[bytes]:
    if not is_on_disk(tensor):
        yield tensor.raw_data
        return
    file, offset, length = _place(tensor)
    with file.open("rb") as source:
        source.seek(offset)
        for start in range(0, length, _CHUNK):
            yield source.read(min(_CHUNK, length - start))


def weights_size(model: onnx.ModelProto) -> int:
    return sum(map(raw_size, model.graph.initializer))


def _dtype(tensor: TensorProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(tensor.data_type)


def _place(tensor: TensorProto) -> tuple[Path, int, int]:
    location, offset, length = (entry.value for entry in tensor.external_data)
    return Path(os.fsdecode(unquote_to_bytes(location))), int(offset), int(length)
