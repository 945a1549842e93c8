"""The scratch folder in which a vendor's compiler works, and the step's folder that is made from it.

model.onnx
calibration/<n>/<position>.npy     as the model takes them: normalised here, so never by the vendor
trials/<name>/<position>.npy       "sample", and the held-out samples by number
results/<name>/<position>.npy      what the vendor's simulator answers
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from crossdeploy.backends.npu.portable import NEWEST_OPSET, portable
from crossdeploy.backends.npu.sdk import Sdk, TimeLimit
from crossdeploy.backends.npu.tool import Tool
from crossdeploy.core.files import read_json, write_json
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.onnx.census import graph_outputs
from crossdeploy.model.precision.layers import layer_name, pinned_layers, weighted_layers
from crossdeploy.model.precision.plan import SampleSet
from crossdeploy.model.precision.samples import Samples


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    facts: Mapping[str, Any]
    prepared: Path
    mixed: Path | None  # our own graph at that precision
    keep_float: Sequence[str]
    inputs: Path
    sample: Path
    calibration: SampleSet | None
    held_out: SampleSet | None
    log: Path
    limit: TimeLimit
    whole: Path | None = None  # the model that `prepared` is a part of


class Work:
    def __init__(self, order: Order, sdk: Sdk, folder: Path, most_frames: int, opset: int) -> None:
        self.order, self.folder = order, folder
        self.name, self.precision = order.facts["name"], order.facts["precision"]
        self.model = portable(onnx.load(order.prepared), opset)
        self.inputs = read_json(order.inputs)
        self.outputs: list[Any] = [o | {"position": n} for n, o in enumerate(graph_outputs(self.model))]
        # The model file's names may be of layers in another part.
        self.whole = onnx.load(order.whole) if order.whole else self.model
        wide = pinned_layers(self.whole, order.keep_float)
        if order.mixed:
            wide |= weighted_layers(onnx.load(order.mixed)).keys()
        # The nodes that get 16 bits where the rest get 8.
        self.wide = [n for n in self.model.graph.node if layer_name(n) in wide and self.precision != "fp16"]
        (folder / "model.onnx").write_bytes(self.model.SerializeToString(deterministic=True))
        calibration = order.calibration
        if calibration and most_frames:
            calibration = dataclasses.replace(calibration, limit=min(calibration.limit, most_frames))
        self.frames = self._save(calibration, "calibration")
        self.trials = ["sample", *self._save(order.held_out, "trials")]
        shutil.copytree(order.sample, folder / "trials/sample")
        order.log.write_bytes(b"")
        self.tool = Tool(
            name=sdk.name,
            backend=order.facts["backend"],
            folder=folder,
            log=order.log,
            seconds=order.limit.seconds,
        )

    def _save(self, samples: SampleSet | None, part: str) -> list[str]:
        names: list[str] = []
        for sample in Samples(samples, self.inputs) if samples else ():
            names.append(str(len(names)))
            save_arrays(self.folder / part / names[-1], sample.inputs)
        return names

    def ask_worker(self, sdk: Sdk, script: Path, alarms: str, **request: object) -> str:
        """Run one of our scripts in the vendor's own Python, and return what it printed."""
        common = {"inputs": self.inputs, "frames": self.frames, "trials": self.trials}
        write_json(self.folder / "request.json", common | request)
        return self.tool.run([*sdk.argv, script], sdk.env, alarms)

    def made(self, name: str) -> Path:
        """Return a file that the tool must have written."""
        file = self.folder / name
        if not file.is_file() or not file.stat().st_size:
            raise self.tool.failure(f"reported no error, but left {name} missing or empty")
        return file

    def finish(self, out: Path, compiled: Path, suffix: str) -> None:
        """Fill the step's folder, from the compiled file or folder and the simulator's answers."""
        file = f"{self.name}.{suffix}"
        (out / "shipped").mkdir(exist_ok=True)
        shutil.move(compiled, out / "shipped" / file)
        for trial in self.trials:
            save_arrays(out / "simulated" / trial, self._answers(trial))
        described = {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "engine": {"file": file},
            "wide_layers": list(dict.fromkeys(map(layer_name, self.wide))),
        }
        write_json(out / "objects/description.json", {**self.order.facts, **described})

    def _answers(self, trial: str) -> list[np.ndarray]:
        arrays = load_arrays(self.folder / "results" / trial)
        if len(arrays) != len(self.outputs):
            raise self.tool.failure(f"simulated {len(arrays)} of the model's {len(self.outputs)} outputs")
        for array, output in zip(arrays, self.outputs, strict=True):
            if array.size != math.prod(output["shape"]):
                raise self.tool.failure(
                    f"gave {array.size} values for '{output['name']}', which has the shape {output['shape']}"
                )
        return [a.reshape(o["shape"]).astype(o["dtype"]) for a, o in zip(arrays, self.outputs, strict=True)]


@contextlib.contextmanager
def working(
    order: Mapping[str, Any], sdk: Sdk, most_frames: int = 0, opset: int = NEWEST_OPSET
) -> Iterator[Work]:
    # Not in the build folder, whose path may hold spaces. A container may leave files that are root's.
    with tempfile.TemporaryDirectory(prefix="crossdeploy-", ignore_cleanup_errors=True) as scratch:
        yield Work(Order(**order), sdk, Path(scratch), most_frames, opset)
