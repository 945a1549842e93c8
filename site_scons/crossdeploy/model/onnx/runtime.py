"""Runs ONNX graphs with ONNX Runtime."""

from __future__ import annotations

import re
import tempfile
import traceback
from pathlib import Path

import onnx
import onnxruntime

from crossdeploy.core import terminal
from crossdeploy.model.onnx.stored import is_on_disk, weights_size
from crossdeploy.model.onnx.writing import write_model

_MOST_IN_MEMORY = 1 << 28  # bytes of weights; more go through a file, which ONNX Runtime maps

onnxruntime.set_default_logger_severity(4)


def open_session(model: onnx.ModelProto | Path) -> onnxruntime.InferenceSession:
    """Operators run as they are written, on one thread: fused or split ones may round differently."""
    if not isinstance(model, Path) and (
        any(map(is_on_disk, model.graph.initializer)) or weights_size(model) > _MOST_IN_MEMORY
    ):
        with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
            write_model(model, Path(scratch, "model.onnx"), apart=True)
            return open_session(Path(scratch, "model.onnx"))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def reason(error: Exception) -> str:
    """Return a library's complaint on one line, without the places in its own source."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h|cpp):\d+ ", "", str(error))
    return " ".join(text.split())[:400] or type(error).__name__


def show_if_verbose(error: Exception) -> None:
    """A refusal is in our own words. What a library said is for whoever debugs it."""
    if terminal.verbose:
        traceback.print_exception(error)
