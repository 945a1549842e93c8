"""Adds functions and source lines to a crash report, from the symbols archives of built bundles."""

from __future__ import annotations

import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from crossdeploy.core import process, terminal
from crossdeploy.core.archives import unpack
from crossdeploy.core.elf import read_elf
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.device.crash_log import Frame, parse_frame
from crossdeploy.device.host_tools import find_tool

SUFFIX = ".debug.tar.gz"
MAX_LOG_BYTES = 64_000_000
_CODE_FOLDERS = ("bin", "libexec", "lib", "models")


def find_symbolizer() -> str:
    if found := find_tool("llvm-addr2line", "addr2line"):
        return found
    fix = "install LLVM or binutils (on Debian: apt install llvm)"
    raise UserError("there is neither llvm-addr2line nor addr2line on PATH", fix)


def unpack_symbols(archive: Path, folder: Path) -> Path:
    """Return the folder that holds .build-id/, as debuggers want it."""
    unpack(archive, folder)
    return next(folder.glob("*/.build-id"), folder / ".build-id").parent


def symbolize(log: Path, archives: Sequence[Path]) -> str:
    """Return the log, with the functions and lines of each frame under it. Inlined calls come first."""
    if not log.is_file():
        raise UserError(f"there is no file {shown(log)}", "check the path")
    if log.stat().st_size > MAX_LOG_BYTES:
        raise UserError(
            f"the log is larger than {MAX_LOG_BYTES // 10**6} MB", "cut it to the crash", shown(log)
        )
    lines = log.read_text(errors="replace").splitlines()
    frames = {number: frame for number, line in enumerate(lines) if (frame := parse_frame(line))}
    if not frames:
        fix = "give an ASan report, or an Android tombstone or the logcat that holds it"
        raise UserError("there is no raw frame in this log", fix, shown(log))
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        places = _look_up(set(frames.values()), archives, Path(scratch))
    if not places:
        fix = f"name the {SUFFIX} of the build that crashed with symbols=FILE"
        raise UserError(f"none of the {len(frames)} frames matches the symbol files", fix, shown(log))
    for number, frame in frames.items():
        lines[number] += "".join(f"\n        {place}" for place in places.get(frame, ()))
    return "\n".join(lines)


def _look_up(frames: set[Frame], archives: Sequence[Path], scratch: Path) -> dict[Frame, list[str]]:
    by_file = {(frame.path, frame.build_id) for frame in frames}
    bundles = [archive.with_name(archive.name.removesuffix(SUFFIX)) for archive in archives]
    build_ids = {(path, stated): stated or _build_id_by_name(path, bundles) for path, stated in by_file}
    waiting: dict[str, list[Frame]] = {}
    for frame in frames:
        if build_id := build_ids[frame.path, frame.build_id]:
            waiting.setdefault(build_id, []).append(frame)
    places: dict[Frame, list[str]] = {}
    for count, archive in enumerate(archives):
        if not waiting:
            break
        root = unpack_symbols(archive, scratch / str(count))
        for build_id in list(waiting):
            if (file := root / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug").exists():
                found = waiting.pop(build_id)
                places |= zip(found, _source_lines(file, [frame.offset for frame in found]), strict=True)
    return places


def _build_id_by_name(path: str, bundles: Sequence[Path]) -> str:
    """For a log with no build ids: look for a file of that name in the bundles beside the archives."""
    *folders, name = path.split("/")
    named = [bundle for bundle in bundles if bundle.name in folders]
    found = {}
    for bundle in named or bundles:
        kinds = [folders[-1]] if folders and folders[-1] in _CODE_FOLDERS else _CODE_FOLDERS
        for file in filter(Path.is_file, (bundle / kind / name for kind in kinds)):
            found[read_elf(file).build_id] = bundle.name
    if len(found) > 1:
        terminal.warn(f"{name} differs between {', '.join(found.values())}; choose one with symbols=FILE")
        return ""
    return next(iter(found), "")


def _source_lines(file: Path, offsets: Iterable[int]) -> Iterator[list[str]]:
    addresses = "".join(f"{offset:#x}\n" for offset in offsets)
    argv = [find_symbolizer(), "-a", "-f", "-i", "-C", "-e", str(file)]
    printed = process.run(argv, stdin=addresses.encode(), timeout=600).stdout
    for answer in re.split(r"^0x[0-9a-f]+\n", printed, flags=re.MULTILINE)[1:]:
        rows = answer.splitlines()
        yield [
            f"in {function}"
            + ("" if place.startswith("??") else f" at {posixpath.normpath(place.partition(' (discr')[0])}")
            for function, place in zip(rows[::2], rows[1::2], strict=False)
            if function != "??"
        ]
