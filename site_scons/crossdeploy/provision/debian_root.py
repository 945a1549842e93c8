"""Unpacks Debian packages as dpkg would install them, with no root and without running their scripts.

Every link is relative, so that no path in the result leads to this machine's files.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from crossdeploy.core.archives import unpack
from crossdeploy.core.errors import UserError
from crossdeploy.provision.alternatives import alternative_links
from crossdeploy.provision.roots import resolve_inside
from crossdeploy.provision.stanzas import read_stanzas

_MERGED = ("bin", "lib", "lib64", "sbin")  # links into /usr
_DATABASE = "var/lib/dpkg"


def make_root(debs: Sequence[Path], root: Path, place: object) -> None:
    scratch = root / ".packages"
    folders = [scratch / str(number) for number in range(len(debs))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda deb, folder: _unpack(deb, folder, place), debs, folders))
    for name in _MERGED:
        if name != "lib64" or any((folder / "data" / name).exists() for folder in folders):
            (root / "usr" / name).mkdir(parents=True)
            (root / name).symlink_to(f"usr/{name}")
    database: dict[str, bytes] = {}
    status, scripts = [], []
    for folder in folders:
        control = {file.name: file.read_bytes() for file in (folder / "control").iterdir() if _is_plain(file)}
        text = control.get("control", b"").decode(errors="replace").strip()
        name = os.path.basename(next(read_stanzas(text), {}).get("package", folder.name))
        status.append(f"{text}\nStatus: install ok installed\n")
        database[f"info/{name}.list"] = b"".join(
            b"%s\n" % os.fsencode(n) for n in _move_in(folder / "data", root)
        )
        database |= {
            f"info/{name}.{part}": control[part] for part in ("shlibs", "symbols") if part in control
        }
        scripts.append(control.get("postinst", b"").decode(errors="replace"))
    for link, target in alternative_links(scripts).items():
        if resolve_inside(root, target).exists():
            _link(root, link, target)
    for name, content in (database | {"status": "\n".join(status).encode()}).items():
        _vacated(root, f"{_DATABASE}/{name}").write_bytes(content)
    shutil.rmtree(scratch)


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _unpack(deb: Path, folder: Path, place: object) -> None:
    unpack(deb, folder / "data", place)
    with deb.open("rb") as file:
        file.seek(8)
        while len(header := file.read(60)) == 60 and header[48:58].strip().isdigit():
            size = int(header[48:58])
            if header.startswith(b"control.tar"):
                (folder / deb.name).write_bytes(file.read(size))
                unpack(folder / deb.name, folder / "control", place)
                return
            file.seek(size + size % 2, os.SEEK_CUR)
    raise UserError(f"{deb.name} is not a Debian package", "check the archive", place)


def _move_in(data: Path, root: Path, folder: str = "") -> list[str]:
    """Move a package's files into the root, and return their names."""
    names = []
    for entry in sorted(os.scandir(f"{data}{folder}"), key=lambda entry: entry.name):
        name = f"{folder}/{entry.name}"
        names.append(name)
        if entry.is_dir(follow_symlinks=False):
            resolve_inside(root, name).mkdir(parents=True, exist_ok=True)
            names += _move_in(data, root, name)
        elif entry.is_symlink():
            _link(root, name, os.readlink(entry))
        else:
            os.rename(entry, _vacated(root, name))
    return names


def _vacated(root: Path, name: str) -> Path:
    """Return where a name lies in the root, with its folder made, and any earlier file or link gone."""
    folder, last = os.path.split(os.path.normpath(f"/{name}"))
    path = resolve_inside(root, folder) / last
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or path.is_file():
        path.unlink()
    return path


def _link(root: Path, name: str, target: str) -> None:
    path = _vacated(root, name)
    if not path.is_dir():  # like dpkg, never put a link in a folder's place
        folder = os.path.join("/", path.parent.relative_to(root))
        path.symlink_to(os.path.relpath(os.path.normpath(os.path.join(folder, target)), folder))
