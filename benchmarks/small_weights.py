"""Times models with small weights on this machine, in turns with ONNX Runtime and llama.cpp.

smollm2: our int4-weights beside ONNX Runtime's MatMulNBits and llama.cpp's Q4_0, for a token and a prompt.
minilm: files that came quantised, which both sides run as they are.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import tvm

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]

from crossdeploy.compiler.codegen.kernel import Parameter  # noqa: E402
from crossdeploy.compiler.codegen.llvm import this_machine_target  # noqa: E402
from crossdeploy.compiler.cpu import machine  # noqa: E402
from crossdeploy.compiler.cpu.kernels import code  # noqa: E402
from crossdeploy.config.source import Source  # noqa: E402
from support import downloads, exports, peers  # noqa: E402

WORK = ROOT / "build" / "benchmarks"
PROMPT, LONG = 128, 2000
SMOLLM2_WEIGHTS = Source(
    huggingface="HuggingFaceTB/SmolLM2-135M-Instruct",
    file="model.safetensors",
    sha256="5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
)
SMOLLM2 = """dims: {batch_size: 1, sequence_length: {max: 128}, past_sequence_length: {min: 0, max: 2048}}
state: {"past_key_values.*": "present.*"}
last_position: logits
"""
MINILM = "dims: {batch_size: 1, sequence_length: {max: 128}}\ninputs: {input_ids: {range: [1000, 30521]}}\n"


class Ours:
    def __init__(self, name: str, file: Path, settings: str, precision: str = "fp32") -> None:
        model, text = WORK / f"{name}.yaml", f"source: {{path: {json.dumps(str(file))}}}\n{settings}"
        model.write_text(f"{text}precision: {precision}\n")
        self._name, self._words = name, ["target=host", f"model={model}", f"out={WORK}", "formats=none"]
        self._scons()
        self.bundle = WORK / f"host-{name}-{precision}".removesuffix("-fp32")
        self.size = (self.bundle / "models" / f"{name}.so").stat().st_size

    def _scons(self, *words: str) -> None:
        argv = [sys.executable, "-m", "SCons", "-Q", *self._words, *words]
        subprocess.run(argv, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)

    def run(self, steps: list[dict[str, np.ndarray]], threads: int, repeat: int) -> dict:
        """Only the last step is timed."""
        options = ["--json", "--warmup=2", f"--repeat={repeat}", f"--threads={threads}"]
        with saved(steps) as inputs:
            options += [word for each in inputs for word in ("--input", each)]
            return json.loads(subprocess.check_output([self.bundle / "bin/model_run", *options]))

    def attention_and_rest(self, steps: list[dict[str, np.ndarray]], threads: int) -> tuple[float, float]:
        """The last step's milliseconds, by `scons profile`."""
        with saved(steps) as inputs:
            # Each repeat takes all of the steps again.
            self._scons("profile", f"threads={threads}", "repeat=3", f"input={','.join(inputs)}")
        trace = json.loads((WORK / f"{self.bundle.name}.{self._name}.trace.json").read_text())["traceEvents"]
        attention = sum(call["dur"] for call in trace if "attention" in call["args"]["kernel"]) / 1e3
        return attention, sum(call["dur"] for call in trace) / 1e3 - attention


