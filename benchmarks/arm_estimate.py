"""Estimates, with llvm-mca, how fast the hot loops of a linux-arm64 bundle are on Arm cores. Nothing is run.

llvm-mca assumes that every load hits the first-level cache, so a real board will be slower.
Needs llvm-mca-19 and llvm-objdump-19.
"""

import functools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]

from compiler import hot_loops  # noqa: E402

# The core that llvm-mca models, the precision, the variant whose code it runs, and that code's multiply.
# LLVM describes the Cortex-A76 with an older core's timings, so the Neoverse N1, its twin, stands in.
CASES = [
    ("cortex-a53", "fp32", "cortex-a53", "fmla"),
    ("cortex-a53", "int8", "cortex-a53", "smlal"),
    *(
        (core, precision, variant, multiply)
        for core in ("cortex-a55", "neoverse-n1")
        for precision, variant, multiply in (
            ("fp32", "cortex-a53", "fmla"),
            ("fp16", "cortex-a76", "fmla"),
            ("int8", "cortex-a76", "sdot"),
        )
    ),
    ("neoverse-v2", "fp32", "cortex-a53", "fmla"),
    ("neoverse-v2", "fp16", "cortex-a76", "fmla"),
    ("neoverse-v2", "int8", "cortex-a710", "smmla"),
]
MULTIPLY_ADDS = {"smlal": 4, "sdot": 16, "smmla": 32}  # of one instruction
ITERATIONS = 200


def cycles(instructions: list[str], core: str) -> float:
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(
        command, input="\n".join(instructions), capture_output=True, text=True, check=True
    )
    return int(re.findall(r"Total Cycles:\s+(\d+)", report.stdout)[0]) / ITERATIONS


@functools.cache
def loop_of(layer: str, precision: str, variant: str, multiply: str) -> hot_loops.Loop:
    with tempfile.TemporaryDirectory() as folder:
        model = hot_loops.layer(layer, precision)
        return hot_loops.hottest(model, "linux-arm64", variant, multiply, Path(folder))


def estimate(core: str, layer: str, precision: str, variant: str, multiply: str) -> str:
    """Return the multiply-adds in a cycle, and their share of the peak."""
    if (layer, precision) == ("depthwise", "int8"):
        variant, multiply = "cortex-a53" if multiply == "smlal" else "cortex-a76", "smlal"
    loop = loop_of(layer, precision, variant, multiply)
    multiplies = [line for line in loop.instructions if line.startswith(multiply)]
    # The peak is the same instruction on 24 independent sums, with nothing else to do.
    _, shape, operands = re.split(r"v\d+(\.\w+),", multiplies[0], maxsplit=1)
    operands = re.sub(r"v\d+", "v0", operands)
    peak = 24 / cycles([f"{multiplies[0].split()[0]} v{n}{shape},{operands}" for n in range(8, 32)], core)
    rate = len(multiplies) / cycles(loop.instructions, core)
    each = MULTIPLY_ADDS.get(multiply) or int(shape[1:-1])
    return f"{rate * each:.1f} ({rate / peak:.0%})" + (f", {len(loop.spills)} spills" if loop.spills else "")


def main() -> None:
    print(f"| Core | Precision | Multiply | {' | '.join(hot_loops.LAYERS)} |")
    print("|---" * (3 + len(hot_loops.LAYERS)) + "|")
    for core, precision, variant, multiply in CASES:
        cells = (estimate(core, layer, precision, variant, multiply) for layer in hot_loops.LAYERS)
        print(f"| {core} | {precision} | `{multiply}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
