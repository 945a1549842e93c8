"""Facts about each processor architecture, and the CPU that a model is compiled for."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Architecture:
    name: str
    bits: int
    float_abi: str  # as ELF headers state it; empty where there is only one
    gnu_triple: str
    android_triple: str  # also the name of the NDK's library folder
    llvm_arch: str
    loader: str  # glibc's
    oldest_glibc: str  # the oldest that the runtime is built for
    baseline_cpu: str
    baseline_features: tuple[str, ...] = ()
    compile_flags: tuple[str, ...] = ()  # for GCC and Clang
    link_page_size: int = 4096  # the largest page that Linux commonly uses here
    qemu: str


ARCHITECTURES = {
    arch.name: arch
    for arch in (
        Architecture(
            name="aarch64",
            bits=64,
            float_abi="",
            gnu_triple="aarch64-linux-gnu",
            android_triple="aarch64-linux-android",
            llvm_arch="aarch64",
            loader="ld-linux-aarch64.so.1",
            oldest_glibc="2.28",
            baseline_cpu="cortex-a53",
            link_page_size=65536,
            qemu="aarch64",
        ),
        Architecture(
            name="armv7",
            bits=32,
            float_abi="hard",
            gnu_triple="arm-linux-gnueabihf",
            android_triple="arm-linux-androideabi",
            llvm_arch="armv7a",
            loader="ld-linux-armhf.so.3",
            oldest_glibc="2.28",
            baseline_cpu="cortex-a7",
            baseline_features=("+neon",),
            compile_flags=("-march=armv7-a", "-mfpu=neon"),
            qemu="arm",
        ),
        Architecture(
            name="riscv64",
            bits=64,
            float_abi="lp64d",
            gnu_triple="riscv64-linux-gnu",
            android_triple="riscv64-linux-android",
            llvm_arch="riscv64",
            loader="ld-linux-riscv64-lp64d.so.1",
            oldest_glibc="2.28",
            baseline_cpu="generic-rv64",
            baseline_features=("+m", "+a", "+f", "+d", "+c"),
            compile_flags=("-march=rv64gc", "-mabi=lp64d"),
            qemu="riscv64",
        ),
        Architecture(
            name="x86_64",
            bits=64,
            float_abi="",
            gnu_triple="x86_64-linux-gnu",
            android_triple="x86_64-linux-android",
            llvm_arch="x86_64",
            loader="ld-linux-x86-64.so.2",
            oldest_glibc="2.28",
            baseline_cpu="x86-64-v2",
            qemu="x86_64",
        ),
    )
}


@dataclass(frozen=True, kw_only=True)
class Cpu:
    """All that code generation may know of a board."""

    arch: str
    triple: str  # LLVM's
    name: str  # LLVM's, or "native" for this machine
    features: tuple[str, ...] = ()  # "+x" and "-x", on top of what the name implies
    float_abi: str = ""  # "hard" or "softfp" on armv7, "lp64d" on riscv64
    native_flags: tuple[str, ...] = ()  # for "native": this machine's flags in /proc/cpuinfo
    variants: tuple[Cpu, ...] = ()  # better CPUs that models have code for too, the best last

    def variant(self, name: str) -> Cpu:
        """Return one of the variants, or else this CPU alone."""
        return next((each for each in self.variants if each.name == name), replace(self, variants=()))

    @property
    def changes(self) -> tuple[str, ...]:
        """`features`, after taking away what our kernels do not use and many chips switch off."""
        return (*(("-sve", "-sme") if self.arch == "aarch64" else ()), *self.features)


@functools.cache
def cpu_names(arch: str) -> list[str]:
    text = Path(__file__).with_name("cpus.txt").read_text()
    return text.partition(f"[{arch}]")[2].partition("[")[0].split()


def this_machine() -> str:
    """Return this machine's architecture, by our name for it."""
    machine = os.uname().machine
    return {"arm64": "aarch64", "armv7l": "armv7", "armv8l": "armv7"}.get(machine, machine)


@functools.cache
def native_flags() -> tuple[str, ...]:
    found = re.search(r"^(?:flags|Features|isa)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return tuple(sorted(found[1].split())) if found else ()
