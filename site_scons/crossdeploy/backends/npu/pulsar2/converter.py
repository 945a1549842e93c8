"""The step that makes an .axmodel file. Every path is relative, since Pulsar2 may run in a container."""

from __future__ import annotations

import os
import re
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crossdeploy.backends.npu.pulsar2 import in_folder
from crossdeploy.backends.npu.sdk import Sdk
from crossdeploy.backends.npu.work import Work, working
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import write_json, write_text
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays

_ALARMS = r"\| *(ERROR|CRITICAL) *\||^Traceback \(most recent"
_LICENSE_FIX = (
    "set up Pulsar2's licence: the bin/pulsar2 of AXERA's package does so itself, and a container needs\n"
    "the image's /root/*.v2c in /root/.hasplm/installed/32434"
)
_COMPILED = "out/compiled.axmodel"


def convert(out: Path, *, order: Mapping[str, Any], sdk: Sdk, options: Mapping[str, Any]) -> None:
    with working(order, sdk) as work:
        inputs, outputs = _file_names(work.inputs), _file_names(work.outputs)

        def pulsar2(*words: str) -> None:
            try:
                work.tool.run([*in_folder(sdk.argv, work.folder), *words], os.environ, _ALARMS)
            except UserError:
                if b"H0007" in work.tool.log.read_bytes():
                    raise work.tool.failure("found no licence (H0007)", fix=_LICENSE_FIX) from None
                raise

        write_json(work.folder / "config.json", _config(work, options))
        files = ("--input", "model.onnx", "--config", "config.json", "--output_dir", "out")
        # Made here, they stay ours to empty when a container's root writes in them.
        for folder in ("out", *(f"raw-out/{trial}" for trial in work.trials)):
            (work.folder / folder).mkdir(parents=True)
        pulsar2("build", *files, "--target_hardware", options["chip"])
        compiled = work.made(_COMPILED)
        for trial in work.trials:
            (raw := work.folder / "raw-in" / trial).mkdir(parents=True)
            for name, array in zip(inputs, load_arrays(work.folder / "trials" / trial), strict=True):
                array.tofile(raw / name)
        write_text(work.folder / "list.txt", "".join(f"{trial}\n" for trial in work.trials))
        folders = ("--input_dir", "raw-in", "--output_dir", "raw-out")
        pulsar2("run", "--model", _COMPILED, *folders, "--list", "list.txt")
        for trial in work.trials:
            arrays = [np.fromfile(work.made(f"raw-out/{trial}/{name}"), np.float32) for name in outputs]
            save_arrays(work.folder / "results" / trial, arrays)
        work.finish(out, compiled, "axmodel")


def _file_names(tensors: Sequence[Mapping[str, Any]]) -> list[str]:
    names = [re.sub(r"[^a-zA-Z0-9_-]", "_", item["name"]) + ".bin" for item in tensors]
    if alike := [f"'{t['name']}'" for t, name in zip(tensors, names, strict=True) if names.count(name) > 1]:
        raise UserError(f"Pulsar2 cannot tell {' from '.join(alike)}", "rename one of them in the model")
    return names


def _config(work: Work, options: Mapping[str, Any]) -> dict[str, object]:
    layers: list[dict[str, object]] = []
    if work.precision == "fp16":
        layers.append(
            {"start_tensor_names": ["DEFAULT"], "end_tensor_names": ["DEFAULT"], "data_type": "U16"}
        )
    elif work.wide:
        layers.append({"layer_names": [node.name for node in work.wide], "data_type": "U16"})
    # Arrays are taken as they are. With no mean, std or input processor, nothing normalises them again.
    calibration = [
        {
            "tensor_name": item["name"],
            "calibration_dataset": _archive(work, item["position"]),
            "calibration_format": "Numpy",
            "calibration_size": len(work.frames),
        }
        for item in work.inputs
    ]
    return {
        "model_type": "ONNX",
        "npu_mode": f"NPU{options['cores']}",
        "onnx_opt": {"enable_onnxsim": True},
        "quant": {
            "input_configs": calibration,
            "layer_configs": layers,
            "calibration_method": options["method"],
        },
    }


def _archive(work: Work, position: int) -> str:
    """Files of one name, in each input's archive, are one sample."""
    name = f"calibration-{position}.tar"
    with tarfile.open(work.folder / name, "w") as archive:
        for frame in work.frames:
            archive.add(work.folder / f"calibration/{frame}/{position}.npy", f"{frame:0>6}.npy")
    return name
