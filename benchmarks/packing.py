"""Time to pack a large bundle, beside one thread of gzip at the same level.

Usage: PYTHONPATH=site_scons .venv/bin/python benchmarks/packing.py [MEGABYTES]
"""

import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

from crossdeploy.bundle.archive import ARCHIVE, pack


def plain_gzip(out: Path, bundle: Path) -> None:
    with tarfile.open(out / ARCHIVE, "w:gz", compresslevel=3) as archive:
        archive.add(bundle, "bundle")


def main(megabytes: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        out, bundle = Path(scratch), Path(scratch, "bundle")
        bundle.mkdir()
        weights = np.random.default_rng(0).standard_normal(megabytes * 250_000, np.float32) * 0.05
        weights.tofile(bundle / "model.so")
        ways = {
            "gzip -3": lambda: plain_gzip(out, bundle),
            "ours": lambda: pack(out, bundle, "bundle", 0, ""),
        }
        times = []
        for name, way in ways.items():
            wall, cpu = time.perf_counter(), time.process_time()
            way()
            times.append(time.perf_counter() - wall)
            size = (out / ARCHIVE).stat().st_size / 1e6
            print(f"{name:8} {times[-1]:5.1f} s, {time.process_time() - cpu:5.1f} s of CPU, {size:.1f} MB")
        print(f"ours takes {times[1] / times[0]:.2f} times as long")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 250)
