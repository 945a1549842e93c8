"""Which optional instructions each CPU has: for choosing what to emulate, and for checking a real board."""

from __future__ import annotations

import functools
from pathlib import Path

from crossdeploy.config.architectures import Cpu


@functools.cache
def features_by_cpu(arch: str) -> dict[str, frozenset[str]]:
    section = Path(__file__).with_suffix(".txt").read_text().partition(f"[{arch}]")[2].partition("[")[0]
    groups = (line.partition(":") for line in section.splitlines())
    return {name: frozenset(features.split()) for features, _, names in groups for name in names.split()}


def tracked_features(arch: str) -> frozenset[str]:
    return frozenset().union(*features_by_cpu(arch).values())


def needed_features(cpu: Cpu) -> frozenset[str]:
    """Return the optional instructions that a model compiled for this CPU may use."""
    if cpu.name == "native":
        features = set(reported_features(cpu.arch, cpu.native_flags))
    else:
        features = set(features_by_cpu(cpu.arch)[cpu.name])
    for change in cpu.changes:
        if change.startswith("+"):
            features.add(change[1:])
        else:
            # Taking sve away takes sve2 with it, and likewise avx and avx2.
            features = {name for name in features if not name.startswith(change[1:])}
    return frozenset(features) & tracked_features(cpu.arch)


# What /proc/cpuinfo calls a feature, where that is not LLVM's name.
_KERNEL_NAMES = {
    "lse": "atomics",
    "rdm": "asimdrdm",
    "fullfp16": "asimdhp",
    "dotprod": "asimddp",
    "fp16fml": "asimdfhm",
    "complxnum": "fcma",
    "vfp4": "vfpv4",
    "hwdiv-arm": "idiva",
    "fp-armv8": "crc32",  # has no flag of its own, but came with this one
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "lzcnt": "abm",
    "bmi": "bmi1",
    "avxvnni": "avx_vnni",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
    "avx512fp16": "avx512_fp16",
}


def reported_features(arch: str, flags: tuple[str, ...]) -> frozenset[str]:
    """Translate the flags in /proc/cpuinfo."""
    words = set(flags)
    if arch == "riscv64" and flags:  # one word, such as rv64imafdcv_zba_zbb
        letters, *extensions = flags[0].removeprefix("rv64").split("_")
        words = {*letters, *extensions}
    if arch == "armv7" and "asimd" in words:  # a 64-bit kernel, describing its own side
        words |= {"vfpv4", "idiva"}
    return frozenset(name for name in tracked_features(arch) if _KERNEL_NAMES.get(name, name) in words)
