"""Runs a bundle that another machine built, in each CPU variant that this one can, against ONNX Runtime.

Usage: verify_bundle.py ARCHIVE EXPECTED.npy, where the second is the reference's answer for the sample.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

LEAST_COSINE = {"fp32": 0.99999, "fp16": 0.999}


def main(archive: str, expected_file: str, scratch: Path) -> None:
    subprocess.run(["tar", "-xf", archive, "-C", scratch], check=True)
    (bundle,) = scratch.iterdir()
    (model,) = json.loads((bundle / "manifest.json").read_text())["models"]
    program, expected = bundle / "bin/model_run", np.load(expected_file).ravel()
    subprocess.run([program, "--check"], check=True)
    best = json.loads(subprocess.check_output([program, "--json"]))["cpu_variant"]
    names = [cpu["name"] for cpu in (model["cpu"], *model["cpu_variants"])]
    for name in names[: names.index(best) + 1]:
        options = ["--json", "--warmup=3", "--repeat=20", f"--cpu-variant={name}", f"--output-dir={scratch}"]
        milliseconds = json.loads(subprocess.check_output([program, *options]))["median_ms"]
        found = np.load(scratch / "0.npy").ravel()
        cosine = found @ expected / np.linalg.norm(found) / np.linalg.norm(expected)
        print(f"- {bundle.name}, the code for {name}: cosine {cosine:.6f}, {milliseconds:.1f} ms")
        if not cosine >= LEAST_COSINE[model["precision"]]:
            sys.exit(f"the code for {name} gives a wrong answer")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2], Path(folder))
