"""Finds a back end by its name. Only the one that is asked for is imported."""

from __future__ import annotations

import importlib

from crossdeploy.backends.protocol import Backend

# Each defines `BACKEND`.
_MODULES = {
    "cpu": "cpu",
    "opencl": "gpu.opencl",
    "vulkan": "gpu.vulkan",
    "rknn": "npu.rknn",
    "tidl": "npu.tidl",
    "pulsar2": "npu.pulsar2",
    "qnn": "npu.qnn",
}


def find_backend(name: str) -> Backend:
    if name not in _MODULES:
        return importlib.import_module(f"{__package__}.plugin").PluginBackend(name)
    return importlib.import_module(f"{__package__}.{_MODULES[name]}").BACKEND
