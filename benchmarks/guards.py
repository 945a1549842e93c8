"""What the guards against bad data cost a model: its time with them over its time without, on one thread.

.venv/bin/python benchmarks/guards.py [MODEL...]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]
os.environ["TVM_NUM_THREADS"] = "1"

from crossdeploy.compiler.frontend import guard_calls  # noqa: E402
from crossdeploy.model.accuracy.arrays import load_arrays  # noqa: E402
from support import model_steps  # noqa: E402

_BUILDS = 5


def seconds(run: Callable[..., object], sample: list[np.ndarray]) -> float:
    start = time.thread_time()
    run(sample)
    return time.thread_time() - start


def cost(name: str, folder: Path) -> str:
    (folder / "model.yaml").write_text(f"extends: {name}\n")
    planned = model_steps.check(folder / "model.yaml")
    sample, pairs = load_arrays(planned.sample.path), []
    # Where its weights happen to lie moves a model's time by a few percent, so each side is built many times.
    for _ in range(_BUILDS):
        with mock.patch.object(guard_calls, "index_guard", side_effect=lambda indices, *_: indices) as guard:
            without = model_steps.compiled(planned)[0]
        if not guard.called:
            return "has no guards"
        pairs.append((without, model_steps.compiled(planned)[0]))
    times = np.array([[[seconds(run, sample) for run in pair] for pair in pairs] for _ in range(30)])
    without, guarded = np.median(times, axis=0).T
    spread = f"builds of one side differ by up to {max(np.ptp(without), np.ptp(guarded)) / without.min():.1%}"
    return f"{guard.call_count} guards: {np.median(guarded) / np.median(without):.3f}; {spread}"


if __name__ == "__main__":
    for model in sys.argv[1:] or ["mobilenet-untrained", "resnet18", "minilm"]:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{model}: {cost(model, Path(scratch))}", flush=True)
