"""Archives whose bytes depend on nothing but the files' names, contents and run bits."""

from __future__ import annotations

import io
import stat
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from crossdeploy.core.files import files_under

ARCHIVE = "archive.tar.gz"
ZLIB_VERSION = (
    zlib.ZLIB_RUNTIME_VERSION
)  # decides the bytes too, so a step that packs takes it as an argument


@dataclass(frozen=True)
class Entry:
    """A file, a symbolic link or, with neither content nor link, a folder."""

    name: str
    content: Path | bytes | None = None
    mode: int = 0  # 0: 755 for folders and files that can be run, else 644
    link: str = ""


def pack(out: Path, folder: Path, name: str, epoch: int, zlib_version: str) -> None:
    """Write `out`/ARCHIVE, which unpacks to `name`."""
    write_tar_gz(out / ARCHIVE, entries_of(folder, name), epoch)


def entries_of(folder: Path, name: str) -> Iterator[Entry]:
    yield Entry(name)
    if folder.is_dir():
        yield from (Entry(f"{name}/{file}", folder / file) for file in files_under(folder))


def can_run(file: Path) -> bool:
    return bool(file.stat().st_mode & stat.S_IXUSR)


def write_tar_gz(path: Path, entries: Iterable[Entry], epoch: int, prefix: str = "", tee: Any = None) -> None:
    """`tee`, a hash from hashlib, is given the bytes before they are compressed."""
    from crossdeploy.bundle.compression import ParallelGzip

    # Weights hardly shrink, so a higher level would only cost time.
    with path.open("wb") as raw, ParallelGzip(raw, compresslevel=3, tee=tee) as compressed:
        write_tar(compressed, entries, epoch, prefix)


def write_tar(file: Any, entries: Iterable[Entry], epoch: int, prefix: str = "") -> None:
    """Write the entries in order of name, each after its folders. `prefix` goes before every name."""
    import tarfile

    given = {entry.name: entry for entry in entries}
    folders = {str(parent) for name in given for parent in PurePosixPath(name).parents} - {"."}
    every = {name: Entry(name) for name in (*folders, *([""] if prefix else []))} | given
    with tarfile.TarFile(
        fileobj=file, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8", copybufsize=1 << 20
    ) as archive:
        for name in sorted(every, key=lambda name: PurePosixPath(name).parts):
            entry, header = every[name], tarfile.TarInfo(prefix + name)
            header.mtime = epoch
            if entry.link:
                header.type, header.linkname, header.mode = tarfile.SYMTYPE, entry.link, 0o777
                archive.addfile(header)
            elif entry.content is None:
                header.type, header.mode = tarfile.DIRTYPE, entry.mode or 0o755
                archive.addfile(header)
            elif isinstance(entry.content, bytes):
                header.size, header.mode = len(entry.content), entry.mode or 0o644
                archive.addfile(header, io.BytesIO(entry.content))
            else:
                header.size = entry.content.stat().st_size
                header.mode = entry.mode or (0o755 if can_run(entry.content) else 0o644)
                with entry.content.open("rb") as content:
                    archive.addfile(header, content)
