"""Stores folders as entries that name their files by content. Nothing is used before its hash is checked."""

from __future__ import annotations

import errno
import json
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from crossdeploy.core import terminal
from crossdeploy.core.digests import data_digest, file_digest, folder_digests
from crossdeploy.core.files import read_json_or_none, remove

_DIGEST = re.compile(r"[0-9a-f]{64}\*?")


class Storage(Protocol):
    """A place that keeps files by name. Any method may raise OSError."""

    def get(self, name: str, target: Path) -> bool: ...
    def put(self, name: str, source: Path) -> None: ...
    def has(self, name: str) -> bool: ...
    def discard(self, name: str) -> None: ...


class BuildCache:
    """Tries its storages in order. One that fails is dropped for this run, and costs only time."""

    def __init__(self, storages: Sequence[Storage]) -> None:
        self.storages = list(storages)

    def retrieve(self, key: str, folder: Path) -> bool:
        missed: list[Storage] = []
        for storage in list(self.storages):
            try:
                if _retrieve(storage, key, folder):
                    self._store_on(missed, key, folder)
                    return True
                missed.append(storage)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):  # only the build folder was written to
                    raise OSError(error.errno, error.strerror, str(folder.parent)) from None
                self._drop(storage, error)
            for entry in folder.iterdir():
                remove(entry)
        return False

    def store(self, key: str, folder: Path) -> None:
        self._store_on(list(self.storages), key, folder)

    def _store_on(self, storages: Sequence[Storage], key: str, folder: Path) -> None:
        for storage in storages:
            try:
                _store(storage, key, folder)
            except OSError as error:
                self._drop(storage, error)

    def _drop(self, storage: Storage, error: OSError) -> None:
        if storage in self.storages:
            self.storages = [other for other in self.storages if other is not storage]
            terminal.warn(f"going on without the cache at {storage}: {error.strerror or error}")


def _store(storage: Storage, key: str, folder: Path) -> None:
    files = folder_digests(folder)
    if not all(map(_DIGEST.fullmatch, files.values())):  # it holds a link
        return
    for name, digest in files.items():
        if not storage.has(f"files/{digest[:64]}"):
            storage.put(f"files/{digest[:64]}", folder / name)
    folders = sorted(os.path.relpath(path, folder) for path, _, _ in os.walk(folder))
    entry = {"folders": folders, "files": files, "check": data_digest([key, folders, files])}
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        Path(scratch, "entry").write_text(json.dumps(entry))
        storage.put(f"entries/{key}", Path(scratch, "entry"))


def _retrieve(storage: Storage, key: str, folder: Path) -> bool:
    if not storage.get(f"entries/{key}", folder / "entry"):
        return False
    entry = read_json_or_none(folder / "entry")
    (folder / "entry").unlink()
    if not _is_sound(key, entry):
        terminal.warn(f"a damaged entry in the cache at {storage} is built again")
        return False
    for name in entry["folders"]:
        (folder / name).mkdir(parents=True, exist_ok=True)
    whole = True
    for name, digest in entry["files"].items():
        if not storage.get(f"files/{digest[:64]}", folder / name):
            whole = False
        elif file_digest(folder / name) != digest[:64]:
            terminal.warn(f"a damaged file in the cache at {storage} is built again")
            storage.discard(f"files/{digest[:64]}")
            whole = False
        elif digest.endswith("*"):
            (folder / name).chmod(0o755)
    return whole


def _is_sound(key: str, entry: object) -> bool:
    if not isinstance(entry, dict):
        return False
    folders, files = entry.get("folders"), entry.get("files")
    return (
        entry.get("check") == data_digest([key, folders, files])
        and isinstance(folders, list)
        and isinstance(files, dict)
        and all(
            isinstance(name, str) and {"", ".."}.isdisjoint(name.split("/")) for name in (*folders, *files)
        )
        and all(_DIGEST.fullmatch(str(digest)) for digest in files.values())
    )
