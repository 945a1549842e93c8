"""The memory that building and running a synthetic model take, as multiples of its weights.

python benchmarks/large_model.py [GB] [--layers N] [SCONS VARIABLES]
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]

from support.large_models import layered_model  # noqa: E402
from support.project import Project  # noqa: E402


def resident(process):
    """Return the resident bytes of a process and of each of its descendants. Mapped files count."""
    sizes = []
    with contextlib.suppress(OSError):
        sizes.append(int(Path(f"/proc/{process}/statm").read_text().split()[1]) * 4096)
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            sizes += [size for child in children.read_text().split() for size in resident(child)]
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gigabytes", type=float, nargs="?", default=0.94)
    parser.add_argument("--layers", type=int, default=12)
    options, variables = parser.parse_known_args()
    width = round((options.gigabytes * 1e9 / 4 / options.layers) ** 0.5)
    weights = 4 * width**2 * options.layers
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder)
        project.scons("target=host", "model=")
        layered_model(project.folder / "models", width, options.layers)
        start, together, alone = time.monotonic(), 0, 0
        with project.start("target=host", "model=large", "cache=none", *variables, stdout=None) as build:
            while build.poll() is None:
                sizes = resident(build.pid)
                together, alone = max(together, sum(sizes)), max([alone, *sizes])
                time.sleep(0.05)
        if build.returncode:
            sys.exit(build.returncode)
        print(f"{weights / 1e6:,.0f} MB of weights, built in {time.monotonic() - start:.0f} s")
        print(f"build: {together / weights:.2f}x in all, {alone / weights:.2f}x in its largest process")
        (program,) = project.folder.glob("dist/*large*/bin/model_run")
        report = json.loads(subprocess.check_output([program, "--json", "--repeat=3"]))
        print(f"run: {report['peak_rss_bytes'] / weights:.2f}x, {report['median_ms']:.0f} ms")


if __name__ == "__main__":
    main()
