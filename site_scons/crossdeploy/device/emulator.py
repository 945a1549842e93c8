"""Finds QEMU, and the CPU that it must pretend to be."""

from __future__ import annotations

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.architectures import Architecture, Cpu
from crossdeploy.config.cpu_features import features_by_cpu, needed_features
from crossdeploy.config.source import Source
from crossdeploy.core import process
from crossdeploy.core.errors import Unavailable
from crossdeploy.provision import conda
from crossdeploy.provision.store import Store

# By conda's name for this machine, and the board's architecture. Each package holds a program of its name.
_PACKAGES = {("linux-64", "aarch64"): "qemu-execve-aarch64=10.2.2"}
# QEMU's x86 flags, where they are not LLVM's names. It emulates no other that LLVM lists after AVX2.
_X86_FLAGS = {"lzcnt": ("abm",), "bmi": ("bmi1",), "avx": ("avx", "xsave")}
_X86_NOT_EMULATED = ("avx512", "avxvnni", "gfni", "fma4")


@dataclass(frozen=True)
class EmulatedCpu:
    option: str  # for -cpu
    note: str = ""  # how it differs from the board's


def find_emulator(store: Store, arch: Architecture) -> Path:
    """Return QEMU for an architecture, downloading it if need be. It is not run."""
    on_path = shutil.which(f"qemu-{arch.qemu}") or shutil.which(f"qemu-{arch.qemu}-static")
    if package := _PACKAGES.get((conda.platform(), arch.name)):
        try:
            prefix = store.folder(Source(conda=(package,)), f"emulator for {arch.name}")
            return Path(prefix, "bin", package.partition("=")[0])
        except Unavailable:
            if not on_path:
                raise
    if not on_path:
        fix = "install QEMU (on Debian: apt install qemu-user), or name a board with device="
        if sys.platform != "linux":
            fix = "name a board with device=; QEMU runs Linux programs only on Linux"
        raise Unavailable(f"there is no qemu-{arch.qemu} on PATH", fix)
    return Path(on_path).absolute()


def emulated_cpu(emulator: Path, cpu: Cpu) -> EmulatedCpu:
    """Never QEMU's default, which has every instruction and so would hide the use of one too many."""
    needed = needed_features(cpu)
    if cpu.arch == "x86_64":
        return _assembled_x86(cpu, needed)
    if cpu.arch == "riscv64":
        return _assembled_riscv(emulator, cpu, needed)
    listed = process.run([emulator, "-cpu", "help"], check=False, timeout=60).stdout.split()
    table = features_by_cpu(cpu.arch)
    able = [name for name in listed if name in table and table[name] >= needed]
    if not able:
        return EmulatedCpu("max", f"QEMU lacks {cpu.name}, so a CPU with every instruction is emulated")

    def distance(name: str) -> tuple[int, bool, int]:
        alike = sum(name.startswith(cpu.name[:length]) for length in range(len(cpu.name) + 1))
        return len(table[name] - needed), name != cpu.name, -alike

    nearest = min(able, key=distance)
    extra = ", ".join(sorted(table[nearest] - needed))
    if nearest == cpu.name and not extra:
        return EmulatedCpu(nearest)
    difference = f"also has {extra}" if extra else "has the same instructions"
    return EmulatedCpu(nearest, f"QEMU lacks this board's {cpu.name}; {nearest} {difference}")


def _assembled_x86(cpu: Cpu, needed: frozenset[str]) -> EmulatedCpu:
    if lacking := sorted(name for name in needed if name.startswith(_X86_NOT_EMULATED)):
        raise Unavailable(f"QEMU does not emulate {', '.join(lacking)}", f"name a {cpu.name} with device=")
    flags = [f"+{flag}" for name in sorted(needed) for flag in _X86_FLAGS.get(name, (name,))]
    return EmulatedCpu(",".join(["qemu64", *flags]))


def _assembled_riscv(emulator: Path, cpu: Cpu, needed: frozenset[str]) -> EmulatedCpu:
    if not needed:
        return EmulatedCpu("sifive-u54")  # RV64GC and no more
    # QEMU turns bit manipulation on unasked, and its spelling of the others varies with its version.
    settings = [f"{name}={'on' if name in needed else 'off'}" for name in ("v", "zba", "zbb", "zbc", "zbs")]

    def knows(name: str) -> bool:
        # QEMU sets the CPU up before it finds that it has been given no RISC-V program.
        tried = process.run([emulator, "-cpu", f"rv64,{name}=on", emulator], check=False, timeout=60)
        return "not found" not in tried.stderr

    for name in sorted(needed - {"v", "zba", "zbb", "zbs"}):
        if not (spelling := next(filter(knows, (name, name.title())), None)):
            raise Unavailable(f"{emulator.name} lacks {name}, which {cpu.name} has", "use a newer QEMU")
        settings.append(f"{spelling}=on")
    return EmulatedCpu(",".join(["rv64", *settings]))
