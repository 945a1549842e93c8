"""Runs in the toolkit's environment, in the folder that backends/npu/work.py describes.

The simulator needs the object that built the model, so one process exports the file and runs the trials.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from rknn.api import RKNN
from ruamel.yaml import YAML


def expect(status: int, step: str) -> None:
    if status != 0:
        sys.exit(f"{step} returned {status}")


def build(request: dict[str, Any]) -> Any:
    positions = range(len(request["inputs"]))
    lines = (" ".join(f"calibration/{frame}/{n}.npy" for n in positions) for frame in request["frames"])
    Path("dataset.txt").write_text("\n".join(lines))
    toolkit = RKNN(verbose=False)
    # With no mean_values and std_values, it leaves the normalised inputs as they are.
    expect(toolkit.config(**request["config"]), "config")
    expect(toolkit.load_onnx(model="model.onnx"), "load_onnx")
    if not request["wide"]:
        quantises = bool(request["frames"])
        expect(
            toolkit.build(do_quantization=quantises, dataset="dataset.txt" if quantises else None), "build"
        )
        return toolkit
    expect(toolkit.hybrid_quantization_step1(dataset="dataset.txt"), "hybrid_quantization_step1")
    toolkit.release()
    widen(Path("model.quantization.cfg"), request["wide"])
    toolkit = RKNN(verbose=False)
    status = toolkit.hybrid_quantization_step2("model.model", "model.data", "model.quantization.cfg")
    expect(status, "hybrid_quantization_step2")
    return toolkit


def widen(file: Path, tensors: list[list[str]]) -> None:
    yaml = YAML()
    settings = yaml.load(file)
    # Tensors that it has fused away have no entry.
    known = ([name for name in choices if name in settings["quantize_parameters"]] for choices in tensors)
    settings["custom_quantize_layers"] = {names[0]: "float16" for names in known if names}
    yaml.dump(settings, file)


def main() -> None:
    request = json.loads(Path("request.json").read_text())
    toolkit = build(request)
    expect(toolkit.export_rknn("model.rknn"), "export_rknn")
    expect(toolkit.init_runtime(), "init_runtime")
    for trial in request["trials"]:
        inputs = [np.load(f"trials/{trial}/{n}.npy") for n in range(len(request["inputs"]))]
        # To the toolkit, "nchw" means the model's own order of axes. Its default would transpose them.
        outputs = toolkit.inference(inputs=inputs, data_format=["nchw"] * len(inputs))
        Path("results", trial).mkdir(parents=True)
        for position, output in enumerate(outputs or ()):
            np.save(f"results/{trial}/{position}.npy", output)
    toolkit.release()


if __name__ == "__main__":
    main()
