"""The peak memory of calibrating on 2,000 photos, against 200.

    python benchmarks/calibration_memory.py [--model NAME] [--method minmax|percentile|entropy]

The default model is two small convolutions on 224 by 224 pixels: with next to no weights, what is kept
for each photo shows at once.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]

from crossdeploy.core.execution import execute  # noqa: E402
from crossdeploy.core.files import read_json  # noqa: E402
from support import model_steps  # noqa: E402
from support.models import make_model, node, photos, seeded, write_model  # noqa: E402


def small_model(folder):
    nodes = [
        node("Conv", "x a", "first", strides=[4, 4]),
        node("Relu", "first", "relu"),
        node("Conv", "relu b", "y"),
    ]
    weights = {"a": seeded()(8, 3, 4, 4), "b": seeded()(4, 8, 1, 1)}
    model = make_model(nodes, {"x": [1, 3, 224, 224]}, ["y"], weights)
    return write_model(folder, "small", model, "inputs: {x: {image: {}}}")


def calibrate(file):
    """Run in a fresh process, whose only child is the calibration step."""
    ranges = model_steps.plan(file, precision="int8").reduced.ranges
    execute(ranges.step)
    return read_json(ranges.path)["samples"], resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def prepare(file):
    model_steps.run(model_steps.plan(file).prepared.step)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model")
    parser.add_argument("--method", default="percentile")
    options = parser.parse_args()
    peaks = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        parent, file = options.model or small_model(folder), folder / "measured.yaml"
        photos(folder / "photos", 2000, size=64)
        photos(folder / "others", 5, seed=1)
        for count in (200, 2000):
            calibration = f"{{data: photos, samples: {count}, method: {options.method}}}"
            file.write_text(f"extends: {parent}\ncalibration: {calibration}\naccuracy: {{data: others}}")
            # A child's peak starts from its parent's, so this process must stay small.
            in_fresh_process(prepare, file)
            used, peak = in_fresh_process(calibrate, file)
            peaks.append(peak)
            print(f"{used} photos: {peak:.0f} MiB")
    print(f"ratio: {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
