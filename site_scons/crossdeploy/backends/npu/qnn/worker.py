"""Loads Qualcomm's libraries, in the folder that backends/npu/work.py describes.

It compiles model.onnx and emulates the result, or says which of the request's `probes` compile.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime

_PROVIDER = "QNNExecutionProvider"
_LIBRARIES = Path(os.environ["QNN_LIBRARIES"])
_CONTEXT = "context/model.onnx"


def open_session(
    file: str, provider: Mapping[str, str], writes: bool = False
) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if writes:
        settings.add_session_config_entry("ep.context_enable", "1")
        settings.add_session_config_entry("ep.context_file_path", _CONTEXT)
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == _PROVIDER]
    fixed = {"backend_path": str(_LIBRARIES / "libQnnHtp.so"), "offload_graph_io_quantization": "0"}
    settings.add_provider_for_devices(devices[:1], {**fixed, **provider})
    # Or a failure would be tried again on the CPU.
    return onnxruntime.InferenceSession(file, settings, enable_fallback=False)


def compiles(file: str, provider: Mapping[str, str]) -> bool:
    """A crash is a refusal too, so each file has a process of its own."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        open_session(file, provider)
    except Exception as error:
        print(f"{file}: {error}")
        os._exit(1)
    os._exit(0)


def main() -> None:
    request = json.loads(Path("request.json").read_text())
    provider = request["provider"]
    # Loaded first, so that a library that this machine lacks is never taken for a refusal.
    for name in ("libQnnHtp.so", "libQnnSystem.so"):
        ctypes.CDLL(str(_LIBRARIES / name))
    onnxruntime.register_execution_provider_library(
        _PROVIDER, str(_LIBRARIES / "libonnxruntime_providers_qnn.so")
    )
    if "probes" in request:
        Path("compiled.json").write_text(json.dumps([compiles(file, provider) for file in request["probes"]]))
        return
    Path(_CONTEXT).parent.mkdir()
    open_session("model.onnx", provider, writes=True)
    session = open_session(_CONTEXT, provider)
    for trial in request["trials"]:
        inputs = {
            item["name"]: np.load(f"trials/{trial}/{item['position']}.npy") for item in request["inputs"]
        }
        Path("results", trial).mkdir(parents=True)
        for position, output in enumerate(session.run(None, inputs)):
            np.save(f"results/{trial}/{position}.npy", output)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.exit(str(error))
