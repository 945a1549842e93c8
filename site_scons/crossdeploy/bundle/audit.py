"""Checks the finished files against the board, and finds every reason why one would not load."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from crossdeploy.bundle.closure import Closure, Member
from crossdeploy.bundle.findings import Finding
from crossdeploy.bundle.loaders import loader_findings
from crossdeploy.bundle.placing import run_path
from crossdeploy.bundle.symbols import symbol_findings
from crossdeploy.bundle.system import System
from crossdeploy.core.elf import Elf

_ABI_FLAGS = {"hard": "-mfloat-abi=hard", "soft": "-mfloat-abi=softfp", "lp64d": "-mabi=lp64d"}


def audit(
    closure: Closure,
    finished: Mapping[str, Elf],
    system: System,
    library_dirs: Sequence[Path],
    private_folders: Sequence[str],
) -> list[Finding]:
    """`private_folders` are this machine's, which no file may mention."""
    findings: list[Finding] = []
    foreign = set()
    for member in closure.shipped():
        elf = finished[member.file]
        # All else about a file for another system would only be noise.
        if wrong := list(_identity(member.file, elf, system)):
            findings += wrong
            foreign.add(member.file)
            continue
        findings += _missing(member, closure, system)
        findings += loader_findings(member, elf, system)
        if member.origin != "glibc":
            findings += _search_paths(member, elf, closure, system)
            findings += _build_paths(member.file, elf, private_folders)
    findings += _missing_from_sysroot(closure)
    return findings + list(symbol_findings(closure, finished, foreign, system, library_dirs))


def _libc_family(elf: Elf) -> str:
    names = [*elf.needed, os.path.basename(elf.interpreter)]
    if any("musl" in name and name.startswith(("libc.", "ld-")) for name in names):
        return "musl"
    if "libc.so.6" in names or any(item.version.startswith("GLIBC_") for item in elf.imports):
        return "glibc"
    return "bionic" if elf.is_android else "bionic or musl" if "libc.so" in names else ""


def _identity(file: str, elf: Elf, system: System) -> Iterator[Finding]:
    arch = system.arch
    if not system.fits(elf):
        cause = f"it is built for {elf.arch} ({elf.bits}-bit), but the board is {arch.name} ({arch.bits}-bit)"
        yield Finding("machine", file, cause, f"use a build of it for {arch.name}")
        return
    if not elf.loadable:
        yield Finding(
            "machine", file, "it is an object file, not a library or program", "link it with -shared"
        )
    if elf.float_abi and elf.float_abi != system.float_abi:
        cause = f"its float ABI is {elf.float_abi}, but the board's is {system.float_abi}"
        yield Finding("float-abi", file, cause, f"build it with {_ABI_FLAGS[system.float_abi]}")
    if (family := _libc_family(elf)) and system.libc.kind not in family:
        cause = f"it is built for {family}, but the board has {system.libc.kind}"
        yield Finding("libc", file, cause, f"use a build of it for {system.libc}")
    elif elf.interpreter and not file.startswith("lib/"):
        linker = f"/system/bin/linker{'64' if arch.bits == 64 else ''}"
        usual = [f"/{folder}/{arch.loader}" for folder in ("lib", "lib64")]
        if elf.interpreter not in ([linker] if system.libc.kind == "bionic" else usual):
            wanted = linker if system.libc.kind == "bionic" else usual[arch.name == "x86_64"]
            cause = f"its interpreter is {elf.interpreter}, which the board does not have"
            yield Finding("interpreter", file, cause, f"link it with -Wl,--dynamic-linker={wanted}")


def _missing(member: Member, closure: Closure, system: System) -> Iterator[Finding]:
    for other in closure.needs_of(member):
        if other.state == "missing":
            fix = "add its folder to 'library_dirs'; or, if the board has it, its name to 'system_libraries'"
            later = [api for api, _ in system.compiler.stub_dirs if system.stub(other.name, api)]
            if later:
                fix = f"Android has it from API {later[0]}: raise 'libc.api' from {system.libc.api}"
            cause = "it needs {}, which was not found" + (f" ({other.why})" if other.why else "")
            yield Finding("missing-library", member.file, cause, fix, (other.name,))


def _missing_from_sysroot(closure: Closure) -> Iterator[Finding]:
    """Blame each shipped file for what the board's libraries, which it loads, cannot find."""
    fix = (
        "add it to the sysroot and the board (on Debian, it may be a link that update-alternatives makes); "
        "or, if the board has it, add its name to 'system_libraries'"
    )
    for member in closure.shipped():
        loaded = [other for other in closure.needs_of(member) if other.state == "board"]
        for library in loaded:
            for other in closure.needs_of(library):
                if other.state == "board" and other not in loaded:
                    loaded.append(other)
            for name in library.lacks:
                cause = f"it loads the board's {library.name}, which needs {{}}; the sysroot lacks that"
                yield Finding("missing-library", member.file, cause, fix, (name,))


def _search_paths(member: Member, elf: Elf, closure: Closure, system: System) -> Iterator[Finding]:
    wanted = run_path(member)
    fix = f"link it with -Wl,--enable-new-dtags,-rpath,'{wanted}' and no other run path"
    if stray := [entry for entry in (*elf.rpath, *elf.runpath) if not entry.startswith("$ORIGIN")]:
        yield Finding("run-path", member.file, "its run path leaves the bundle: {}", fix, tuple(stray))
    bundled = [other.name for other in closure.needs_of(member) if other.state == "shipped"]
    # glibc also follows the older kind of run path, which a file that is shipped unchanged may have.
    followed = elf.runpath or (elf.rpath if system.libc.kind == "glibc" else ())
    if bundled and wanted not in followed:
        yield Finding("run-path", member.file, "it has no run path to {}", fix, tuple(bundled))
    is_plugin = member.origin == "vendor" and not elf.soname  # which is opened by its path
    if member.folder == "lib" and elf.soname != member.name and not is_plugin:
        cause = f"its SONAME is '{elf.soname}', not its name"
        yield Finding("soname", member.file, cause, f"link it with -Wl,-soname,{member.name}")


def _build_paths(file: str, elf: Elf, private_folders: Sequence[str]) -> Iterator[Finding]:
    with elf.path.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for folder in private_folders:
            if (start := content.find(os.fsencode(folder + "/"))) >= 0:
                text = content[start : start + 200].partition(b"\0")[0].decode(errors="replace")
                fix = "compile it with -ffile-prefix-map, and keep absolute paths out of its definitions"
                yield Finding("build-path", file, f"it holds a path of this machine: {text}", fix)
                return
