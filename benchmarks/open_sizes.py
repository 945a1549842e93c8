"""Times models with open sizes, beside ONNX Runtime and beside our own build for each one size.

The bundles stay in build/benchmarks, so a second run only times them.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from inference import WORK, Subject, inference_models, peer_session, time_peer

from crossdeploy.core.execution import with_paths
from crossdeploy.model.accuracy.arrays import save_arrays

_SIDE = {"max": 1280, "step": 32, "typical": 640}
# For each model: its file, less the dimensions; their ranges; and the sizes to time.
MODELS: dict[str, tuple[dict[str, Any], dict[str, Any], list[dict[str, int]]]] = {
    "minilm": (
        {"extends": "minilm"},
        {"sequence_length": {"max": 256, "typical": 65}},
        [{"sequence_length": length} for length in (5, 17, 65, 256)],
    ),
    "piper": (
        {"extends": "piper"},
        {"phonemes": {"max": 1024, "typical": 20}},
        [{"phonemes": length} for length in (20, 200)],
    ),
    "ocr-detector": (
        {"source": {"path": "ocr-open.onnx"}, "inputs": {"x": {"shape": [1, 3, "height", "width"]}}},
        {"height": _SIDE, "width": _SIDE},
        [{"height": height, "width": width} for height, width in ((96, 320), (640, 640), (736, 1280))],
    ),
}


def built(name: str, settings: dict[str, Any], dims: dict[str, Any]) -> Subject:
    (WORK / f"{name}.yaml").write_text(json.dumps(settings | {"dims": dims}))
    return Subject(str(WORK / f"{name}.yaml"), "check=0")


def race(opened: Subject, fixed: Subject, threads: int) -> list[float]:
    """Return the best milliseconds of the open build, the fixed one and ONNX Runtime."""
    sample, session = fixed.sample(), peer_session(with_paths(fixed.plan.original.onnx), threads)
    repeat = int(np.clip(300 / fixed.run(threads, 1)["median_ms"], 3, 50))
    with tempfile.TemporaryDirectory() as scratch:
        inputs = [f"--input={file}" for file in save_arrays(Path(scratch), list(sample.values()))]
        turns = []
        for _ in range(3):
            ours = [subject.run(threads, repeat, *inputs)["median_ms"] for subject in (opened, fixed)]
            turns.append([*ours, time_peer(session, sample, threads, repeat)])
    return list(np.min(turns, axis=0))


def compile_cpu_seconds(subject: Subject) -> float:
    """Unlike the time on the clock, this changes little with what else the machine is doing."""
    before = os.times()
    subject.compile_seconds()
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"of {', '.join(MODELS)}")
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2], help="with none, only build")
    parser.add_argument("--costs", action="store_true", help="also time the compiler")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    if not (WORK / "ocr-open.onnx").exists():
        inference_models.published_detector(WORK / "ocr-open.onnx")
    pairs = []
    for name in arguments.models:
        settings, ranges, sizes = MODELS[name]
        opened = built(f"{name}-open", settings, ranges)
        for size in sizes:
            label = f"{name}-{'x'.join(map(str, size.values()))}"
            pairs.append((label, opened, built(label, settings, size)))
            if arguments.costs and all(size[key] == ranges[key]["typical"] for key in size):
                ours, at_one_size = map(compile_cpu_seconds, pairs[-1][1:])
                against = f"{ours / at_one_size:.2f} of one size's time"
                print(f"{name} compiles in {ours:.1f} s of CPU time: {against}", flush=True)
    for threads in arguments.threads:
        ratios = []
        for label, opened, fixed in pairs:
            ours, at_one_size, theirs = race(opened, fixed, threads)
            ratios.append(ours / theirs)
            against = f"{ratios[-1]:.2f} of ONNX Runtime, {ours / at_one_size:.2f} of the fixed build"
            print(f"{label:24} threads={threads} {ours:8.2f} ms: {against}", flush=True)
        print(f"{'geometric mean':24} threads={threads} {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
