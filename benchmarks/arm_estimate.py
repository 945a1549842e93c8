"""Estimates, with llvm-mca, the share of peak that the hot loops reach on Arm cores. Nothing is run.

llvm-mca assumes that every load hits the first-level cache, so a real board will be slower.
Needs llvm-mca-19 and llvm-objdump-19.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]

from compiler import hot_loops  # noqa: E402

CASES = [
    ("cortex-a76", "fp32", "fmla"),
    ("cortex-a76", "fp16", "fmla"),
    ("cortex-a76", "int8", "sdot"),
    ("cortex-a53", "fp32", "fmla"),
    ("cortex-a53", "int8", "smlal"),
]
ITERATIONS = 200


def cycles(instructions: list[str], cpu: str) -> float:
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(
        command, input="\n".join(instructions), capture_output=True, text=True, check=True
    )
    return int(re.findall(r"Total Cycles:\s+(\d+)", report.stdout)[0]) / ITERATIONS


def main() -> None:
    print("| CPU | Precision | Layer | Multiplies | Instructions | Spills | Estimated share of peak |")
    print("|---|---|---|---|---|---|---|")
    for cpu, precision, multiply in CASES:
        for name in hot_loops.LAYERS:
            mnemonic = "smlal" if (name, precision) == ("depthwise", "int8") else multiply
            with tempfile.TemporaryDirectory() as folder:
                loop = hot_loops.hottest(hot_loops.layer(name, precision), cpu, mnemonic, Path(folder))
            multiplies = [line for line in loop.instructions if line.startswith(mnemonic)]
            # The peak is the same instruction on 24 independent sums, with nothing else to do.
            _, shape, operands = re.split(r"v\d+(\.\w+),", multiplies[0], maxsplit=1)
            operands = re.sub(r"v\d+", "v0", operands)
            peak = (
                cycles([f"{multiplies[0].split()[0]} v{n}{shape},{operands}" for n in range(8, 32)], cpu) / 24
            )
            share = len(multiplies) * peak / cycles(loop.instructions, cpu)
            counts = f"{len(multiplies)} `{mnemonic}` | {len(loop.instructions)} | {len(loop.spills)}"
            print(f"| {cpu} | {precision} | {name} | {counts} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
