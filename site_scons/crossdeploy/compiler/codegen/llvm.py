"""A board's CPU as TVM's LLVM target, and a compiled module as object files."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm.target import codegen

from crossdeploy.config.architectures import Cpu, native_flags, this_machine
from crossdeploy.config.cpu_features import reported_features, tracked_features
from crossdeploy.core.errors import UserError

# A virtual machine may hide x86 features that its CPU's name implies. /proc/cpuinfo spells a few otherwise.
_CPUINFO_NAMES = {"sse3": "pni", "bmi": "bmi1", "lzcnt": "abm"}
_MASKABLE = (
    "avx",
    "amx",
    "sse",
    "ssse",
    "fma",
    "f16c",
    "bmi",
    "lzcnt",
    "movbe",
    "popcnt",
    "gfni",
    "vaes",
    "xop",
)

# For these, LLVM unrolls our tiles again and moves single loads in among the multiplies, where each stalls.
_IN_ORDER = ("cortex-a35", "cortex-a53", "cortex-a55", "cortex-a510", "cortex-a520")


def llvm_target(cpu: Cpu) -> tvm.target.Target:
    settings: dict[str, Any] = {"kind": "llvm", "mtriple": cpu.triple, "mcpu": cpu.name}
    features = list(cpu.changes)
    if cpu.name == "native":
        settings["mcpu"] = codegen.llvm_get_system_cpu()
        if cpu.arch == "x86_64" and cpu.native_flags:
            features = _masked(cpu_features(tvm.target.Target(settings)), cpu.native_flags) + features
        elif cpu.arch == "aarch64" and cpu.native_flags:
            # LLVM may not know a new core, and a kernel or a virtual machine may hide features of an old one.
            present = reported_features(cpu.arch, cpu.native_flags)
            absent = tracked_features(cpu.arch) - present
            features = [*(f"-{x}" for x in sorted(absent)), *(f"+{x}" for x in sorted(present)), *features]
    if cpu.arch == "aarch64" and settings["mcpu"] in _IN_ORDER:
        features.append("-use-postra-scheduler")
    if features:
        settings["mattr"] = features
    if cpu.arch == "armv7":
        settings["mfloat-abi"] = "hard" if cpu.float_abi == "hard" else "soft"
    elif cpu.float_abi:
        settings["mabi"] = cpu.float_abi
    return tvm.target.Target(settings)


def this_machine_target() -> tvm.target.Target:
    flags = native_flags() if sys.platform == "linux" else ()
    triple = codegen.llvm_get_system_triple()
    return llvm_target(Cpu(arch=this_machine(), triple=triple, name="native", native_flags=flags))


def _masked(implied: Sequence[str], flags: Sequence[str]) -> list[str]:
    def plain(name: str) -> str:
        return name.translate(str.maketrans("", "", "._-"))

    present = set(map(plain, flags))
    maskable = [name for name in implied if name.startswith(_MASKABLE) and "unaligned" not in name]
    return [f"-{name}" for name in maskable if plain(_CPUINFO_NAMES.get(name, name)) not in present]


def cpu_features(target: tvm.target.Target) -> list[str]:
    """Return LLVM's names for all that code for this target may use."""
    return sorted(map(str, codegen.llvm_get_cpu_features(target)))


def export_objects(executable: Any, out: Path, **options: Any) -> None:
    """Write the object files that make up the model's library, as 0.o, 1.o and so on."""

    def collect(library: str, objects: list[str], **ignored: Any) -> None:
        for index, file in enumerate(objects):
            shutil.move(file, out / f"{index}{Path(file).suffix}")

    workspace = out / "workspace"
    workspace.mkdir()
    executable.export_library(
        str(workspace / "model.so"), fcompile=collect, workspace_dir=str(workspace), **options
    )
    shutil.rmtree(workspace)
    for file in out.iterdir():
        content = file.read_bytes()
        for prefix in (b"tvm.contrib.", b"relax.run."):
            if (start := content.find(prefix)) >= 0:
                name = re.split(rb"[^\w.]", content[start : start + 80])[0].decode()
                cause = f"the compiled model calls {name}, which only TVM's desktop runtime has"
                raise UserError(
                    cause,
                    "if your converter or pass emits it, use other operators; otherwise please report this",
                )
