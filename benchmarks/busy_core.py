"""Times bundles on two cores, at one thread and at two, with and without a busy process on one of the cores.

python benchmarks/busy_core.py dist/host-resnet18 [MORE BUNDLES]
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys

CORES = sorted(os.sched_getaffinity(0))[:2]
ROUNDS, RUNS = 3, 20


@contextlib.contextmanager
def busy(count):
    processes = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        for process in processes:
            os.sched_setaffinity(process.pid, CORES[1:])
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def milliseconds(bundle, threads):
    argv = [f"{bundle}/bin/model_run", "--json", f"--threads={threads}", f"--repeat={RUNS}", "--warmup=3"]
    return json.loads(subprocess.check_output(argv))["median_ms"]


def main(bundles):
    os.sched_setaffinity(0, CORES)
    for count, label in enumerate(("idle", "one core busy")):
        times = {(bundle, threads): [] for bundle in bundles for threads in (1, 2)}
        with busy(count):
            for key in [*times] * ROUNDS:
                times[key].append(milliseconds(*key))
        for bundle in bundles:
            one, two = (statistics.median(times[bundle, threads]) for threads in (1, 2))
            print(f"{label}: {bundle}: {one:.2f} ms on one thread, {two:.2f} on two, {two / one:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
