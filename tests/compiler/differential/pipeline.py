"""Takes a model through the production pipeline in this process: preparation, import, kernels, and a run."""

import json
import os
import re
import signal
import tempfile
import traceback
from pathlib import Path

import numpy as np
import onnx

from crossdeploy.backends.cpu.in_process import compile_here
from crossdeploy.config.model import Input, Signature
from crossdeploy.core import process
from crossdeploy.core.errors import UserError
from crossdeploy.model.prepare import prepare

CASE_SECONDS = 60


def run(model, inputs, fixed=None):
    """Return the outputs, and the inputs that were given a `value`.

    An input without elements has its `value` from the start. Any other gets it once a refusal asks for it.
    """
    fixed = [name for name, value in inputs.items() if not value.size] if fixed is None else fixed
    described = {
        name: Input(shape=value.shape, value=value.ravel().tolist() if name in fixed else None)
        for name, value in inputs.items()
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        onnx.save(model, folder / "case.onnx")
        try:
            prepare(
                folder,
                name="case",
                original=folder / "case.onnx",
                side_files={},
                signature=Signature(inputs=described, file=Path("case.yaml")),
                custom=(),
                labels=None,
            )
            compiled, promised = compile_here("case", folder / "model.onnx", {}, ())
        except UserError as error:
            asked = re.findall(r"'(.*?)'", " ".join(re.findall(r"decides it \((.*?)\)", error.cause)))
            if set(asked) - set(fixed):
                return run(model, inputs, sorted({*fixed, *asked}))
            raise
    outputs = compiled([np.array(value, order="C") for name, value in inputs.items() if name not in fixed])
    for output, promise in zip(outputs, promised, strict=True):
        sizes = zip(promise["shape"], output.shape, strict=True)
        assert promise["dtype"] == output.dtype.name and all(said in (-1, size) for said, size in sizes)
    return outputs, fixed


def in_forks(judge, items):
    """Yield each item with what `judge` returns for it. A fork takes items until one kills it."""
    waiting = list(items)
    while waiting:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            _work(judge, waiting, writing)
        os.close(writing)
        with open(reading) as pipe:
            for line in pipe:
                yield waiting.pop(0), json.loads(line)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if waiting:
            yield waiting.pop(0), {"outcome": "crashed", "detail": process.ending(status)}


def _work(judge, items, descriptor):
    try:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        with open(descriptor, "w", buffering=1) as pipe:
            for item in items:
                signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)
                try:
                    result = judge(item)
                except Exception:
                    result = {"outcome": "crashed", "detail": traceback.format_exc()[-1500:]}
                pipe.write(json.dumps(result) + "\n")
    finally:
        os._exit(0)
