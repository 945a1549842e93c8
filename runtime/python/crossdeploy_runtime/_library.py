"""The C API of crossdeploy.h, through ctypes, which releases the GIL during each call."""

from __future__ import annotations

import ctypes
import enum
import functools
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parents[2]
_RUNTIME = "libtvm_runtime.so"
_API_VERSION = 3


class Status(enum.IntEnum):
    """The C API's `CD_ERROR_` codes."""

    ARGUMENT = 1
    LOAD = 2
    UNSUPPORTED = 3
    STATE = 4
    MEMORY = 5
    RUN = 6


class Error(RuntimeError):
    """A failure that the runtime reported. `status` can be compared with the members of `Status`."""

    def __init__(self, message: str, status: int = Status.RUN) -> None:
        super().__init__(message)
        self.status = status


class CTensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("element_size", c_size_t),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("size", c_size_t),
    )


class CAxisInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("min", c_int64),
        ("max", c_int64),
        ("step", c_int64),
        ("typical", c_int64),
        ("value_count", c_size_t),
        ("values", POINTER(c_int64)),
    )


class CPlane(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("row_stride", c_size_t), ("pixel_stride", c_size_t))


class CImage(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("format", c_int),
        ("width", c_int),
        ("height", c_int),
        ("color_space", c_int),
        ("rotation", c_int),
        ("mirror", c_int),
        ("planes", CPlane * 3),
    )


CImageMapping = c_double * 6

# Each function's result, then its arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "cd_last_error": (c_char_p,),
    "cd_model_open": (c_int, c_char_p, POINTER(c_void_p)),
    "cd_model_close": (None, c_void_p),
    "cd_model_name": (c_char_p, c_void_p),
    "cd_model_notice": (c_char_p, c_void_p),
    "cd_model_cpu_variant": (c_char_p, c_void_p),
    "cd_model_describe": (c_char_p, c_void_p),
    "cd_model_label_count": (c_size_t, c_void_p),
    "cd_model_label": (c_char_p, c_void_p, c_size_t),
    "cd_model_input_count": (c_size_t, c_void_p),
    "cd_model_output_count": (c_size_t, c_void_p),
    "cd_model_input_info": (POINTER(CTensorInfo), c_void_p, c_size_t),
    "cd_model_output_info": (POINTER(CTensorInfo), c_void_p, c_size_t),
    "cd_model_input_axis": (POINTER(CAxisInfo), c_void_p, c_size_t, c_size_t),
    "cd_model_input_index": (c_int, c_void_p, c_char_p, POINTER(c_size_t)),
    "cd_model_set_threads": (c_int, c_void_p, c_int),
    "cd_model_threads": (c_int, c_void_p),
    "cd_model_set_seed": (c_int, c_void_p, c_uint64),
    "cd_model_set_input_shape": (c_int, c_void_p, c_size_t, POINTER(c_int64), c_size_t),
    "cd_model_set_input": (c_int, c_void_p, c_size_t, c_void_p, c_size_t),
    "cd_model_set_image": (c_int, c_void_p, c_size_t, POINTER(CImage), POINTER(CImageMapping)),
    "cd_model_run": (c_int, c_void_p),
    "cd_model_peek": (c_int, c_void_p),
    "cd_model_reset": (c_int, c_void_p),
    "cd_model_get_output": (c_int, c_void_p, c_size_t, c_void_p, c_size_t),
}


@functools.cache
def library() -> ctypes.CDLL:
    """Load the bundle's runtime. A copy of this package outside a bundle leaves the search to the loader."""
    # The runtime would register its functions with that other copy of TVM, which aborts the process.
    process = ctypes.CDLL(None)
    if hasattr(process, "TVMFFIFunctionSetGlobal") and not hasattr(process, "cd_api_version"):
        cause = "this process has loaded TVM, which cannot work beside the bundle's runtime"
        raise Error(f"{cause}; import tvm and tvm_ffi only in another process", Status.UNSUPPORTED)
    beside = BUNDLE / "lib" / _RUNTIME
    try:
        loaded = ctypes.CDLL(str(beside) if beside.exists() else _RUNTIME)
    except OSError as error:
        fix = "keep python/ beside lib/, in a bundle that was built for this machine"
        raise Error(f"cannot load {beside}: {error}; {fix}", Status.LOAD) from None
    if loaded.cd_api_version() < _API_VERSION:
        cause = f"{_RUNTIME} is older than this module; take both from one bundle"
        raise Error(cause, Status.UNSUPPORTED)
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def text(raw: bytes) -> str:
    return raw.decode("utf-8", errors="replace")


def c_string(raw: bytes) -> bytes:
    if b"\0" in raw:
        raise ValueError(f"{raw!r} holds a null character")
    return raw


def check(status: int) -> None:
    if status != 0:
        raise Error(text(library().cd_last_error()), status)
