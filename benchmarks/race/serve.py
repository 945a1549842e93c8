"""serve.py PEER THREADS runs models with one peer, in the peers' own Python.

It reads a request from each line, as JSON, and answers each with a line.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import no_telemetry  # noqa: F401
import numpy as np

Run = Callable[[], np.ndarray]


def onnxruntime(file: str, sample: np.ndarray, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Otherwise the detector's subnormal weights would slow it several times over.
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(file, options)
    return lambda: session.run(None, {"x": sample})[0]


def openvino(file: str, sample: np.ndarray, threads: int) -> Run:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # left alone, it takes 16 bits on the CPUs that have them
        "CPU_DENORMALS_OPTIMIZATION": True,
    }
    request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(sample))
    return lambda: request.infer(share_outputs=True)[0]


def mnn(file: str, sample: np.ndarray, threads: int) -> Run:
    from MNN import expr, nn

    manager = nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": threads},))
    module = nn.load_module_from_file(file, [], [], runtime_manager=manager, shape_mutable=False)
    dtype = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8}[str(sample.dtype)]
    x, kept = expr.const(sample, list(sample.shape), expr.NCHW, dtype), [manager, None]

    def run() -> np.ndarray:
        kept[1] = expr.convert(module.forward([x])[0], expr.NCHW)  # the array is a view of it
        return kept[1].read()

    return run


def xnnpack(file: str, sample: np.ndarray, threads: int) -> Run:
    import torch
    from executorch.extension.pybindings import portable_lib

    torch.set_num_threads(threads)
    portable_lib._unsafe_reset_threadpool(threads)
    module, x = portable_lib._load_for_executorch(file), (torch.from_numpy(sample),)
    return lambda: module.forward(x, clone_outputs=False)[0].numpy()


def milliseconds(run: Run, repeat: int) -> float:
    times = []
    for _ in range(1 + repeat):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e3


def main(peer: str, threads: str) -> None:
    load = {function.__name__: function for function in (onnxruntime, openvino, mnn, xnnpack)}[peer]
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # peers print
    for request in map(json.loads, sys.stdin):
        if "model" in request:
            run = load(request["model"], np.load(request["input"]), int(threads))
        if "output" in request:
            np.save(request["output"], run())
        print(milliseconds(run, request["repeat"]) if "repeat" in request else 0, file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
