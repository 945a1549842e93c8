"""Has the board's own loader load a bundle's programs and libraries, and bind all of their symbols.

Both loaders can do that without running any of the files' code, as they do for `ldd`.
"""

from __future__ import annotations

import posixpath
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from crossdeploy.bundle.manifest import MANIFEST
from crossdeploy.config.board import Board
from crossdeploy.core.elf import read_elf
from crossdeploy.core.files import read_json
from crossdeploy.device.transport import QUICK_SECONDS, ProgramFailed, Transport, failure_text

_BIND_ALL = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
_NOT_FOUND = re.compile(r"^\s*(\S+) => not found|library \"(.+?)\" not found", re.MULTILINE)
_UNDEFINED = re.compile(
    r"undefined symbol: ([^\s,]+)|symbol (\S+) version \S+ not defined|locate symbol \"(.+?)\""
)
_NO_VERSION = re.compile(r"(?<!weak )version `.+' not found")
_SECONDS = 5 * QUICK_SECONDS
_SHOWN = 8


@dataclass
class Loaded:
    files: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # a file, and why it could not be tried

    def __str__(self) -> str:
        parts = [f"{len(self.files)} files load with every symbol bound"] if self.files else []
        for why in dict.fromkeys(self.left_out.values()):
            files = ", ".join(file for file, reason in self.left_out.items() if reason == why)
            parts.append(f"not tried: {files} ({why})")
        return "; ".join(parts)


def load_everything(transport: Transport, board: Board, folder: Path, bundle: str) -> Loaded:
    """`folder` is the bundle here, and `bundle` its copy on the device. A fault raises `ProgramFailed`."""
    manifest = read_json(folder / MANIFEST)
    shipped = [entry for entry in manifest.get("libraries", ()) if entry["state"] == "shipped"]
    needs = {entry["file"]: entry["needs"] for entry in shipped if entry["origin"] != "glibc"}
    loaded, faults = Loaded(), []
    unable = board.libc.kind == "bionic" and not _can_list(transport, board)
    tried: set[str] = set()
    # A library may lean on what its users define, so it is loaded through them if it has any.
    needed = {file for files in needs.values() for file in files}
    for file in sorted(needs, key=lambda file: (file in needed, file)):
        if file in tried or _is_static(folder / file):
            continue
        tried.update(together := _with_needs(file, needs))
        if unable:
            loaded.left_out[file] = "Android's loader can do this only from Android 11"
            continue
        result = transport.run(_command(transport, board, bundle, file), timeout=_SECONDS)
        absent = [first or second for first, second in _NOT_FOUND.findall(result.stdout + result.stderr)]
        if absent and (why := _excuse(absent, manifest, transport)):
            loaded.left_out[file] = why
        elif found := list(_faults(result, absent, manifest["waivers"], bundle)):
            more = [f"and {len(found) - _SHOWN} more"] if len(found) > _SHOWN else []
            faults.append(
                "\n    ".join([f"{file} does not load on {transport.name}:", *found[:_SHOWN], *more])
            )
        else:
            loaded.files += [name for name in together if name not in loaded.files]
    if faults:
        fix = "make the board file and its 'sysroot' match the device; 'scons explain' lists the libraries"
        raise ProgramFailed("\n".join(faults), fix)
    return loaded


def _is_static(path: Path) -> bool:
    elf = read_elf(path)
    return not elf.dynamic or (elf.pie and not elf.interpreter)


def _with_needs(file: str, needs: Mapping[str, list[str]]) -> list[str]:
    files = [file]
    for each in files:
        files += [other for other in needs[each] if other in needs and other not in files]
    return files


def _android_loader(board: Board) -> str:
    return "/system/bin/linker64" if board.arch.bits == 64 else "/system/bin/linker"


def _can_list(transport: Transport, board: Board) -> bool:
    return "--list" in transport.run([_android_loader(board), "--help"], timeout=QUICK_SECONDS).stdout


def _command(transport: Transport, board: Board, bundle: str, file: str) -> list[str]:
    path = posixpath.join(bundle, file)
    if board.libc.kind == "bionic":
        return [_android_loader(board), "--list", path]
    # Every process has libc, even where a library does not ask for it.
    variables = _BIND_ALL | {"LD_PRELOAD": "libc.so.6"}
    if board.libc.bundled:
        loader = transport.loader_command(f"{bundle}/lib/{board.arch.loader}", variables)
        return [*loader, "--inhibit-cache", "--library-path", "$ORIGIN/../lib", path]
    folder = "lib64" if board.arch.name == "x86_64" else "lib"
    return [*transport.loader_command(f"/{folder}/{board.arch.loader}", variables), path]


def _excuse(absent: list[str], manifest: Mapping[str, Any], transport: Transport) -> str:
    """Return why these libraries may be absent, or nothing."""
    waived = [entry["subject"] for entry in manifest["waivers"] if entry["check"] == "missing-library"]
    promised = manifest["board"]["system_libraries"] if transport.emulated else []
    if all(name in waived or any(fnmatchcase(name, pattern) for pattern in promised) for name in absent):
        return f"{transport.name.partition(' as ')[0]} has no {', '.join(dict.fromkeys(absent))}"
    return ""


def _faults(
    result: subprocess.CompletedProcess[str], absent: list[str], waivers: list[dict[str, str]], bundle: str
) -> Iterator[str]:
    if absent:  # its symbols are then missing too
        yield from (f"{name} is not found" for name in dict.fromkeys(absent))
        return
    waived = {entry["subject"] for entry in waivers}
    versions_waived = any(entry["check"] == "symbol-version" for entry in waivers)
    explained = False
    for line in dict.fromkeys((result.stdout + result.stderr).splitlines()):
        if symbol := _UNDEFINED.search(line):
            accepted = "".join(filter(None, symbol.groups())) in waived
        elif _NO_VERSION.search(line):
            accepted = versions_waived
        else:
            continue
        explained = True
        if not accepted:
            yield " ".join(line.replace(f"{bundle}/", "").split())
    if result.returncode and not explained:
        yield failure_text("the loader", result).replace(f"{bundle}/", "")
