"""What the guards against bad data cost a model: its time with them over its time without, on one thread.

.venv/bin/python benchmarks/guards.py [MODEL...]
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]
os.environ["TVM_NUM_THREADS"] = "1"

from crossdeploy.compiler.frontend import guard_calls  # noqa: E402
from crossdeploy.model.accuracy.arrays import load_arrays  # noqa: E402
from support import model_steps  # noqa: E402


def cost(name: str, folder: Path) -> str:
    (folder / "model.yaml").write_text(f"extends: {name}\n")
    planned = model_steps.check(folder / "model.yaml")
    with mock.patch.object(guard_calls, "index_guard", side_effect=lambda indices, *_: indices) as guard:
        runs = [model_steps.compiled(planned)[0]]
    if not guard.called:
        return "has no guards"
    runs.append(model_steps.compiled(planned)[0])
    sample, times = load_arrays(planned.sample.path), [[], []]
    for _ in range(100):
        for run, taken in zip(runs, times, strict=True):
            start = time.thread_time()
            run(sample)
            taken.append(time.thread_time() - start)
    return f"{guard.call_count} guards: {min(times[1]) / min(times[0]):.3f}"


if __name__ == "__main__":
    for model in sys.argv[1:] or ["mobilenet-untrained", "resnet18", "minilm"]:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{model}: {cost(model, Path(scratch))}", flush=True)
