"""Compiles an ONNX model for a GPU in this process, and runs it with a runtime bundle's model_run."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from compiler.harness import prepared
from crossdeploy.backends.registry import find_backend
from crossdeploy.compiler.codegen.llvm import this_machine_target
from crossdeploy.compiler.frontend.loading import stage_writer, to_relax
from crossdeploy.compiler.gpu import pipeline
from crossdeploy.config.source import Source
from support import downloads
from support.elves import library

APIS = ["opencl", "vulkan"]
_LAYER = "VK_LAYER_KHRONOS_validation"


@dataclass
class Validation:
    """Khronos's validation layer, with its checks of synchronisation. A message is logged, and is fatal."""

    folder: Path

    @property
    def env(self):
        settings = {
            "debug_action": "VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK",
            "log_filename": self.folder / "validation.log",
            "report_flags": "error,warn,perf",
            "enables": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        }
        file = self.folder / "vk_layer_settings.txt"
        file.write_text("".join(f"khronos_validation.{key} = {value}\n" for key, value in settings.items()))
        return {"VK_INSTANCE_LAYERS": _LAYER, "VK_LAYER_SETTINGS_PATH": str(file)}

    def assert_silent(self):
        """The file exists only if the layer was loaded."""
        assert (self.folder / "validation.log").read_text() == ""


def model_run(bundle, *arguments, fails=False, env=None):
    argv = [bundle / "bin/model_run", *map(str, arguments)]
    done = subprocess.run(argv, env=os.environ | (env or {}), capture_output=True, text=True, timeout=600)
    assert done.returncode == int(fails), done.stdout + done.stderr
    return done


def report(bundle, *arguments, env=None):
    return json.loads(model_run(bundle, "--json", *arguments, env=env).stdout.splitlines()[-1])


def tools_of(api):
    packages = find_backend(api).tools
    return Path(downloads.store().folder(Source(conda=packages), "Vulkan compiler")) if packages else None


def build(model, feed, gpu, folder, choose=None, spoil=None, converters=None):
    """Return the model's library. `spoil` may change the compiled kernels first."""
    onnx.save(prepared(model), folder / "model.onnx")
    module, outputs = to_relax(folder / "model.onnx", converters or {}, (), stage_writer(None))
    compiled = pipeline.build([module], gpu, this_machine_target(), choose=choose)
    if spoil:
        spoil(compiled.program)
    (folder / "objects").mkdir()
    compiled.export(folder / "objects", tools_of(gpu.api))
    inputs = [{"name": name, "shape": x.shape, "dtype": str(x.dtype)} for name, x in feed.items()]
    facts = {"format": 1, "name": "model", "backend": gpu.api, "inputs": inputs, "outputs": outputs}
    source = f"const char cd_model_description[] = {json.dumps(json.dumps(facts))};"
    (folder / "model.sample").mkdir()
    for index, array in enumerate(feed.values()):
        np.save(folder / f"model.sample/{index}.npy", array)
    return library(folder / "model.so", source, *(folder / "objects").iterdir(), target="native")


def run(bundle, model, feed, gpu, folder, choose=None, spoil=None, converters=None):
    validation = Validation(folder)
    file = build(model, feed, gpu, folder, choose, spoil, converters)
    found = report(bundle, "--model", file, "--output-dir", folder / "out", env=validation.env)
    if gpu.api == "vulkan":
        validation.assert_silent()
    return [np.load(folder / f"out/{index}.npy") for index in range(len(found["outputs"]))]
