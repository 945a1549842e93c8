"""The cache's storage in a folder, which several builds may use at once."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import threading
from pathlib import Path

from crossdeploy.core.files import replacing

_OURS = re.compile(r"\.?[0-9a-f]{64}(\.\w+\.partial)?")
_TRIM_TO = 0.8
_LARGEST_SHARE = 0.25  # one large model must not push all the runtimes out


class FolderStorage:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.limit = limit
        self._size: int | None = None  # as this process last knew it
        self._counting = threading.Lock()

    def __str__(self) -> str:
        return str(self.folder)

    def has(self, name: str) -> bool:
        # The time of the last use decides what is evicted. A read-only cache still serves.
        with contextlib.suppress(OSError):
            os.utime(self.folder / name)
        return (self.folder / name).is_file()

    def get(self, name: str, target: Path) -> bool:
        try:
            return self.has(name) and bool(shutil.copyfile(self.folder / name, target))
        except FileNotFoundError:  # another build has just evicted it
            return False

    def put(self, name: str, source: Path) -> None:
        if source.stat().st_size > self.limit * _LARGEST_SHARE:
            return
        with replacing(self.folder / name) as fresh:
            shutil.copyfile(source, fresh)
        with self._counting:
            if self._size is not None:
                self._size += source.stat().st_size
            if self._size is None or self._size > self.limit:
                self._size = self._trim()

    def discard(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def _trim(self) -> int:
        """Evict what was used longest ago, if the storage is over its limit, and return its size."""
        kept = []
        for path in (*self.folder.glob("files/*"), *self.folder.glob("entries/*")):
            with contextlib.suppress(FileNotFoundError):
                if _OURS.fullmatch(path.name):
                    status = path.stat()
                    kept.append((status.st_mtime_ns, status.st_size, path))
        size = sum(size for _, size, _ in kept)
        goal = self.limit * _TRIM_TO if size > self.limit else size
        for _, freed, path in sorted(kept):
            if size <= goal:
                break
            path.unlink(missing_ok=True)
            size -= freed
        return size
