"""Recognises the files that people get in place of a model."""

from __future__ import annotations

import re
from pathlib import Path

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown

_ZIP, _HDF5, _TFLITE = "a zip archive", "an HDF5 file", "a TFLite model"
# How a file starts, what it then is, and how to get the model.
_KINDS = (
    (rb"\Z", "an empty file", "the download or export failed: do it again"),
    (
        rb"version https://git-lfs",
        "a Git LFS pointer",
        "run 'git lfs install && git lfs pull' in its repository",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)",
        "an HTML page",
        "download the file itself, not the page about it: the link has 'raw' or 'resolve' in place of 'blob'",
    ),
    (rb"\x1f\x8b", "a gzip archive", "unpack it, and name the model inside"),
    (
        rb"PK\x03\x04",
        _ZIP,
        "unpack it; or end its name in .pt2 or .keras if it is one; a checkpoint needs a recipe",
    ),
    (rb"\x89HDF", _HDF5, "end its name in .h5 if it is a Keras model"),
    (rb"....TFL3", _TFLITE, "end its name in .tflite"),
    (rb"....ORTM", "a model in ONNX Runtime's own .ort format", "name the .onnx file that it was made from"),
    (rb"....ET\d\d", "an ExecuTorch program", "name the .pt2 file that it was made from"),
    (rb"[fp]trt", "a TensorRT engine", "name the .onnx file that it was made from"),
    (rb"RKNN", "a model compiled for a Rockchip NPU", "name the .onnx file that it was made from"),
    (rb"GGUF", "a GGUF file, with weights and no graph", "name an ONNX export of that model"),
    (rb"\x93NUMPY", "a NumPy array", "name the model's file"),
    (
        rb".....\0\0\0\{",
        "a safetensors file, with weights and no graph",
        "add a 'recipe' that builds the graph",
    ),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint", "add a 'recipe' that loads it"),
    (rb"[ -~\r\t][ -~\n\r\t]*\Z", "a text file", "read it: it may be a server's error message"),
)
_CONTAINERS = {".pt2": _ZIP, ".keras": _ZIP, ".h5": _HDF5, ".tflite": _TFLITE}


def refuse_wrong_kind(file: Path, wanted: str) -> None:
    with file.open("rb") as opened:
        start = opened.read(512)
    for pattern, kind, fix in _KINDS:
        if re.match(pattern, start, re.DOTALL) and kind != _CONTAINERS.get(file.suffix.lower()):
            raise UserError(f"this is {kind}, not {wanted}", fix, shown(file))
