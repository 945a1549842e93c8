"""SHA-256 of files, folders and plain data. A file is read again only when the system says it changed."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from crossdeploy.core.files import files_under, read_json_or_none, write_text

Fact = TypeVar("Fact")
# Path to [stamp, digest or other fact]. The stamp holds the change time, which no program can set back.
_known: dict[str, list[Any]] = {}
_used: set[str] = set()
_learned: set[str] = set()
# A file written this recently could be written again within one tick of a coarse file-system clock.
_SETTLED_NS = {"fine": 50_000_000, "whole seconds": 2_000_000_000}


def recall(memo: Path) -> None:
    _known.update(read_json_or_none(memo) or {})


def memorise(memo: Path) -> None:
    if _learned:
        kept = {
            key: entry
            for key, entry in _known.items()
            if key in _used or os.path.exists(key.partition("\0")[0])
        }
        write_text(memo, json.dumps(kept))


def _remembered(name: str, key: str, find: Callable[[str], Fact]) -> Fact:
    status = os.stat(name)
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    _used.add(key)
    if (entry := _known.get(key)) and entry[0] == stamp:
        return entry[1]
    age = time.time_ns() - status.st_ctime_ns
    fact = find(name)
    if age > _SETTLED_NS["fine" if status.st_ctime_ns % 10**9 else "whole seconds"]:
        _known[key] = [stamp, fact]
        _learned.add(key)
    return fact


def _sha256(name: str) -> str:
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digest(path: os.PathLike[str] | str) -> str:
    name = os.fspath(path)
    return _remembered(name, name, _sha256)


def scanned(file: str, scan: Callable[[str], Fact]) -> Fact:
    """Return what a scan of a file finds, such as its includes. The scan must read nothing else."""
    return _remembered(file, f"{file}\0{_version_of(scan.__code__.co_filename)}", scan)


@functools.cache
def _version_of(module_file: str) -> str:
    return file_digest(module_file)[:12]


def folder_digests(folder: Path) -> dict[str, str]:
    """Return the digest of each file in a folder, and the target of each link. Run bits count too."""
    digests = {}
    for name in files_under(folder):
        path = f"{folder}/{name}"
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            digests[name] = "-> " + os.readlink(path)
        else:
            digests[name] = file_digest(path) + ("*" if mode & stat.S_IXUSR else "")
    return digests


def data_digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()


def path_digest(path: Path) -> str:
    """Return the digest of whatever is at a path. Version control's own files do not count."""
    if not path.is_dir():
        return file_digest(path) if path.is_file() else "missing"
    content = []
    for name in files_under(path):
        if {".git", "__pycache__"}.isdisjoint(name.split("/")):
            entry = f"{path}/{name}"
            content.append((name, file_digest(entry) if os.path.isfile(entry) else os.readlink(entry)))
    return data_digest(content)
