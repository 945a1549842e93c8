"""The baseline of build.py: what people do without crossdeploy.

CMake and Ninja compile the same sources with the same compiler and flags, one object for each file. Then this
file, run as a script, calls stock TVM on the model.
"""

from __future__ import annotations

import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

_INCLUDED_SOURCE = re.compile(r'^#include ["<](.+\.cc)[">]', re.MULTILINE)
# What a unit defines to keep libc++ small would otherwise be defined again in each of its files.
_FOR_LIBCXX = re.compile(r"^#ifdef _LIBCPP_VERSION$.*?^#endif$", re.MULTILINE | re.DOTALL)


def write_project(folder: Path, commands: list[dict[str, Any]], exports: Path) -> None:
    """Write CMakeLists.txt from crossdeploy's compile_commands.json."""
    targets: dict[str, list[str]] = {"tvm_runtime": [], "tvm_rpc": [], "model_run": []}
    lines = ["cmake_minimum_required(VERSION 3.20)", "project(by_hand C CXX)"]
    for command in commands:
        source = Path(command["file"])
        if source.parent.name == "libcxx":
            continue  # by hand, the toolchain's own C++ library is linked
        words = command["arguments"][1:]
        flags = words[: words.index("-c")]
        target = (
            "tvm_runtime"
            if source.suffix == ".cc"
            else "model_run"
            if source.parent.name == "runner"
            else "tvm_rpc"
        )
        for file in _separate_files(source, flags, folder):
            targets[target].append(f"[[{file}]]")
            lines.append(
                f"set_source_files_properties([[{file}]] PROPERTIES COMPILE_FLAGS [[{shlex.join(flags)}]])"
            )
    lines.append(f"add_library(tvm_runtime SHARED {' '.join(targets.pop('tvm_runtime'))})")
    lines.append(
        f"target_link_options(tvm_runtime PRIVATE -O2 -Wl,--gc-sections -Wl,--version-script={exports})"
    )
    for name, files in targets.items():
        lines += [
            f"add_executable({name} {' '.join(files)})",
            f"target_link_libraries({name} tvm_runtime m -O2)",
        ]
    (folder / "CMakeLists.txt").write_text("\n".join(lines) + "\n")


def _separate_files(unit: Path, flags: list[str], folder: Path) -> list[Path]:
    """Return a file for each source that a unit includes: the unit, with the other sources left out."""
    text = _FOR_LIBCXX.sub("", unit.read_text())
    included = _INCLUDED_SOURCE.findall(text)
    if len(included) < 2:
        return [unit]
    flags.append(f"-I{unit.parent}")
    files = []
    for name in included:
        files.append(folder / f"{unit.stem}-{re.sub(r'[^a-z_]+', '-', name)}.cc")
        files[-1].write_text(
            _INCLUDED_SOURCE.sub(lambda found, name=name: found[0] * (found[1] == name), text)
        )
    return files


def compile_model(model: str, library: str, compiler: str, runtime: str) -> None:
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    def link(output: str, objects: list[str], **_: object) -> None:
        subprocess.run([compiler, "-shared", "-O2", "-o", output, *objects, runtime, "-lm"], check=True)

    target = tvm.target.Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a53"})
    tvm.compile(from_onnx(onnx.load(model)), target).export_library(library, fcompile=link)


if __name__ == "__main__":
    compile_model(*sys.argv[1:])
