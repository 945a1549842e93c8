"""Runs ONNX's own operator cases through our importer and through TVM's stock importer, on this machine.

    python benchmarks/operators.py [--seconds N] [--match REGEX] [--again] [--importer ours|stock]

A case counts if its inputs and outputs are plain numeric tensors and ONNX Runtime passes it. Each runs in a
fork of one warm process. Results are appended to a file, so a run that is stopped carries on where it was.
Both importers are judged by the rule that `scons verify` applies.

Some cases take axes or sizes as inputs. Where our importer asks for such an input's `value`, the case is run
again with it, as a user would, and the stock importer is given the same constants as its second try.
An input without elements has its `value` from the start.
"""

import argparse
import collections
import gc
import json
import multiprocessing
import os
import random
import re
import sys
import time
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]
os.environ["TVM_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402
import onnx  # noqa: E402
import tvm  # noqa: E402
from onnx.backend.test.case.node import collect_testcases  # noqa: E402
from tvm import relax  # noqa: E402
from tvm.relax.frontend.onnx import from_onnx  # noqa: E402

from compiler.differential import pipeline  # noqa: E402
from crossdeploy.compiler.codegen.llvm import llvm_target  # noqa: E402
from crossdeploy.config.board import load_board  # noqa: E402
from crossdeploy.config.documents import Catalog  # noqa: E402
from crossdeploy.core.errors import UserError  # noqa: E402
from crossdeploy.model.accuracy.agreement import compare_arrays  # noqa: E402
from crossdeploy.model.onnx.runtime import open_session  # noqa: E402

CPU = load_board(Catalog(ROOT), "host").cpu


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def is_plain(value):
    return (
        isinstance(value, np.ndarray | np.generic)
        and value.dtype.kind in "fiub"
        and value.dtype.isbuiltin == 1
    )


class Case:
    def __init__(self, case):
        self.name, self.model = case.name, case.model
        inputs, outputs = map(arrays, case.data_sets[0])
        self.plain = all(map(is_plain, (*inputs, *outputs)))
        self.inputs = {item.name: value for item, value in zip(self.model.graph.input, inputs, strict=False)}
        self.outputs = outputs

    def feeds(self, fixed):
        return [np.array(value, order="C") for name, value in self.inputs.items() if name not in fixed]

    def judge(self, outputs):
        for position, (expected, found) in enumerate(zip(self.outputs, outputs, strict=True)):
            agreement = compare_arrays(str(position), np.asarray(expected), found)
            if not agreement.passed:
                return {"outcome": "caught by the comparison", "detail": agreement.summary}
        return {"outcome": "passed"}

    def run(self, module, fixed):
        result = relax.VirtualMachine(module, tvm.cpu())["main"](*map(tvm.runtime.tensor, self.feeds(fixed)))
        results = [result] if isinstance(result, tvm.runtime.Tensor | tvm.runtime.ShapeTuple) else result
        return self.judge(
            [item.numpy() if hasattr(item, "numpy") else np.array(item, np.int64) for item in results]
        )


def onnx_runtime(case):
    try:
        return case.judge(
            open_session(case.model).run(None, dict(zip(case.inputs, case.feeds(()), strict=True)))
        )
    except Exception as error:
        return {"outcome": "failed", "detail": str(error)[:200]}


def ours(case):
    try:
        outputs, fixed = pipeline.run(case.model, {name: np.asarray(x) for name, x in case.inputs.items()})
    except UserError as error:
        return {"outcome": "refused", "detail": error.cause, "fixed": []}
    return case.judge(outputs) | {"fixed": fixed}


def stock(case, fixed):
    for name in fixed:
        case.model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(case.inputs[name]), name))
    module = relax.transform.DecomposeOpsForInference()(from_onnx(case.model))
    return case.run(tvm.compile(module, llvm_target(CPU)), fixed) | {"fixed": fixed}


def in_fork(function, *arguments):
    ((_, result),) = pipeline.in_forks(lambda given: function(*given), [arguments])
    return result


def measure(importer, case, results):
    if importer == "onnxruntime":
        return onnx_runtime(case)
    if importer == "ours":
        return in_fork(ours, case)
    result, fixed = in_fork(stock, case, ()), results.get(("ours", case.name), {}).get("fixed")
    return in_fork(stock, case, fixed) if fixed and result["outcome"] != "passed" else result


def report(cases, results):
    counted = [
        case for case in cases if results.get(("onnxruntime", case.name), {}).get("outcome") == "passed"
    ]
    print(f"{len(cases)} cases have plain tensors, and ONNX Runtime passes {len(counted)} of them")
    for importer in ("ours", "stock"):
        found = [results.get((importer, case.name), {"outcome": "not run"}) for case in counted]
        outcomes = collections.Counter(result["outcome"] for result in found)
        helped = sum(result["outcome"] == "passed" and bool(result["fixed"]) for result in found)
        share = outcomes["passed"] / max(len(counted), 1)
        print(f"{importer}: {share:.1%} {dict(outcomes)}; {helped} of the passes needed an input's value")
    missed = collections.defaultdict(collections.Counter)
    for case in counted:
        if (result := results.get(("ours", case.name))) and result["outcome"] != "passed":
            named = re.findall(r"^    (\S+) at ", result["detail"], re.MULTILINE)
            missed[result["outcome"]][named[0] if named else case.name] += 1
    for outcome, operators in missed.items():
        print(f"ours, {outcome}: {dict(sorted(operators.items()))}")


def read_results(file):
    return {(row["importer"], row["case"]): row for row in map(json.loads, file.read_text().splitlines())}


def work(cases, options, deadline):
    results = read_results(options.results)
    for importer in ("onnxruntime", *([options.importer] if options.importer else ["ours", "stock"])):
        for case in cases:
            if time.monotonic() > deadline:
                return
            counts = importer == "onnxruntime" or results["onnxruntime", case.name]["outcome"] == "passed"
            outcome = results.get((importer, case.name), {}).get("outcome")
            if counts and (not outcome or (options.again and outcome != "passed")):
                results[importer, case.name] = {
                    "importer": importer,
                    "case": case.name,
                    **measure(importer, case, results),
                }
                with options.results.open("a") as file:
                    file.write(json.dumps(results[importer, case.name]) + "\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--results", type=Path, default=ROOT / "build/operators.jsonl")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--match", default="", help="run only the cases whose name has this pattern")
    parser.add_argument("--importer", choices=("ours", "stock"), help="run only this importer")
    parser.add_argument("--again", action="store_true", help="run again what did not pass")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    warnings.simplefilter("ignore")
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    cases = [case for case in map(Case, collect_testcases(None)) if case.plain]
    # One case in this process loads everything that is loaded on first use.
    first = next(case for case in cases if case.name == "test_relu")
    ours(first)
    stock(first, ())
    gc.freeze()
    chosen = [case for case in cases if re.search(options.match, case.name)]
    random.Random(0).shuffle(chosen)  # so that a run which is cut short is a fair sample
    shares = [(chosen[first :: options.jobs], options, deadline) for first in range(options.jobs)]
    workers = [multiprocessing.get_context("fork").Process(target=work, args=share) for share in shares]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    report(cases, read_results(options.results))


if __name__ == "__main__":
    main()
