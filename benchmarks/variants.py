"""What CPU variants cost: in the size of a model, in compiling it, in opening it and in running it.

Each generic board is compared with one for its middle variant alone. The `time` part needs x86-64 with AVX2.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]

from crossdeploy.core.execution import execute, execute_with_needs  # noqa: E402
from support import model_steps  # noqa: E402
from support.models import photos  # noqa: E402
from support.project import Project  # noqa: E402

WORK = ROOT / "build" / "benchmarks" / "variants"
SINGLE = {"linux-arm64": "cortex-a76", "linux-x86_64": "x86-64-v3"}
ROUNDS = 9
# Made-up photos serve for calibration, since no figure here depends on the answers.
MODEL = "extends: {}\ncalibration: {{data: photos}}\naccuracy: {{min_top1_agreement: 0, min_cosine: 0.5}}\n"
TIME_AN_OPEN = """
import ctypes, sys, time
runtime, handle = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
start = time.perf_counter()
assert runtime.cd_model_open(sys.argv[2].encode(), ctypes.byref(handle)) == 0
print((time.perf_counter() - start) * 1e3)
"""


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def compile_afresh(model: Path, target: str, precision: str) -> tuple[float, float, float]:
    """Return the megabytes of object files, and the seconds on the CPUs and on the clock."""
    step = model_steps.plan(model, target, precision=precision).objects.step
    for earlier in (*step.after, *step.needs):
        execute_with_needs(earlier)
    shutil.rmtree(step.folder, ignore_errors=True)
    cpu, clock = cpu_seconds(), time.perf_counter()
    execute(step)
    cpu, clock = cpu_seconds() - cpu, time.perf_counter() - clock
    return sum(file.stat().st_size for file in step.folder.glob("objects/*.o")) / 1e6, cpu, clock


def time_once(bundle: Path, model: str) -> tuple[float, float]:
    """Return the milliseconds to open the model in a new process, and to run it on one thread."""
    files = bundle / "lib/libtvm_runtime.so", bundle / f"models/{model}.so"
    opening = subprocess.check_output([sys.executable, "-IS", "-c", TIME_AN_OPEN, *files])
    run = [bundle / "bin/model_run", "--json", "--threads=1", "--warmup=2", "--repeat=5"]
    return float(opening), json.loads(subprocess.check_output(run))["min_ms"]


def compare(subject: str, units: list[str], varied: tuple[float, ...], single: tuple[float, ...]) -> None:
    figures = (
        f"{a:.2f} / {b:.2f} {unit} = {a / b:.3f}" for unit, a, b in zip(units, varied, single, strict=True)
    )
    print(f"{subject}: {'; '.join(figures)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet18", help="one that takes photos")
    parser.add_argument("--precisions", nargs="+", default=["fp32", "fp16", "int8"])
    parser.add_argument("--boards", nargs="+", choices=SINGLE, default=list(SINGLE))
    parser.add_argument("--parts", nargs="+", choices=["compile", "time"], default=["compile", "time"])
    arguments = parser.parse_args()
    project, name = Project(WORK), f"{arguments.model}-calibrated"
    model = project.write(f"{name}.yaml", MODEL.format(arguments.model))
    photos(WORK / "photos", 10, size=256)
    for board in arguments.boards:
        targets = board, f"only-{SINGLE[board]}"
        project.write(f"targets/{targets[1]}.yaml", f"extends: {board}\ncpu: {SINGLE[board]}\n")
        for precision in arguments.precisions:
            subject = f"{board} at {precision}, with variants / without"
            if "compile" in arguments.parts:
                costs = [compile_afresh(model, target, precision) for target in targets]
                compare(subject, ["MB", "CPU seconds", "seconds"], *costs)
            if "time" in arguments.parts and board == "linux-x86_64":
                words = "-j1", f"model={model}", f"precision={precision}"
                bundles = [project.build(f"target={target}", *words) for target in targets]
                rounds = [[time_once(bundle, name) for bundle in bundles] for _ in range(ROUNDS)]
                # Other work on the machine only ever adds time.
                least = [tuple(map(min, zip(*each, strict=True))) for each in zip(*rounds, strict=True)]
                compare(subject, ["ms to open", "ms to run"], *least)


if __name__ == "__main__":
    main()
