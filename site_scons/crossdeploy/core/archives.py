"""Unpacks tar, zip and Debian archives, with their links and run bits, and nothing outside the folder."""

from __future__ import annotations

import io
import lzma
import os
import shutil
import stat
import subprocess
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from crossdeploy.core import process
from crossdeploy.core.errors import UserError

MAX_BYTES = 64 * 10**9
MAX_ENTRIES = 1_000_000
_ZSTD = b"\x28\xb5\x2f\xfd"


@dataclass(frozen=True)
class _Entry:
    name: str
    mode: int
    size: int = 0
    content: IO[bytes] | None = None
    link: str = ""  # a symbolic link's text, or the entry that a hard link repeats


def unpack(archive: Path, folder: Path, place: object = None) -> None:
    """Symbolic links may point anywhere, as a sysroot's do, but nothing is written through one."""
    place = place or archive
    folder.mkdir(parents=True, exist_ok=True)
    total = 0
    try:
        for count, entry in enumerate(_entries(archive)):
            total += entry.size
            if total > MAX_BYTES or count >= MAX_ENTRIES:
                limits = f"{MAX_BYTES // 10**9} GB or {MAX_ENTRIES:,} entries"
                raise UserError(f"the archive holds more than {limits}", "unpack it, and use 'path:'", place)
            _write(entry, folder, place)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(
            f"cannot unpack {archive.name}: {str(error).splitlines()[0].rstrip(':')}",
            "use a whole .tar, .tar.gz, .tar.bz2, .tar.xz, .tar.zst, .zip or .deb file",
            place,
        ) from None


def _inside(folder: Path, name: str, place: object) -> Path:
    parts = PurePosixPath(name).parts
    through_link = any(folder.joinpath(*parts[:depth]).is_symlink() for depth in range(1, len(parts)))
    if name.startswith("/") or ".." in parts or through_link:
        raise UserError(
            f"the archive entry '{name}' leaves its folder", "pack it again, with relative names only", place
        )
    return folder.joinpath(*parts)


def _write(entry: _Entry, folder: Path, place: object) -> None:
    path = _inside(folder, entry.name, place)
    if stat.S_ISDIR(entry.mode):
        if not path.is_symlink():
            path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if stat.S_ISLNK(entry.mode):
        path.symlink_to(entry.link)
    elif entry.link:
        os.link(_inside(folder, entry.link, place), path, follow_symlinks=False)
    elif entry.content:
        with entry.content, path.open("wb") as file:
            shutil.copyfileobj(entry.content, file, 1 << 20)
        path.chmod(0o755 if entry.mode & stat.S_IXUSR else 0o644)


def _entries(archive: Path) -> Iterator[_Entry]:
    with archive.open("rb") as file:
        magic = file.read(8)
        file.seek(0)
        if magic.startswith(b"PK\x03\x04"):
            yield from _zip_entries(file)
            return
        data = _debian_data(file) if magic == b"!<arch>\n" else file
        is_zstd = data.read(4) == _ZSTD
        data.seek(0)
        yield from _zstd_entries(data) if is_zstd else _tar_entries(data)


def _zstd_entries(file: IO[bytes]) -> Iterator[_Entry]:
    """Ubuntu's packages are compressed with Zstandard, which Python reads only from 3.14."""
    if not shutil.which("zstd"):
        raise UserError("unpacking this archive needs the program zstd", "install it, or unpack the archive")
    with tempfile.TemporaryFile() as packed:
        shutil.copyfileobj(file, packed)
        packed.seek(0)
        with process.start(
            ["zstd", "-dc"], stdin=packed, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as zstd:
            assert zstd.stdout
            yield from _tar_entries(zstd.stdout, streamed=True)
            while zstd.stdout.read(1 << 20):
                pass
        if zstd.returncode:
            raise tarfile.ReadError("it is cut short or damaged")


def _zip_entries(file: IO[bytes]) -> Iterator[_Entry]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            mode = stat.S_IFDIR if member.is_dir() else member.external_attr >> 16
            if stat.S_ISLNK(mode):
                yield _Entry(member.filename, mode, link=os.fsdecode(archive.open(member).read(4096)))
            else:
                yield _Entry(member.filename, mode, member.file_size, archive.open(member))


def _tar_entries(file: IO[bytes], streamed: bool = False) -> Iterator[_Entry]:
    with tarfile.open(fileobj=file, mode="r|" if streamed else "r") as archive:
        for member in archive:
            kind = stat.S_IFDIR if member.isdir() else stat.S_IFLNK if member.issym() else stat.S_IFREG
            content = archive.extractfile(member) if member.isreg() else None
            yield _Entry(member.name, kind | stat.S_IMODE(member.mode), member.size, content, member.linkname)


def _debian_data(file: IO[bytes]) -> IO[bytes]:
    file.seek(8)
    while len(header := file.read(60)) == 60 and header[48:58].strip().isdigit():
        size = int(header[48:58])
        if header.startswith(b"data.tar"):
            return io.BytesIO(file.read(size))
        file.seek(size + size % 2, os.SEEK_CUR)
    raise tarfile.ReadError("it has no data.tar")
