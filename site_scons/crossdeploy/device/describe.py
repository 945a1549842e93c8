"""Turns what a device says of itself into the keys of a board file."""

from __future__ import annotations

import fnmatch
from typing import Any

from crossdeploy.config.architectures import ARCHITECTURES
from crossdeploy.config.board import OLDEST_ANDROID_API, version_tuple
from crossdeploy.config.cpu_features import features_by_cpu, reported_features
from crossdeploy.core.errors import UserError
from crossdeploy.device.facts import DeviceFacts

# Arm's part numbers, from small cores to big: of several, the model is compiled for the biggest.
_ARM_PARTS = {
    0xC05: "cortex-a5", 0xC07: "cortex-a7", 0xC08: "cortex-a8", 0xC09: "cortex-a9",
    0xC0F: "cortex-a15", 0xC0E: "cortex-a17", 0xD04: "cortex-a35", 0xD03: "cortex-a53",
    0xD05: "cortex-a55", 0xD46: "cortex-a510", 0xD80: "cortex-a520", 0xD07: "cortex-a57",
    0xD08: "cortex-a72", 0xD09: "cortex-a73", 0xD0A: "cortex-a75", 0xD0B: "cortex-a76",
    0xD0D: "cortex-a77", 0xD41: "cortex-a78", 0xD42: "cortex-a78ae", 0xD4B: "cortex-a78c",
    0xD47: "cortex-a710", 0xD4D: "cortex-a715", 0xD81: "cortex-a720", 0xD87: "cortex-a725",
    0xD44: "cortex-x1", 0xD48: "cortex-x2", 0xD4E: "cortex-x3", 0xD82: "cortex-x4",
    0xD85: "cortex-x925", 0xD0C: "neoverse-n1", 0xD49: "neoverse-n2", 0xD40: "neoverse-v1",
    0xD4F: "neoverse-v2",
}  # fmt: skip
# For other makers' cores: the last of these whose instructions the device has.
_LEVELS = {
    "aarch64": ("cortex-a53", "cortex-a76"),
    "armv7": ("cortex-a9", "cortex-a7"),
    "riscv64": ("generic-rv64",),
    "x86_64": ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"),
}
GPU_LIBRARIES = ("libOpenCL*", "libmali*", "libGLES_mali*", "libvulkan.so*", "libPVROCL*")
_NEWEST_NDK_API = 35
_ANDROID_PAGE_SIZE = 16384


def board_keys(facts: DeviceFacts, device: str) -> dict[str, Any]:
    arch = next((name for name in facts.architectures if name in ARCHITECTURES), "")
    if not arch:
        cause = f"{device} runs {', '.join(facts.architectures) or 'unknown'} programs"
        raise UserError(cause, f"use a board that is one of: {', '.join(ARCHITECTURES)}")
    keys: dict[str, Any] = {
        "description": facts.description or device,
        "os": "android" if facts.android_api else "linux",
        "arch": arch,
        **_cpu(facts, arch),
        "libc": _libc(facts, arch),
        "page_size": _page_size(facts, arch),
        "system_libraries": gpu_libraries(facts, arch),
    }
    if not (facts.android_api or keys["libc"].get("bundled")):  # a phone's file extends one that has them
        keys["backends"] = _backends(keys["system_libraries"])
    return {key: value for key, value in keys.items() if value}


def _page_size(facts: DeviceFacts, arch: str) -> int:
    # A 64-bit phone with 4 KB pages can be switched to 16 KB, and Google Play requires that alignment.
    least = _ANDROID_PAGE_SIZE if facts.android_api and ARCHITECTURES[arch].bits == 64 else 4096
    return max(facts.page_size, least)


def _backends(libraries: list[str]) -> dict[str, Any]:
    opencl = [name for name in libraries if not name.startswith("libvulkan")]
    found = {"opencl": {"libraries": opencl}} if opencl else {}
    found |= {"vulkan": {}} if len(opencl) < len(libraries) else {}
    return found and {"cpu": {}, **found}


def gpu_libraries(facts: DeviceFacts, arch: str) -> list[str]:
    names = {name for pattern in GPU_LIBRARIES for name in fnmatch.filter(facts.libraries(arch), pattern)}
    return sorted(name for name in names if name.partition(".so")[2].count(".") <= 1)


def _cpu(facts: DeviceFacts, arch: str) -> dict[str, Any]:
    table, present = features_by_cpu(arch), reported_features(arch, facts.cpu_flags)
    known = [name for part, name in _ARM_PARTS.items() if part in facts.cpu_parts and name in table]
    fitting = [name for name in _LEVELS[arch] if table[name] <= present]
    name = (known or fitting)[-1]
    # A chip's maker or its kernel may switch off what the core has, as many phones do with SVE.
    return {"cpu": name, "cpu_features": [f"-{feature}" for feature in sorted(table[name] - present)]}


def _libc(facts: DeviceFacts, arch: str) -> dict[str, Any]:
    oldest = ARCHITECTURES[arch].oldest_glibc
    if facts.android_api >= OLDEST_ANDROID_API:
        return {"kind": "bionic", "api": min(facts.android_api, _NEWEST_NDK_API)}
    if version_tuple(facts.glibc) >= version_tuple(oldest):
        return {"kind": "glibc", "version": facts.glibc}
    return {"kind": "glibc", "version": oldest, "bundled": True}
