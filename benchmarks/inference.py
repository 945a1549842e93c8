"""Races untuned bundles for `host` against ONNX Runtime, OpenVINO, MNN and XNNPACK (through ExecuTorch).

All get the same input and threads, and take turns. A time counts only if the answer was right.
The first run installs the peers and converts the models, and later runs find them in the cache.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import tvm

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]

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
PEERS = ("onnxruntime", "openvino", "mnn", "xnnpack")
OURS = "crossdeploy"
# The length of the difference from the float model's answer, over that answer's own.
_MOST_ERROR = {"fp32": 0.01, "int8": 0.35}
_TURN_MS = 150
_HOPELESS = 1.6  # a peer that takes this many times the best peer's time gets no more turns


def peer_session(file: Path, threads: int) -> onnxruntime.InferenceSession:
    """For benchmarks that time ONNX Runtime alone, in their own process."""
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
    """One model, built. `model` is a name under models/, or a file."""

    def __init__(self, model: str, *words: str) -> None:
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

    def compile_seconds(self) -> float:
        step = self.plan.objects.step
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            call_in_child(step.function, Path(out), **with_paths(step.arguments))
            return time.perf_counter() - start

    def costs(self) -> str:
        size = (self.bundle / "models" / f"{self.name}.so").stat().st_size
        return f"compiles in {self.compile_seconds():.1f} s to {size / 1e6:.1f} MB"


class Peer:
    """A process of race/serve.py. It is stopped between its turns, since idle threads spin for a while."""

    def __init__(self, name: str, threads: int) -> None:
        self._command = [
            *inference_models.peer_python(),
            inference_models.SCRIPTS / "serve.py",
            name,
            str(threads),
        ]
        self._log = WORK / f"{name}.log"
        self._process: subprocess.Popen | None = None
        self._loaded: dict[str, Path] = {}

    def ask(self, **request: object) -> float:
        """Raise ChildProcessError if it fails. The next request starts it afresh."""
        if not self._process:
            with self._log.open("a") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                self._process = subprocess.Popen(self._command, text=True, **pipes)
        self._process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # then there is no answer either
            print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            self.close()
            raise ChildProcessError
        self._process.send_signal(signal.SIGSTOP)
        return float(answer)

    def load(self, model: Path, sample: Path, answer: Path) -> None:
        """Run it once, and save the answer."""
        self._loaded = {"model": model, "input": sample}
        self.ask(**self._loaded, output=answer)

    def time(self, repeat: int) -> float:
        try:
            return self.ask(repeat=repeat)
        except ChildProcessError:
            # Some crash now and then, after many models in one process. Leaving one out would flatter us.
            return self.ask(**self._loaded, repeat=repeat)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


def precision_of(name: str) -> str:
    return "int8" if name.endswith("-int8") else "fp32"


def built(name: str) -> Subject:
    file = WORK / f"{name}.onnx"
    file.unlink(missing_ok=True)
    file.symlink_to(inference_models.folder(name) / "model.onnx")
    return Subject(str(file), "check=0", "formats=none")  # the race checks it, as it does the others


def race(subject: Subject, peers: dict[str, Peer], threads: int, turns: int) -> dict[str, Any]:
    """Return each runtime's median milliseconds in its best turn, or why it has none."""
    name, folder = subject.name, inference_models.folder(subject.name)
    sample, expected = folder / "input.npy", np.load(folder / "output.npy").ravel()

    def error_of(file: Path) -> float:
        answer = np.load(file).ravel()
        same = answer.size == expected.size
        return float(np.linalg.norm(answer - expected) / np.linalg.norm(expected)) if same else np.inf

    def time_ours(repeat: int) -> float:
        return subject.run(threads, repeat, "--warmup=1", f"--input={sample}")["median_ms"]

    timers: dict[str, Callable[[int], float]] = {OURS: time_ours}
    most, absent = _MOST_ERROR[precision_of(name)], {}
    with tempfile.TemporaryDirectory() as scratch:
        first = subject.run(threads, 1, "--warmup=0", f"--input={sample}", f"--output-dir={scratch}")
        (answer,) = Path(scratch).glob("*.npy")
        errors = {OURS: error_of(answer)}
        if not errors[OURS] <= most:
            sys.exit(f"our answer for {name} is wrong, by {errors[OURS]:.2g}")
        for key, peer in peers.items():
            if not (file := inference_models.file_for(key, name)):
                absent[key] = "no conversion"
                continue
            try:
                peer.load(file, sample, answer)
            except ChildProcessError:
                absent[key] = "fails to run"
                continue
            errors[key] = error_of(answer)
            if errors[key] <= most:
                timers[key] = peer.time
            else:
                absent[key] = "wrong answer"

    repeat, times = max(round(_TURN_MS / first["median_ms"]), 1), dict.fromkeys(timers, np.inf)
    for _ in range(turns):
        best = min((ms for key, ms in times.items() if key != OURS), default=np.inf)
        for key, timer in timers.items():
            if key == OURS or times[key] <= _HOPELESS * best:
                times[key] = min(times[key], timer(repeat))
    ours = times.pop(OURS)
    if not times:
        sys.exit(f"no peer ran {name}: {absent}; see their logs in {WORK}")
    fastest = min(times, key=times.__getitem__)
    return {
        "model": name,
        "threads": threads,
        "ratio": round(ours / times[fastest], 3),
        "fastest_peer": fastest,
        "ms": {key: round(ms, 2) for key, ms in {OURS: ours, **times}.items()},
        "absent": absent,
        "error": {key: f"{error:.1e}" for key, error in errors.items()},
        "multiply_adds": json.loads(subject.plan.facts.path.read_text())["multiply_adds"],
    }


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


