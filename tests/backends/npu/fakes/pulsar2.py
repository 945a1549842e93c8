"""Stands in for pulsar2, and for the container command before it.

It refuses what AXERA's manual rules out, computes in float, and acts out the fault named in the file `fault`
of the folder that is its first argument.
"""

import argparse
import io
import json
import os
import re
import sys
import tarfile
import time
from pathlib import Path

HOME = Path(sys.argv[1])
FAULT = (HOME / "fault").read_text()
SELECTORS = ({"layer_names"}, {"op_types"}, {"start_tensor_names", "end_tensor_names"})


def inside(name):
    assert not os.path.isabs(name) and ".." not in name, f"{name} is outside the mount"
    return Path(name)


def parse(words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("version")
    build, run = commands.add_parser("build"), commands.add_parser("run")
    for command, names in ((build, "input config output_dir"), (run, "model input_dir output_dir list")):
        for name in names.split():
            command.add_argument(f"--{name}", type=inside, required=True)
    build.add_argument("--target_hardware", choices=("AX650", "AX620E", "M76H"), required=True)
    return parser.parse_args(words)


def calibration_samples(item, model):
    import numpy as np

    # A mean or std here would be compiled in, and the inputs are normalised already.
    assert item.keys() == {"tensor_name", "calibration_dataset", "calibration_format", "calibration_size"}
    assert item["calibration_format"] == "Numpy"
    (declared,) = (i.type.tensor_type for i in model.graph.input if i.name == item["tensor_name"])
    with tarfile.open(inside(item["calibration_dataset"])) as archive:
        arrays = {m.name: np.load(io.BytesIO(archive.extractfile(m).read())) for m in archive}
    assert all(list(a.shape) == [d.dim_value for d in declared.shape.dim] for a in arrays.values())
    assert item["calibration_size"] in (len(arrays), -1)
    return {name: array.tolist() for name, array in arrays.items()}


def build(given):
    import onnx

    model, config = onnx.load(given.input), json.loads(given.config.read_text())
    assert model.opset_import[0].version >= 11
    assert config.keys() <= {"model_type", "npu_mode", "onnx_opt", "quant"}
    assert config["npu_mode"] in ("NPU1", "NPU2", "NPU3") and config["onnx_opt"] == {"enable_onnxsim": True}
    quant = config["quant"]
    assert quant.keys() <= {"input_configs", "layer_configs", "calibration_method"}
    assert quant["calibration_method"] in ("MinMax", "Percentile", "MSE", "KL")
    for layer in quant["layer_configs"]:
        assert layer.keys() - {"data_type"} in SELECTORS and layer["data_type"] in ("U8", "U16", "FP32")
        assert set(layer.get("layer_names", ())) <= {node.name for node in model.graph.node}
    samples = [calibration_samples(item, model) for item in quant["input_configs"]]
    assert len(samples) == len(model.graph.input) and all(s.keys() == samples[0].keys() for s in samples)
    frames = [[each[name] for each in samples] for name in sorted(samples[0])]
    (HOME / "seen.json").write_text(json.dumps({"options": config, "frames": frames}))
    if FAULT == "no licence":
        sys.exit("Sentinel key not found (H0007)")
    if FAULT == "hang":
        time.sleep(60)
    if FAULT == "logged error":
        print("2025-03-14 14:45:26.362 | \x1b[31mERROR   \x1b[0m | yamain.build:quant:748 - tiling failed")
    if FAULT != "no model":
        given.output_dir.mkdir(exist_ok=True)
        (given.output_dir / "compiled.axmodel").write_bytes(model.SerializeToString())


def run(given):
    import numpy as np
    import onnxruntime

    def file(folder, tensor):
        return folder / (re.sub(r"[^a-zA-Z0-9_-]", "_", tensor.name) + ".bin")

    session = onnxruntime.InferenceSession(given.model.read_bytes())
    for line in given.list.read_text().split():
        inputs = {
            item.name: np.fromfile(file(given.input_dir / line, item), np.float32).reshape(item.shape)
            for item in session.get_inputs()
        }
        (given.output_dir / line).mkdir(parents=True, exist_ok=True)
        for item, array in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            if FAULT != "no outputs":
                array = {"wrong numbers": -array, "short output": array.ravel()[1:]}.get(FAULT, array)
                array.tofile(file(given.output_dir / line, item))


def main(words):
    if words[0] == "container":
        _, option, mount, name, *words = words
        assert (option, name) == ("-v", "pulsar2") and mount.endswith(":/data")
        os.chdir(mount.removesuffix(":/data"))
    given = parse(words)
    if given.command == "version":
        print(f"version: 4.2\ncommit: {(FAULT or 'sound').encode().hex()[:16]}")
    else:
        {"build": build, "run": run}[given.command](given)


if __name__ == "__main__":
    main(sys.argv[2:])
