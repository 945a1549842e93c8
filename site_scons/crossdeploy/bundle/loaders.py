"""What each version of glibc's loader, and of Android's, refuses or gets wrong in a single file."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from crossdeploy.bundle.closure import Member
from crossdeploy.bundle.findings import Finding
from crossdeploy.bundle.system import System
from crossdeploy.core.elf import Elf, Span

_OS_ABI_GNU = 3
# glibc's ABI versions count the extensions that it knows on each architecture.
_LAST_ABI_VERSION = {"aarch64": 2, "armv7": 2, "riscv64": 3, "x86_64": 3}
_PACKED_SINCE_API = {"DT_ANDROID_REL": 23, "DT_ANDROID_RELA": 23, "DT_ANDROID_RELR": 28, "DT_RELR": 30}
_FIRST_API_WITH_TLS = 29

# Relocation types, by their numbers in each architecture's ELF ABI.
_BOTH_APPLY = {
    "aarch64": {0, 257, 1025, 1026, 1027, 1028, 1029, 1030, 1031, 1032},
    "armv7": {0, 2, 17, 18, 19, 21, 22, 23, 160},
    "riscv64": {0, 2, 3, 5, 7, 9, 11, 58},
    "x86_64": {0, 1, 2, 6, 7, 8, 10, 16, 17, 18, 37},
}
_COPY = {"aarch64": 1024, "armv7": 20, "riscv64": 4, "x86_64": 5}  # which only glibc applies
_ONLY_GLIBC_APPLIES = {"aarch64": {258}, "armv7": {1, 13}, "x86_64": {32, 33, 36, 38}}
_TLSDESC = {"armv7": 13, "riscv64": 12, "x86_64": 36}
_RISCV_IRELATIVE = 58


def loader_findings(member: Member, elf: Elf, system: System) -> Iterator[Finding]:
    file = member.file
    for finding in _layout(file, elf, system):
        if member.origin == "toolchain" and system.libc.kind == "bionic":
            finding = dataclasses.replace(finding, fix="it is the NDK's own: use NDK r27 or later")
        yield finding
    if member.folder == "lib" and elf.loadable:
        yield from _as_library(file, elf, system)
    if elf.dynamic and (elf.interpreter or not elf.pie):  # a static program relocates itself
        yield from _relocation_tables(file, elf, system)
        yield from _relocation_types(file, elf, system)
        yield from _glibc(file, elf, system) if system.libc.kind == "glibc" else _bionic(file, elf, system)


def _layout(file: str, elf: Elf, system: System) -> Iterator[Finding]:
    page = system.page_size
    if elf.page_alignment < page:
        cause = f"it is aligned for pages of {elf.page_alignment} bytes, but the board's are {page}"
        yield Finding("page-alignment", file, cause, f"link it with -Wl,-z,max-page-size={page}")
    elif system.libc.kind == "bionic" and (size := sum(_lost_to_relro(elf, page))):
        cause = (
            f"its RELRO segment does not end on a page of {page} bytes, so Android would make "
            f"{size} bytes of its variables read-only"
        )
        fix = f"link it with -Wl,-z,max-page-size={page} -Wl,-z,common-page-size={page}"
        yield Finding("relro", file, cause, fix)
    if elf.text_relocations:
        yield Finding("text-relocations", file, "it has text relocations", "compile all of it with -fPIC")
    if elf.executable_stack:
        cause = "it asks for an executable stack"
        yield Finding("executable-stack", file, cause, "link it with -Wl,-z,noexecstack")


def _lost_to_relro(elf: Elf, page: int) -> Iterator[int]:
    """Android protects every page that the segment touches. glibc leaves the last one writable."""
    for relro in elf.relro:
        rest = Span(relro.end, -(-relro.end // page) * page)
        yield from (max(0, min(rest.end, data.end) - max(rest.start, data.start)) for data in elf.writable)


def _as_library(file: str, elf: Elf, system: System) -> Iterator[Finding]:
    # glibc refuses a PIE from 2.30, and some distributions' builds of 2.28 do too.
    if elf.fixed_address or not elf.dynamic or (elf.pie and system.libc.kind == "glibc"):
        cause = f"it is a program, which the loader of {system.libc} does not take as a library"
        yield Finding(
            "file-type", file, cause, "link it with -shared and no -pie, or list it under 'programs'"
        )


def _relocation_tables(file: str, elf: Elf, system: System) -> Iterator[Finding]:
    plain = "DT_REL" if system.arch.name == "armv7" else "DT_RELA"
    if system.libc.kind == "glibc":
        known = {plain, "DT_RELA", *(() if system.glibc_before("2.36") else ("DT_RELR",))}
    else:
        packed = {"DT_ANDROID_RELR", "DT_RELR", plain.replace("DT_", "DT_ANDROID_")}
        known = {plain, *(tag for tag in packed if _PACKED_SINCE_API[tag] <= system.libc.api)}
    for table in sorted(elf.relocation_tables - known):
        cause = f"it has {{}} relocations, which the loader of {system.libc} does not apply"
        fix = "link it with -Wl,--pack-dyn-relocs=none, and without -z pack-relative-relocs"
        if table in ("DT_REL", "DT_RELA"):
            fix = "link it without -z rel or -z rela"
        elif system.libc.kind == "glibc" and table == "DT_RELR":
            if _is_marked_for_relr(elf):
                continue  # reported as a symbol version
            cause += "; they need glibc 2.36"
        elif system.libc.kind == "bionic" and table.endswith("RELR"):
            cause += f"; they need API {_PACKED_SINCE_API[table]}"
        yield Finding("relocations", file, cause, fix, (table,))


def _is_marked_for_relr(elf: Elf) -> bool:
    return any("GLIBC_ABI_DT_RELR" in versions for versions in elf.needed_versions.values())


def _relocation_types(file: str, elf: Elf, system: System) -> Iterator[Finding]:
    arch = system.arch.name
    applied = set(_BOTH_APPLY[arch])
    if system.libc.kind == "glibc":
        applied |= {_COPY[arch], *_ONLY_GLIBC_APPLIES.get(arch, ())}
    elif arch == "riscv64":
        applied.add(_TLSDESC[arch])
    if arch == "riscv64" and system.glibc_before("2.33"):
        applied.remove(_RISCV_IRELATIVE)
    for kind in sorted(elf.relocation_types - applied):
        name, fix = f"type {kind}", "compile all of it with -fPIC, with a toolchain for this board"
        if kind == _COPY[arch]:
            name = "COPY"
        elif kind == _TLSDESC.get(arch):
            name, fix = "TLSDESC", "compile it with the traditional -mtls-dialect"
        elif (arch, kind) == ("riscv64", _RISCV_IRELATIVE):
            name, fix = "IRELATIVE", "build it without indirect functions, which need glibc 2.33 on RISC-V"
        cause = f"it has {{}} relocations, which the loader of {system.libc} refuses"
        yield Finding("relocations", file, cause, fix, (name,))


def _glibc(file: str, elf: Elf, system: System) -> Iterator[Finding]:
    last_version = _LAST_ABI_VERSION[system.arch.name] if elf.os_abi == _OS_ABI_GNU else 0
    # A program is mapped by the kernel, which does not read these fields.
    loader_maps_it = not file.startswith("bin/")
    if loader_maps_it and (elf.os_abi not in (0, _OS_ABI_GNU) or elf.abi_version > last_version):
        cause = f"its header names OS ABI {elf.os_abi}, version {elf.abi_version}, which glibc refuses"
        yield Finding("elf-header", file, cause, f"use a build of it for Linux with {system.libc}")
    needs_mark = "DT_RELR" in elf.relocation_tables and elf.needed_versions and "libc.so.6" in elf.needed
    if needs_mark and not system.glibc_before("2.36") and not _is_marked_for_relr(elf):
        cause = "it has {} relocations but does not ask for GLIBC_ABI_DT_RELR, so glibc refuses it"
        fix = "link it with -Wl,-z,pack-relative-relocs in place of --pack-dyn-relocs=relr"
        yield Finding("relocations", file, cause, fix, ("DT_RELR",))


def _bionic(file: str, elf: Elf, system: System) -> Iterator[Finding]:
    """A bundle may meet any later Android, so what those refuse counts too."""
    program = file.startswith("bin/")
    if program and elf.fixed_address:
        cause = "it is not position-independent, which Android requires of a program"
        yield Finding("file-type", file, cause, "compile it with -fPIE, and link it with -pie")
    if not program and not elf.sections_agree:
        cause = "its section headers do not match its dynamic segment, so Android refuses it"
        yield Finding("elf-header", file, cause, "use the file as its linker wrote it, before any packer")
    if not program and elf.writable_code:
        cause = "it has a segment that is both writable and executable, which Android 8 and later refuse"
        yield Finding(
            "writable-code", file, cause, "keep code out of writable sections, and link it without -N"
        )
    if unlisted := tuple(library for library in elf.needed_versions if library not in elf.needed):
        cause = "it asks for symbol versions of {}, but does not list that as needed, so Android refuses it"
        yield Finding("symbol-version", file, cause, "link it again, instead of removing the entry", unlisted)
    reserved = 8 * (system.arch.bits // 8)  # on Arm, eight words before a program's thread-local variables
    if elf.thread_local_alignment and system.libc.api < _FIRST_API_WITH_TLS:
        cause = (
            f"it uses ELF thread-local storage, which needs Android API 29; the board has {system.libc.api}"
        )
        yield Finding(
            "symbol-version", file, cause, "build it for the board's API level, or raise 'libc.api'"
        )
    elif program and system.arch.name in ("aarch64", "armv7") and 0 < elf.thread_local_alignment < reserved:
        cause = f"its thread-local storage is aligned to fewer than the {reserved} bytes that Android needs"
        yield Finding("elf-header", file, cause, "link it with the NDK's own start-up files and linker")
