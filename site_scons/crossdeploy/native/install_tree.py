"""Catches a package's install under DESTDIR, and makes of it a folder that can be used from anywhere."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from crossdeploy.core.files import files_under

_FOLDERS = {"bin": "bin", "include": "include", "lib": "lib", "lib64": "lib", "share": "share"}
# How each kind of file names its own folder.
_OWN_FOLDER = {".pc": "${pcfiledir}", ".cmake": "${CMAKE_CURRENT_LIST_DIR}"}
_PATH_START = r'([\s"=;:]|-I|-L)'


def gather(destdir: Path, prefixes: Sequence[str], out: Path) -> None:
    """Move what was installed to `out`: what is under a prefix, and any lib/ or the like that is not."""
    roots = {os.path.normpath(prefix).rstrip("/") for prefix in prefixes}
    used = set(roots)
    for name in files_under(destdir) if destdir.is_dir() else ():
        root, place = _split(f"/{name}", roots)
        if place.partition("/")[0] in _FOLDERS.values():
            used.add(root)
        (out / place).parent.mkdir(parents=True, exist_ok=True)
        (out / place).unlink(missing_ok=True)
        shutil.move(destdir / name, out / place)
    for name in files_under(out):
        _relocate(out, name, used)


def _split(path: str, roots: set[str]) -> tuple[str, str]:
    """Return the folder that stands for the package's top, and the file's place under it."""
    root = max((root for root in roots if path.startswith(f"{root}/")), key=len, default="")
    parts = path[len(root) + 1 :].split("/")
    known = [at for at, part in enumerate(parts[:-1]) if part in _FOLDERS]
    if not known or (root and known[0]):
        return root, "/".join(parts)
    at = known[0]
    return "/".join([root, *parts[:at]]), "/".join([_FOLDERS[parts[at]], *parts[at + 1 :]])


def _relocate(out: Path, name: str, roots: set[str]) -> None:
    path = out / name
    if path.is_symlink():
        if os.path.isabs(target := os.readlink(path)):
            path.unlink()
            path.symlink_to(os.path.relpath(out / _split(os.path.normpath(target), roots)[1], path.parent))
    elif path.suffix == ".la":
        path.unlink()  # libtool would follow its paths to this machine's libraries
    elif path.suffix in _OWN_FOLDER:
        top = f"{_OWN_FOLDER[path.suffix]}/{os.path.relpath(out, path.parent)}"
        text = os.fsdecode(path.read_bytes())
        for root in sorted(roots, key=len, reverse=True):
            start = _PATH_START + re.escape(root)
            for old, new in _FOLDERS.items():
                text = re.sub(rf"{start}/{old}(?![\w.-])", rf"\g<1>{top}/{new}", text)
            if root:
                text = re.sub(rf"{start}/?(?![\w./-])", rf"\g<1>{top}", text)
        path.unlink()  # it may be read-only
        path.write_bytes(os.fsencode(text))
