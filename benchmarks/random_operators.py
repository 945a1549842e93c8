"""Runs seeded cases of every operator, and random graphs, through our compiler and beside ONNX Runtime.

    python benchmarks/random_operators.py [--each N] [--match REGEX] [--again]
    python benchmarks/random_operators.py --show Resize-17

Results are appended to a file, so a run that is stopped carries on where it was. The exit status is 1 if a
case is wrong or crashes. tests/compiler/differential draws and judges the cases.
"""

import argparse
import collections
import json
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]
os.environ["TVM_NUM_THREADS"] = "1"

import onnx  # noqa: E402

from compiler.differential import cases, judging, pipeline  # noqa: E402


def report(results):
    operators = {name.rpartition("-")[0] for name in results} - {cases.GRAPH, cases.SELECTED}
    graphs = sum(name.startswith((cases.GRAPH, cases.SELECTED)) for name in results)
    print(f"{len(results)} cases: {len(operators)} operators, and {graphs} random graphs")
    for runs, heading in ((True, "ONNX Runtime runs"), (False, "ONNX Runtime cannot run")):
        group = [row for row in results.values() if row.get("runs", True) == runs]
        outcomes = collections.Counter(
            " by ".join(filter(None, (row["outcome"], row.get("by")))) for row in group
        )
        share = sum(row["outcome"] == "passed" for row in group) / max(len(group), 1)
        print(f"{heading} {len(group)}, of which {share:.1%} pass: {dict(sorted(outcomes.items()))}")
    reasons = collections.defaultdict(list)
    for name, row in results.items():
        if row["outcome"] == "refused":
            reasons[row["detail"].splitlines()[-1].split(": ", 1)[-1]].append(name)
        elif row["outcome"] in judging.FAULTS:
            print(f"{row['outcome']}: {name}: {row['detail'].splitlines()[-1]}")
    for reason, names in sorted(reasons.items()):
        print(f"refused: {reason} ({len(names)}: {' '.join(names[:6])})")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--results", type=Path, default=ROOT / "build/differential.jsonl")
    parser.add_argument("--each", type=int, default=20, help="cases for each operator; some get a multiple")
    parser.add_argument("--match", default="", help="run only the cases whose name has this pattern")
    parser.add_argument("--again", action="store_true", help="run again what did not pass")
    parser.add_argument("--show", metavar="CASE", help="print one case and its outcome")
    options = parser.parse_args()
    if options.show:
        case = cases.draw(options.show)
        print(onnx.printer.to_text(case.model), case.inputs, judging.judge(options.show), sep="\n")
        return 0
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    results = {row["case"]: row for row in map(json.loads, options.results.read_text().splitlines())}
    chosen = [name for name in cases.names(options.each) if re.search(options.match, name)]
    waiting = [
        name
        for name in chosen
        if name not in results or (options.again and results[name]["outcome"] != "passed")
    ]
    judging.judge("Relu-0")  # loads what is loaded on first use, once for all forks
    with options.results.open("a", buffering=1) as file:
        for name, result in pipeline.in_forks(judging.judge, waiting):
            results[name] = {"case": name, **result}
            file.write(json.dumps(results[name]) + "\n")
    report({name: results[name] for name in chosen})
    return int(any(results[name]["outcome"] in judging.FAULTS for name in chosen))


if __name__ == "__main__":
    sys.exit(main())
