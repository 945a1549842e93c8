"""Finds the innermost multiplying loops in the AArch64 code of typical layers."""

import re
import subprocess
from dataclasses import dataclass

from crossdeploy.compiler.codegen.llvm import export_objects
from speed import cases, harness

# Channels, filters, size, taps, stride, groups.
LAYERS = {
    "pointwise": (96, 384, 14, 1, 1, 1),
    "3x3 stride 2": (64, 128, 28, 3, 2, 1),
    "3x3": (64, 64, 28, 3, 1, 1),
    "depthwise": (96, 96, 28, 3, 1, 96),
}


@dataclass(frozen=True)
class Loop:
    instructions: list[str]

    def count(self, pattern):
        return sum(bool(re.match(pattern, line)) for line in self.instructions)

    @property
    def spills(self):
        return [line for line in self.instructions if re.search(r"\[(sp\b|x29, #-)", line)]


def layer(name, precision):
    channels, filters, size, taps, stride, groups = LAYERS[name]
    g = cases.Graph(0)
    g.dtype = "float16" if precision == "fp16" else "float32"
    x, shape = g.input(1, channels, size, size), (filters, channels // groups, taps, taps)
    if precision == "int8":
        x, weights = g.quantised(x, 0.03, "int8"), g.quantised_weight(*shape, axis=0, depth=1)
    else:
        weights = g.weight(*shape)
    y = g.op("Conv", x, weights, g.weight(filters), pads=[taps // 2] * 4, strides=[stride] * 2, group=groups)
    return g.model(g.op("Relu", y))


def hottest(model, cpu, multiply, folder):
    """The innermost loop with the most instructions that match `multiply`."""
    export_objects(harness.build(model, cpu, "aarch64-linux-gnu"), folder)
    command = ["llvm-objdump-19", "-d", "--no-show-raw-insn", folder / "0.o"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    code = [
        (int(at, 16), text) for at, text in re.findall(r"^ *([0-9a-f]+):\s+(.*?)(?:\s*//.*)?$", listing, re.M)
    ]
    loops, last_branch = [], -1
    for address, text in code:
        if branch := re.match(r"(?:b|b\.\w+|[ct]bn?z)\s.*?0x([0-9a-f]+) <", text):
            start = int(branch[1], 16)
            if last_branch < start < address:
                loops.append(Loop([line for at, line in code if start <= at < address]))
            last_branch = address
    return max(loops, key=lambda loop: loop.count(multiply))
