"""The time for each element at 4K over that at 720p, for each kind of kernel, on one thread."""

import os
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]
os.environ["TVM_NUM_THREADS"] = "1"

import tvm  # noqa: E402
from tvm import relax  # noqa: E402

from compiler import harness, large  # noqa: E402


def nanoseconds_each(kind: object, size: str) -> float:
    model, feed = large.graph([kind], size)
    main = relax.VirtualMachine(harness.build(model), tvm.cpu())["main"]
    x, times = tvm.runtime.tensor(feed["x0"]), []
    for _ in range(4):
        start = time.thread_time()
        main(x)
        times.append(time.thread_time() - start)
    return min(times) * 1e9 / feed["x0"].size


if __name__ == "__main__":
    for kind in large.KINDS:
        small, big = (nanoseconds_each(kind, size) for size in ("720p", "4k"))
        print(
            f"{kind.__name__:14} {small:7.2f} ns at 720p, {big:7.2f} ns at 4K: {big / small:.2f}", flush=True
        )
