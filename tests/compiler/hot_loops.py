"""Finds the innermost multiplying loops in the AArch64 code of typical layers."""

import re
import subprocess
from dataclasses import dataclass
from itertools import pairwise

from compiler import cases, harness
from crossdeploy.compiler.codegen.llvm import export_objects
from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.cpu.variants import variants_of
from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog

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


def hottest(model, board, cpu, multiply, folder):
    """The stretch without branches that is richest in `multiply`: an innermost loop, or one turn of it.

    `cpu` is the board's own, or one of its variants.
    """
    variants = variants_of(load_board(Catalog(folder), board).cpu, None, "")
    (variant,) = (each for each in variants if each.cpu.name == cpu)
    export_objects(pipeline.build(harness.imported(model), variant.target, machine=variant.machine), folder)
    command = ["llvm-objdump-19", "-d", "--no-show-raw-insn", folder / "0.o"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    code = [
        (int(at, 16), text) for at, text in re.findall(r"^ *([0-9a-f]+):\s+(.*?)(?:\s*//.*)?$", listing, re.M)
    ]
    edges = {0, code[-1][0] + 4}
    for address, text in code:
        if branch := re.match(r"(?:b|b\.\w+|[ct]bn?z)\s.*?0x([0-9a-f]+) <", text):
            edges |= {int(branch[1], 16), address + 4}
    blocks = ([line for at, line in code if start <= at < end] for start, end in pairwise(sorted(edges)))
    loops = (Loop([line for line in block if not re.match(r"b\.|[ct]bn?z", line)]) for block in blocks)
    return max(loops, key=lambda loop: loop.count(multiply) ** 2 / (len(loop.instructions) or 1))