@contextmanager
def saved(steps: list[dict[str, np.ndarray]]) -> Iterator[list[str]]:
    """Yield NAME=FILE for each input of each step."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = []
        for number, step in enumerate(steps):
            for name, array in step.items():
                np.save(f"{folder}/{number}{name}.npy", array)
                inputs.append(f"{name}={folder}/{number}{name}.npy")
        yield inputs


def session_of(file: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(file, options)


def median_ms(session: onnxruntime.InferenceSession, feed: dict[str, np.ndarray], repeat: int) -> float:
    times = []
    for _ in range(2 + repeat):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    time.sleep(0.2)  # its idle threads spin for a while
    return statistics.median(times[2:]) * 1e3


def bandwidth(threads: int, size: int) -> float:
    """Bytes a second, of a loop that only reads, and that fetches ahead as the kernels do."""
    target, words, line = this_machine_target(), size // 4 // threads, 16
    loop = code.TirWriter(machine.describe(target), [Parameter((words,), "int32")])
    total = loop.register(code.number(0, "int32", line))
    with loop.loop(words // line) as index:
        loop.prefetch(loop.buffers[0], index * line + 512)
        total.set(total.value + loop.load(loop.buffers[0], index * line, line))
    loop.store(loop.buffers[0], 0, total.value)
    read = tvm.compile(loop.function().with_attr("global_symbol", "read"), target).jit()["read"]
    parts, times = [tvm.runtime.tensor(np.ones(words, "int32")) for _ in range(threads)], []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(lambda part: [read(part) for _ in range(8)], parts))
            times.append((time.perf_counter() - start) / 8)
    return size / min(times)


def step(past: int, count: int) -> dict[str, np.ndarray]:
    return {
        "input_ids": np.random.default_rng(past).integers(100, 40000, (1, count)),
        "attention_mask": np.ones((1, past + count), "int64"),
        "position_ids": np.arange(past, past + count)[None],
    }


def token_after(context: int) -> list[dict[str, np.ndarray]]:
    return [
        *(step(past, min(PROMPT, context - past)) for past in range(0, context, PROMPT)),
        step(context, 1),
    ]


class LlamaCpp:
    """Debian's has code for each kind of x86-64 CPU, and needs a later C library than most machines have."""

    def __init__(self, programs: Path | None) -> None:
        self._programs, self._loader, self._backends = programs, [], None
        if programs is None:
            root = downloads.debian_root("llama.cpp-tools", architecture="amd64", suite="forky")
            libraries = root / "usr/lib/x86_64-linux-gnu"
            self._programs, self._backends = root / "usr/bin", next(libraries.glob("ggml/backends*"))
            self._loader = [
                libraries / "ld-linux-x86-64.so.2",
                "--library-path",
                f"{libraries}:{libraries}/llama",
            ]

    def run(self, program: str, *arguments: str | Path) -> bytes:
        argv = [*self._loader, self._programs / program, *arguments]
        # It looks for its CPU code in the current folder too.
        return subprocess.check_output(argv, cwd=self._backends, stderr=subprocess.DEVNULL)

    def best_ms(self, file: Path, threads: int, test: str) -> float:
        """With its flash attention or without, whichever is faster."""
        options = f"-t {threads} -r 2 -fa 0,1 -o json {test}".split()
        results = json.loads(self.run("llama-bench", "-m", file, *options))
        return min(min(each["samples_ns"]) / 1e6 / max(each["n_gen"], 1) for each in results)


def best_of(turns: int, **contenders) -> dict[str, float]:
    rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(turns)]
    return {name: min(each[name] for each in rounds) for name in contenders}


