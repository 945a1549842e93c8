"""Runs ONNX's own operator cases on a GPU back end, with the driver that this machine has.

    ./sconsw target=host backend=vulkan && python benchmarks/gpu_operators.py dist/host-runtime-vulkan

It takes a seeded sample of each operator's cases, and judges them as operators.py does.
"""

import argparse
import collections
import json
import random
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import operators
from onnx.backend.test.case.node import collect_testcases

from crossdeploy.backends.registry import find_backend
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.compiler.gpu.steps import compile_model
from crossdeploy.config.model import Input, Signature
from crossdeploy.config.source import Source
from crossdeploy.core import process
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.core.locations import home
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.prepare import prepare
from crossdeploy.provision.lock import Lock
from crossdeploy.provision.store import Store


def on_gpu(bundle: Path):
    api = read_json(bundle / "manifest.json")["backend"]
    packages = find_backend(api).tools
    store = Store(home=home(), lock=Lock(bundle / "none.lock"))
    tools = Path(store.folder(Source(conda=packages), "Vulkan compiler")) if packages else None

    def attempt(case, fixed, folder):
        onnx.save(case.model, folder / "case.onnx")
        inputs = {
            name: Input(shape=value.shape, value=value.ravel().tolist() if name in fixed else None)
            for name, value in case.inputs.items()
        }
        signature = Signature(inputs=inputs, file=Path("case.yaml"))
        source = {"original": folder / "case.onnx", "side_files": {}, "signature": signature}
        prepare(folder, name="case", **source, custom=(), labels=None)
        files = {"model": folder / "model.onnx", "inputs": folder / "inputs.json", "tuning": None}
        facts = {"format": 1, "name": "case", "precision": "fp32", "backend": api}
        target = {"cpu": operators.CPU, "gpu": Gpu(api=api), "tools": tools}
        compile_model(folder, **files, **target, facts=facts, converters={}, passes=(), dump_ir="")

    def run(case, fixed):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            try:
                attempt(case, fixed, folder)
            except UserError as error:
                asked = re.findall(r"'(.*?)'", " ".join(re.findall(r"decides it \((.*?)\)", error.cause)))
                if set(asked) - set(fixed):
                    return run(case, sorted({*fixed, *asked}))
                ours = "back end cannot" in error.cause or "report this" in error.fix
                return {"outcome": "refused for a GPU" if ours else "refused for all", "detail": error.cause}
            text = json.dumps(json.dumps(read_json(folder / "objects/description.json")))
            (folder / "case.c").write_text(f"const char cd_model_description[] = {text};")
            process.run(["cc", "-shared", "-o", "case.so", "case.c", *folder.glob("objects/*.o")], cwd=folder)
            save_arrays(folder / "case.sample", case.feeds(fixed))
            process.run([bundle / "bin/model_run", "--model=./case.so", "--output-dir=out"], cwd=folder)
            return case.judge(list(map(np.asarray, load_arrays(folder / "out"))))

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--each", type=int, default=1, help="cases for each operator")
    parser.add_argument("--match", default="", help="take only the cases whose name has this pattern")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    run, cases = on_gpu(options.bundle.resolve()), list(map(operators.Case, collect_testcases(None)))
    run(next(case for case in cases if case.name == "test_relu"), ())  # loads what the forks need
    random.Random(0).shuffle(cases)
    taken, outcomes = collections.Counter(), collections.Counter()
    for case in cases:
        (first, *others) = case.model.graph.node
        if others or not case.plain or taken[first.op_type] == options.each:
            continue
        if re.search(options.match, case.name) and operators.onnx_runtime(case)["outcome"] == "passed":
            taken[first.op_type] += 1
            result = operators.in_fork(run, case, [name for name, x in case.inputs.items() if not x.size])
            outcomes[result["outcome"]] += 1
            if result["outcome"] != "passed":
                print(case.name, result["outcome"], result["detail"][-400:], sep=": ", flush=True)
    print(f"{len(taken)} operators: {dict(outcomes)}")


if __name__ == "__main__":
    main()