def this_machine() -> dict[str, Any]:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": named[1] if named else platform.machine(),
        "compiled_for": str(llvm_target(HOST.cpu).attrs["mcpu"]),
        "cores": len(os.sched_getaffinity(0)),
        "peak_multiply_adds": round(peak_multiply_adds(), -8),
    }


def summarise(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    groups: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for row in rows:
        groups.setdefault((precision_of(row["model"]), row["threads"]), []).append(row)
    summary = []
    for (precision, threads), own in sorted(groups.items()):
        mean, worst = (
            statistics.geometric_mean(row["ratio"] for row in own),
            max(own, key=lambda row: row["ratio"]),
        )
        figures = {"geometric_mean": round(mean, 3), "worst": worst["ratio"], "worst_model": worst["model"]}
        summary.append({"precision": precision, "threads": threads, "models": len(own), **figures})
    return summary


def write_results(file: Path, results: dict[str, Any]) -> None:
    """One line for each row, so that a change reads well."""

    def text(value: Any) -> str:
        if not isinstance(value, list):
            return json.dumps(value)
        return "[\n" + ",\n".join(f"  {json.dumps(row)}" for row in value) + "\n ]"

    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(
        "{\n" + ",\n".join(f' "{key}": {text(value)}' for key, value in results.items()) + "\n}\n"
    )


def main() -> None:
    known = [*inference_models.FLOAT_MODELS, *inference_models.INT8_MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"all by default: {', '.join(known)}")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2], help="with none, only build")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--json", type=Path, default=WORK / "inference.json", help="where the results go")
    parser.add_argument("--costs", action="store_true", help="also time the compiler")
    parser.add_argument(
        "--memory", type=int, metavar="RUNS", help="compare peak memory after 10 and RUNS runs"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name.removesuffix("-int8") not in known]:
        parser.error(f"there is no model called {unknown[0]}; choose from {', '.join(known)}")
    WORK.mkdir(parents=True, exist_ok=True)
    subjects = [built(name) for name in arguments.models or known]
    for subject in subjects:
        for peer in arguments.peers:
            inference_models.file_for(peer, subject.name)

    rows = []
    for threads in arguments.threads:
        with contextlib.ExitStack() as running:
            peers = {
                key: running.enter_context(contextlib.closing(Peer(key, threads))) for key in arguments.peers
            }
            for subject in subjects:
                rows.append(row := race(subject, peers, threads, arguments.turns))
                times = ", ".join(f"{key} {value}" for key, value in (row["ms"] | row["absent"]).items())
                print(f"{subject.name:22} threads={threads} {row['ratio']:.2f}  ms: {times}", flush=True)
    if rows:
        pins = dict(pin.split("==") for pin in inference_models.pins())
        results = {"machine": this_machine(), "pins": pins, "summary": summarise(rows), "rows": rows}
        write_results(arguments.json, results)
        for line in results["summary"]:
            print(
                "{precision} threads={threads}: geometric mean {geometric_mean}, worst {worst}".format(**line)
            )
    for subject in subjects:
        if arguments.costs:
            print(f"{subject.name} {subject.costs()}", flush=True)
        if arguments.memory:
            few, many = (subject.run(0, runs)["peak_rss_bytes"] / 1e6 for runs in (10, arguments.memory))
            print(f"{subject.name} peaks at {few:.1f} MB in 10 runs, and {many:.1f} MB in {arguments.memory}")


if __name__ == "__main__":
    main()
