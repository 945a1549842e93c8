"""An open model."""

from __future__ import annotations

import contextlib
import ctypes
import json
import operator
import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from crossdeploy_runtime._frame import Frame, ImageMapping
from crossdeploy_runtime._library import BUNDLE, CImageMapping, Error, Status, c_string, check, library, text


class TensorInfo(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # -1 for a dimension that only a run can tell


class Axis(NamedTuple):
    name: str  # of the dimension, or "" if the size is fixed
    sizes: Sequence[int]  # all that it may have: a range, or a tuple
    typical: int


class Model:
    """`path` is a model's file, or the name of one in this bundle. `threads` is 0 for the default.

    Threads may share a model, and then take turns. To run it on several at once, open it once for each.
    """

    def __init__(self, path: str | os.PathLike[str], *, threads: int = 0, seed: int = 0) -> None:
        self._c = library()
        self._lock = threading.RLock()
        self._handle = ctypes.c_void_p()
        check(self._c.cd_model_open(c_string(os.fsencode(_model_file(path))), ctypes.byref(self._handle)))
        self._close = weakref.finalize(self, self._c.cd_model_close, self._handle)
        self._close.atexit = False  # a daemon thread may still be in a run
        self.threads = threads
        self.set_seed(seed)
        self.name: str = text(self._c.cd_model_name(self._handle))
        self.notice: str = text(self._c.cd_model_notice(self._handle))
        self.cpu_variant: str = text(self._c.cd_model_cpu_variant(self._handle))
        self.description: dict[str, Any] = json.loads(self._c.cd_model_describe(self._handle))
        self.labels: tuple[str, ...] = tuple(
            text(self._c.cd_model_label(self._handle, index))
            for index in range(self._c.cd_model_label_count(self._handle))
        )

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Model cannot be copied or pickled; open it again where it is needed")

    def close(self) -> None:
        """Free the model, after any run that another thread has begun. Closing twice does nothing."""
        with self._lock:
            self._close()

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        with self._open() as handle:
            count = self._c.cd_model_input_count(handle)
            return _by_name(self._c.cd_model_input_info(handle, index) for index in range(count))

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """Each run updates the shapes that depend on the data."""
        with self._open() as handle:
            count = self._c.cd_model_output_count(handle)
            return _by_name(self._c.cd_model_output_info(handle, index) for index in range(count))

    @property
    def threads(self) -> int:
        with self._open() as handle:
            return int(self._c.cd_model_threads(handle))

    @threads.setter
    def threads(self, count: int) -> None:
        # ctypes would wrap a large number round to one that the runtime accepts.
        fits = ctypes.c_int(operator.index(count)).value == count
        with self._open() as handle:
            check(self._c.cd_model_set_threads(handle, count if fits else -1))

    def set_seed(self, seed: int) -> None:
        """Restart the model's random operators. The same seed gives the same series of runs."""
        if not 0 <= operator.index(seed) < 2**64:
            raise ValueError(f"a seed is from 0 to 2**64 - 1, not {seed}")
        with self._open() as handle:
            check(self._c.cd_model_set_seed(handle, seed))

    def input_axes(self, name: str) -> tuple[Axis, ...]:
        with self._open() as handle:
            index = self._input_index(name)
            rank = self._c.cd_model_input_info(handle, index).contents.rank
            return tuple(_axis(self._c.cd_model_input_axis(handle, index, axis)) for axis in range(rank))

    def set_input_shape(self, name: str, shape: Sequence[int]) -> None:
        """Choose the sizes that a frame is fitted to. An array brings its own."""
        sizes = (ctypes.c_int64 * len(shape))(*shape)
        # ctypes wraps a large number round, perhaps to one that the runtime accepts.
        if list(sizes) != list(shape):
            raise ValueError(f"the input {name} cannot have the shape {list(shape)}")
        with self._open() as handle:
            status = self._c.cd_model_set_input_shape(handle, self._input_index(name), sizes, len(sizes))
        check(status)

    def set_input(self, name: str, value: Any) -> None:
        """Copy an array in, with its shape. The input keeps its value until it is set again."""
        with self._open() as handle:
            index = self._input_index(name)
            info = _tensor_info(self._c.cd_model_input_info(handle, index))
            array = _checked(value, info)
            if array.shape != info.shape:
                if not any(axis.name for axis in self.input_axes(name)):
                    shapes = f"{list(info.shape)}, not {list(array.shape)}"
                    raise ValueError(f"the input {name} takes the shape {shapes}")
                self.set_input_shape(name, array.shape)
            check(self._c.cd_model_set_input(handle, index, array.ctypes.data, array.nbytes))

    def set_image(self, name: str, frame: Frame) -> ImageMapping:
        """Set an input from a frame, as the model file's `image:` says."""
        if not isinstance(frame, Frame):
            raise TypeError(f"the picture for {name} is a {type(frame).__name__}; wrap it in Frame(...)")
        image, _planes_in_use = frame._described()
        mapping = CImageMapping()
        with self._open() as handle:
            check(self._c.cd_model_set_image(handle, self._input_index(name), image, mapping))
        return ImageMapping(*mapping)

    def run(self, inputs: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
        """Set these inputs, each an array or a `Frame`, and return new arrays of all the outputs."""
        return self._run(self._c.cd_model_run, inputs)

    def peek(self, inputs: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
        """As `run`, but the state stays as it was."""
        return self._run(self._c.cd_model_peek, inputs)

    def _run(self, function: Any, inputs: Mapping[str, Any] | None) -> dict[str, np.ndarray]:
        if inputs is not None and not isinstance(inputs, Mapping):
            raise TypeError(f"run takes a dictionary, with the keys {list(self.inputs)}")
        with self._open() as handle:
            for name, value in (inputs or {}).items():
                if isinstance(value, Frame):
                    self.set_image(name, value)
                else:
                    self.set_input(name, value)
            check(function(handle))
            results = {}
            for index in range(self._c.cd_model_output_count(handle)):
                info = _tensor_info(self._c.cd_model_output_info(handle, index))
                array = results[info.name] = np.empty(info.shape, info.dtype)
                check(self._c.cd_model_get_output(handle, index, array.ctypes.data, array.nbytes))
            return results

    def reset(self) -> None:
        """Forget any state that is carried from one run to the next. Inputs keep their values."""
        with self._open() as handle:
            check(self._c.cd_model_reset(handle))

    @contextlib.contextmanager
    def _open(self) -> Iterator[ctypes.c_void_p]:
        with self._lock:
            if not self._close.alive:
                raise Error(f"the model {self.name} is closed", Status.STATE)
            yield self._handle

    def _input_index(self, name: str) -> int:
        if not isinstance(name, str):
            raise TypeError(f"an input is chosen by its name, one of {list(self.inputs)}, not by {name!r}")
        index = ctypes.c_size_t()
        check(self._c.cd_model_input_index(self._handle, c_string(name.encode()), index))
        return index.value


def _model_file(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    in_bundle = BUNDLE / "models" / f"{path}.so"
    return in_bundle if not os.path.isfile(path) and in_bundle.is_file() else path


def _tensor_info(pointer: Any) -> TensorInfo:
    info = pointer.contents
    return TensorInfo(text(info.name), np.dtype(text(info.dtype)), tuple(info.shape[: info.rank]))


def _axis(pointer: Any) -> Axis:
    info = pointer.contents
    listed = tuple(info.values[: info.value_count])
    return Axis(text(info.name), listed or range(info.min, info.max + 1, info.step), info.typical)


def _by_name(pointers: Iterator[Any]) -> dict[str, TensorInfo]:
    return {info.name: info for info in map(_tensor_info, pointers)}


def _checked(value: Any, info: TensorInfo) -> np.ndarray:
    """Return the value, dense and in this CPU's byte order. An array's type is never converted."""
    array = np.asarray(value)
    if isinstance(value, (bool, int, float, list, tuple)) and _holds(info.dtype, array):
        array = array.astype(info.dtype)
    if array.dtype.newbyteorder("=") != info.dtype:
        is_picture = array.dtype == np.uint8 and array.ndim in (2, 3)
        fix = "wrap a picture in Frame(...)" if is_picture else f"convert it with astype('{info.dtype}')"
        raise TypeError(f"the input {info.name} takes {info.dtype}, not {array.dtype}; {fix}")
    return np.require(array, info.dtype, "C")


def _holds(dtype: np.dtype[Any], numbers: np.ndarray) -> bool:
    """Python's own numbers have no width, so they suit any type that keeps their values."""
    if numbers.size == 0:
        return True
    if dtype.kind == "f":
        return numbers.dtype.kind in "iuf"
    if dtype.kind in "iu" and numbers.dtype.kind in "iu":
        return np.iinfo(dtype).min <= int(numbers.min()) and int(numbers.max()) <= np.iinfo(dtype).max
    return False
