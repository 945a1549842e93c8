"""Small models with exact answers, and a built bundle that tests can run and compile against."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from crossdeploy.core.locations import home
from crossdeploy.native.runtime import wheel_folder
from support.elves import ZIG
from support.models import make_model, node, write_model

PROGRAMS = Path(__file__).with_name("programs")
DTYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "uint64", "float16", "float32", "float64")


def sum_model(folder):
    """a + b, and a itself. The names hold characters that a command line or JSON could trip on."""
    nodes = [node("Add", "a:0 b=1", 'the"total'), node("Identity", "a:0", "copy")]
    return write_model(
        folder, "sum", make_model(nodes, {"a:0": [2, 3, 4], "b=1": [4]}, ['the"total', "copy"])
    )


def pick_model(folder):
    """The places of x's non-zero values, and of its two largest."""
    nodes = [node("NonZero", "x", "places"), node("TopK", "x two", "values best")]
    return write_model(folder, "pick", make_model(nodes, {"x": [6]}, ["places", "best"], {"two": [2]}))


def types_model(folder):
    """Transposes a matrix of each type, and hands back a scalar."""
    inputs = {dtype: ([2, 3], dtype) for dtype in DTYPES} | {"scalar": ([], np.float32)}
    nodes = [node("Transpose", dtype, f"{dtype}.T") for dtype in DTYPES] + [node("Abs", "scalar", "scalar.T")]
    ranges = "".join(f"  {dtype}: {{range: [0, 1]}}\n" for dtype in DTYPES if "int" in dtype)
    model = make_model(nodes, inputs, [f"{name}.T" for name in inputs])
    return write_model(folder, "types", model, f"inputs:\n{ranges}")


def colors_model(folder):
    """Takes frames. Gives its input less one as a flat list, and a score for each of three labels."""
    nodes = [
        node("Sub", "x one", "less"),
        node("Reshape", "less flat", "values"),
        node("GlobalAveragePool", "x", "means"),
        node("Flatten", "means", "scores"),
    ]
    constants = {"one": np.float32(1), "flat": [-1]}
    model = make_model(nodes, {"x": [1, 3, 192, 256]}, ["values", "scores"], constants)
    settings = "labels: colors.txt\ninputs: {x: {image: {fit: letterbox, scale: 1, pad: 9}}}\n"
    file = write_model(folder, "colors", model, settings)
    (folder / "colors.txt").write_text('red\nvert "pré"\nblue\n', encoding="utf-8")
    return file


def lookup_model(folder):
    """Twice each index's square, from a table of four."""
    nodes = [node("Gather", "squares i", "square"), node("Add", "square square", "y")]
    model = make_model(nodes, {"i": ([2], np.int64)}, ["y"], {"squares": np.float32([0, 1, 4, 9])})
    return write_model(folder, "lookup", model)


@dataclass(frozen=True)
class Built:
    path: Path
    arch: str
    scratch: Path
    emulator: tuple[str, ...] = ()  # the words that go before one of its programs

    def model(self, name):
        return self.path / "models" / f"{name}.so"

    def command(self, program):
        """`program` is a name in bin/, or a full path."""
        return [*self.emulator, self.path / "bin" / program]

    def run(self, program, *arguments, **options):
        argv = [*self.command(program), *arguments]
        return subprocess.run(argv, capture_output=True, text=True, timeout=120, **{"env": {}, **options})

    def zig(self, driver, *words, **options):
        argv = [ZIG, driver, "-target", f"{self.arch}-linux-gnu.2.28", "-O2", *words]
        caches = {
            "ZIG_GLOBAL_CACHE_DIR": str(home() / "zig"),
            "ZIG_LOCAL_CACHE_DIR": f"{self.scratch}/zig",
        }
        subprocess.run(argv, env=os.environ | caches, check=True, **options)

    @property
    def api_flags(self):
        return [
            f"-I{self.path}/include",
            f"-L{self.path}/lib",
            "-ltvm_runtime",
            f"-Wl,-rpath,{self.path}/lib",
        ]

    def rpc_module(self, answer=42):
        file = self.scratch / f"module{answer}.so"
        if not file.exists():
            headers = f"-isystem{os.fspath(wheel_folder('tvm_ffi'))}/include"
            self.zig(
                "cc", "-shared", "-fPIC", headers, f"-DANSWER={answer}", PROGRAMS / "module.c", "-o", file
            )
        return file
