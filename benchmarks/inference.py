"""Times bundles for `host` beside ONNX Runtime: in turns, with the same threads and the same inputs.

A model is a name under models/, a YAML file, ocr-detector, resnet50 or vit-base. Add -int8 to a name to
have both sides run one file from ONNX Runtime's quantiser.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import tvm

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "site_scons"))

import inference_models  # noqa: E402

from crossdeploy.compiler.codegen.kernel import Parameter  # noqa: E402
from crossdeploy.compiler.codegen.llvm import llvm_target  # noqa: E402
from crossdeploy.compiler.cpu import machine  # noqa: E402
from crossdeploy.compiler.cpu.kernels import code, maths  # noqa: E402
from crossdeploy.config.board import load_board  # noqa: E402
from crossdeploy.config.documents import Catalog  # noqa: E402
from crossdeploy.config.model import load_model  # noqa: E402
from crossdeploy.config.request import Request  # noqa: E402
from crossdeploy.core.child import call_in_child  # noqa: E402
from crossdeploy.core.execution import with_paths  # noqa: E402
from crossdeploy.core.locations import home  # noqa: E402
from crossdeploy.device.runner import sample_inputs  # noqa: E402
from crossdeploy.provision.lock import FILE_NAME, Lock  # noqa: E402
from crossdeploy.provision.store import Store  # noqa: E402
from crossdeploy.workflows.model.plan import plan_model  # noqa: E402

WORK = ROOT / "build" / "benchmarks"
CATALOG = Catalog(ROOT)
HOST = load_board(CATALOG, "host")


def peer_session(file: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Otherwise the OCR detector's subnormal weights would slow it several times over.
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(file, options)


def time_peer(
    session: onnxruntime.InferenceSession, sample: dict[str, np.ndarray], threads: int, repeat: int
) -> float:
    """Return the median milliseconds."""
    times = []
    for _ in range(3 + repeat):
        start = time.perf_counter()
        session.run(None, sample)
        times.append(time.perf_counter() - start)
    time.sleep(0.2 if threads > 1 else 0)  # its idle threads spin for a while
    return statistics.median(times[3:]) * 1e3


class Subject:
    """One model, built."""

    def __init__(self, name: str, *words: str) -> None:
        file = WORK / f"{name}.onnx"
        if name.endswith("-int8") and not file.exists():
            original = Subject(name.removesuffix("-int8"))
            inference_models.quantise(original.plan.prepared.path, original.sample(), file)
        elif name in inference_models.WRITERS and not file.exists():
            inference_models.WRITERS[name](file)
        model = str(file) if file.exists() else name
        scons = [sys.executable, "-m", "SCons", "-Q", "target=host", f"model={model}", f"out={WORK}"]
        subprocess.run([*scons, *words], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        store = Store(home=home(), lock=Lock.read(ROOT / FILE_NAME))
        request = Request(build_dir=ROOT / "build", out_dir=WORK)
        self.plan = plan_model(load_model(CATALOG, model), HOST, request, CATALOG, store)
        self.name = self.plan.model.name
        self.bundle = WORK / f"host-{self.name}"

    def sample(self) -> dict[str, np.ndarray]:
        names = [item["name"] for item in json.loads(self.plan.job.inputs.path.read_text())]
        return dict(zip(names, map(np.load, sample_inputs(self.bundle, self.name)), strict=True))

    def run(self, threads: int, repeat: int, *more: str) -> dict:
        options = ["--json", "--warmup=3", f"--repeat={repeat}", f"--threads={threads}", *more]
        return json.loads(subprocess.check_output([self.bundle / "bin" / "model_run", *options]))

    def race(self, threads: int, turns: int, repeat: int) -> tuple[float, float]:
        """The median milliseconds of ours and of ONNX Runtime, in the best turn of each."""
        # It gets the file as it came and the one with fixed shapes, and the faster of the two counts.
        files = [with_paths(self.plan.original.onnx), self.plan.prepared.path]
        sessions = [peer_session(file, threads) for file in files]
        sample, ours, theirs = self.sample(), [], []
        for _ in range(turns):
            ours.append(self.run(threads, repeat)["median_ms"])
            theirs += [time_peer(session, sample, threads, repeat) for session in sessions]
        return min(ours), min(theirs)

    def compile_seconds(self) -> float:
        step = self.plan.objects.step
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            call_in_child(step.function, Path(out), **with_paths(step.arguments))
            return time.perf_counter() - start

    def costs(self) -> str:
        size = (self.bundle / "models" / f"{self.name}.so").stat().st_size
        return f"compiles in {self.compile_seconds():.1f} s to {size / 1e6:.1f} MB"


def peak_multiply_adds() -> float:
    """Of one core, in a second: a loop of independent float32 vector multiply-adds and nothing else."""
    target = llvm_target(HOST.cpu)
    cpu = machine.describe(target)
    lanes, chains, turns = cpu.lanes("float32", 64), cpu.registers - 4, 100_000
    loop = code.TirWriter(cpu, [Parameter((chains * lanes,), "float32")])
    factor = loop.let(loop.load(loop.buffers[0], 0, lanes))
    sums = [loop.register(loop.load(loop.buffers[0], chain * lanes, lanes)) for chain in range(chains)]
    with loop.loop(turns):
        for total in sums:
            total.set(maths.multiply_add(total.value, factor, factor))
    for chain, total in enumerate(sums):
        loop.store(loop.buffers[0], chain * lanes, total.value)
    function = tvm.compile(loop.function().with_attr("global_symbol", "peak"), target).jit()
    timer = function.time_evaluator("peak", tvm.cpu(), number=1, repeat=500)
    return lanes * chains * turns / timer(tvm.runtime.tensor(np.zeros(chains * lanes, "float32"))).min


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["mobilenet-untrained", "resnet18", "minilm", "ocr-detector"]
    )
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--repeat", type=int, default=15, help="timed runs in each turn")
    parser.add_argument("--costs", action="store_true", help="also time the compiler")
    parser.add_argument(
        "--memory", type=int, metavar="RUNS", help="compare peak memory after 10 and RUNS runs"
    )
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    subjects = [Subject(name) for name in arguments.models]

    peak = peak_multiply_adds()
    print(f"peak: {peak / 1e9:.1f} G float32 multiply-adds a second on one core")
    for threads in arguments.threads:
        ratios = []
        for subject in subjects:
            ours, theirs = subject.race(threads, arguments.turns, arguments.repeat)
            ratios.append(ours / theirs)
            work = json.loads(subject.plan.facts.path.read_text())["multiply_adds"]
            times = f"{ours:7.2f} ms, ONNX Runtime {theirs:7.2f} ms: {ratios[-1]:.2f}"
            share = work / (ours / 1e3) / (peak * threads)
            print(f"{subject.name:20} threads={threads} {times}, {share:.0%} of peak", flush=True)
        print(f"{'geometric mean':20} threads={threads} {statistics.geometric_mean(ratios):.2f}")
    for subject in subjects:
        if arguments.costs:
            print(f"{subject.name} {subject.costs()}", flush=True)
        if arguments.memory:
            few, many = (subject.run(0, runs)["peak_rss_bytes"] / 1e6 for runs in (10, arguments.memory))
            print(f"{subject.name} peaks at {few:.1f} MB in 10 runs, and {many:.1f} MB in {arguments.memory}")


if __name__ == "__main__":
    main()