def smollm2(arguments: argparse.Namespace) -> None:
    export = exports.exported("smollm2")
    ours = Ours("smollm2", export / "model.onnx", SMOLLM2, arguments.precision)
    theirs, quantised = peers.four_bit(export / "model.onnx"), WORK / "smollm2-q4_0.gguf"
    llama = LlamaCpp(arguments.llama_cpp)
    if not quantised.exists():
        halves = peers.gguf(downloads.store().file(SMOLLM2_WEIGHTS, "SmolLM2"), export / "config.json")
        llama.run("llama-quantize", halves, quantised, "Q4_0")
    sizes = json.loads((export / "config.json").read_text())
    per_token = sizes["num_hidden_layers"] * 2 * sizes["num_key_value_heads"] * sizes["head_dim"] * 4
    print(f"smollm2 at {arguments.precision}: {ours.size / 1e6:.1f} MB")

    def race(threads: int) -> None:
        session, speed = session_of(theirs, threads), bandwidth(threads, ours.size)

        def feed(past: int, count: int) -> dict[str, np.ndarray]:
            shape = (1, sizes["num_key_value_heads"], past, sizes["head_dim"])
            cache = (item.name for item in session.get_inputs() if item.name.startswith("past"))
            return step(past, count) | {name: np.ones(shape, "float32") for name in cache}

        token = best_of(
            arguments.turns,
            ours=lambda: ours.run(token_after(PROMPT), threads, 50)["median_ms"],
            onnxruntime=lambda: median_ms(session, feed(PROMPT, 1), 20),
            llama_cpp=lambda: llama.best_ms(quantised, threads, f"-p 0 -n 16 -d {PROMPT}"),
        )
        prompt = best_of(
            arguments.turns,
            ours=lambda: ours.run([step(0, PROMPT)], threads, 3)["median_ms"],
            onnxruntime=lambda: median_ms(session, feed(0, PROMPT), 2),
            llama_cpp=lambda: llama.best_ms(quantised, threads, f"-p {PROMPT} -n 0"),
        )
        for name, times in ((f"a token after {PROMPT}", token), (f"a prompt of {PROMPT}", prompt)):
            listed = ", ".join(f"{who} {ms:.2f} ms" for who, ms in times.items())
            ratio = times["ours"] / min(times["onnxruntime"], times["llama_cpp"])
            print(f"  threads={threads} {name}: {listed}: {ratio:.2f} of the faster", flush=True)
        share = (ours.size + PROMPT * per_token) / (token["ours"] / 1e3) / speed
        print(f"  threads={threads} a token reads at {share:.0%} of the measured {speed / 1e9:.1f} GB/s")
        long = ours.run(token_after(LONG), threads, 50)
        reading = (LONG - PROMPT) * per_token / speed * 1e3
        more = (
            f"{long['median_ms'] - token['ours']:.2f} ms more; to read its cache takes {reading:.2f} ms more"
        )
        print(f"  threads={threads} a token after {LONG}: {long['median_ms']:.2f} ms, which is {more}")
        rest = long["peak_rss_bytes"] - ours.size - LONG * per_token
        memory = f"{long['peak_rss_bytes'] / 1e6:.0f} MB: the weights, the cache and {rest / 1e6:.0f} MB"
        print(f"  threads={threads} peak memory is then {memory}", flush=True)

    for threads in arguments.threads:
        race(threads)
    for threads, context in itertools.product(arguments.threads[-1:], (PROMPT, LONG)):
        attention, rest = ours.attention_and_rest(token_after(context), threads)
        print(
            f"  threads={threads} after {context}: attention {attention:.2f} ms, other kernels {rest:.2f} ms"
        )


def minilm(arguments: argparse.Namespace) -> None:
    files = {
        "minilm, the hub's dynamic int8": peers.minilm("model_quantized.onnx"),
        "minilm, MatMulNBits": peers.four_bit(peers.minilm("model.onnx"), 0),
        "minilm, MatMulNBits at accuracy_level 4": peers.four_bit(peers.minilm("model.onnx"), 4),
    }
    feed = step(0, PROMPT) | {"token_type_ids": np.zeros((1, PROMPT), "int64")}
    feed["input_ids"] %= 30000
    del feed["position_ids"]

    def race(ours: Ours, file: Path, threads: int) -> None:
        session = session_of(file, threads)
        times = best_of(
            arguments.turns,
            ours=lambda: ours.run([feed], threads, 15)["median_ms"],
            theirs=lambda: median_ms(session, feed, 15),
        )
        listed = f"{times['ours']:.2f} ms, ONNX Runtime {times['theirs']:.2f} ms"
        print(f"  threads={threads} {listed}: {times['ours'] / times['theirs']:.2f}", flush=True)

    for number, (name, file) in enumerate(files.items()):
        ours = Ours(f"minilm{number}", file, MINILM)
        print(f"{name}: {ours.size / 1e6:.1f} MB, {ours.size / file.stat().st_size:.2f} of its file")
        for threads in arguments.threads:
            race(ours, file, threads)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=["smollm2", "minilm"])
    parser.add_argument("--precision", default="int4-weights", help="of our SmolLM2")
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER", help="its programs. Default: Debian's")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    for benchmark in (minilm, smollm2):
        if arguments.only in (None, benchmark.__name__):
            benchmark(arguments)


if __name__ == "__main__":
    main()
