"""A board's own files, in a form that is safe to use on this machine.

A copy of a real root has absolute symbolic links, which would lead to this machine's files. So compilers and
the closure are given a view: a tree in which each entry points to the file that the board would reach.
"""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.board import Board, version_tuple
from crossdeploy.core.digests import data_digest, file_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import locked, remove_leftovers, replacing
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Pinned
from crossdeploy.native.commands import Word
from crossdeploy.native.glibc import glibc_root
from crossdeploy.provision.roots import resolve_inside
from crossdeploy.provision.store import Store

_MAX_DEPTH = 24
_LINKER_SCRIPT_BYTES = 4096
_WHOLE_TREES = (
    "include",
    "usr/include",
    "usr/local/include",
    "usr/lib/gcc",
    "usr/share/cmake",
    "usr/share/pkgconfig",
)


@dataclass(frozen=True)
class Sysroot:
    root: Pinned  # the view
    original: Pinned
    library_folders: tuple[Pinned, ...]  # in the loader's order
    include_folders: tuple[Pinned, ...]

    def real_file(self, path: Path) -> Path | None:
        """Return the original's file that a path in the view or the original leads to; else None."""
        root = next((root for root in (self.root, self.original) if path.is_relative_to(root)), None)
        return resolve_inside(self.original.path, str(path.relative_to(root))) if root else None

    def folder(self, name: str) -> Pinned | None:
        """Return a folder by the board's name for it, in the view if that has it."""
        if os.path.isdir(inside := self.root / os.path.normpath(f"/{name}").lstrip("/")):
            return inside
        real = resolve_inside(self.original.path, name)
        return self.original / str(real.relative_to(self.original)) if real.is_dir() else None

    def flag(self, flag: str) -> Word:
        """In -I=DIR and -L=DIR, the folder is the sysroot's, as with GCC. Zig does not know the form."""
        found = re.fullmatch(r"(-I|-L|-isystem|-idirafter)=(/.*)", flag)
        return (found[1], self.folder(found[2]) or self.root / found[2][1:]) if found else flag


def board_sysroot(store: Store, board: Board) -> Sysroot | None:
    """Return the board's sysroot. A board that bundles glibc and names none takes a packaged one."""
    what = f"sysroot of {board.name}"
    folder: Pinned | Path
    apt = board.sysroot.apt if board.sysroot else None
    if board.sysroot and apt:
        from crossdeploy.provision.debian import ARCHITECTURES, Packages

        folder = Packages(store, apt, ARCHITECTURES[board.arch.name], what, board.sysroot.place).root()
    elif board.sysroot:
        folder = store.folder(board.sysroot, what)
    elif board.libc.bundled:
        folder = glibc_root(store, board)
    else:
        return None
    if nested := sorted(Path(folder).glob("*-linux-*/sysroot")):  # conda's layout, and crosstool's
        folder = folder / str(nested[0].relative_to(folder))
    original = Path(folder)
    libraries = _library_folders(original, board)
    if not libraries:
        place = board.sysroot.place if board.sysroot else None
        fix = "give the folder that stands for the board's '/', with lib/ or usr/lib/ in it"
        raise UserError(f"{shown(original)} has no library folder", fix, place)
    if isinstance(folder, Pinned):
        identity = folder.identity
    else:
        files = _files(original, libraries)
        identity = data_digest([(name, os.path.isfile(real) and file_digest(real)) for name, real in files])
        store.lock.check(f"{what} (local)", {"sha256": identity})
    view = store.home / "sysroots" / data_digest([str(original), identity, libraries])[:16]
    if apt:
        view = original  # we unpacked it, with relative links only
    elif not view.exists():
        _make_view(view, original, libraries)
    root = Pinned(view, identity)
    includes = (f"usr/include/{board.arch.gnu_triple}", "usr/include", "usr/local/include")
    return Sysroot(
        root,
        Pinned(original, identity),
        tuple(root / name for name in libraries),
        tuple(root / name for name in includes if (view / name).is_dir()),
    )


def with_sysroots_glibc(board: Board, sysroot: Sysroot | None) -> Board:
    """A board that is made of a distribution's packages has their glibc, whatever its family's oldest is."""
    if not (sysroot and board.sysroot and board.sysroot.apt):
        return board
    features = Path(sysroot.root, "usr/include/features.h")
    minor = features.is_file() and re.search(rb"#\s*define\s+__GLIBC_MINOR__\s+(\d+)", features.read_bytes())
    if not minor or version_tuple(board.libc.version) >= (2, int(minor[1])):
        return board
    version, stated = f"2.{int(minor[1])}", board.document["libc"].place
    if stated.file == board.document["sysroot"].place.file and not board.libc.bundled:
        cause = f"the board has glibc {board.libc.version}, but its sysroot has {version}"
        raise UserError(
            cause, "take the sysroot from the suite that the board runs, or correct 'libc'", stated
        )
    return dataclasses.replace(board, libc=dataclasses.replace(board.libc, version=version))


def _library_folders(root: Path, board: Board) -> list[str]:
    configured = []
    conf_d = resolve_inside(root, "etc/ld.so.conf.d")
    names = [f"etc/ld.so.conf.d/{file.name}" for file in sorted(conf_d.glob("*.conf"))]
    for file in (resolve_inside(root, name) for name in (*names, "etc/ld.so.conf")):
        lines = file.read_text(errors="replace").splitlines() if file.is_file() else []
        configured += [os.path.normpath(line.split("#")[0].strip())[1:] for line in lines if line[:1] == "/"]
    triple, lib = board.arch.gnu_triple, "lib64" if board.arch.bits == 64 else "lib"
    usual = [f"lib/{triple}", f"usr/lib/{triple}", "lib64/lp64d", "usr/lib64/lp64d", lib, f"usr/{lib}"]
    usual += ["lib", "usr/lib", f"system/{lib}", f"vendor/{lib}"]
    folders = (name.lstrip("/") for name in (*configured, *usual))
    return [name for name in dict.fromkeys(folders) if name and resolve_inside(root, name).is_dir()]


def _files(root: Path, libraries: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each name that a build may use, with the real file behind it."""

    def walk(name: str, ancestors: tuple[Path, ...], deep: bool) -> Iterator[tuple[str, str]]:
        folder = resolve_inside(root, name)
        if not folder.is_dir() or folder in ancestors or len(ancestors) > _MAX_DEPTH:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            inner = f"{name}/{entry.name}"
            real = str(resolve_inside(root, inner)) if entry.is_symlink() else entry.path
            if not os.path.isdir(real):
                yield inner, real
            elif deep:
                yield from walk(inner, (*ancestors, folder), deep)

    for name in libraries:
        yield from walk(name, (), deep=False)
    for name in (*_WHOLE_TREES, *(f"{lib}/{part}" for lib in libraries for part in ("cmake", "pkgconfig"))):
        yield from walk(name, (), deep=True)


def _make_view(view: Path, original: Path, libraries: list[str]) -> None:
    with locked(view.with_suffix(".lock"), "another build to read the sysroot"):
        if view.exists():
            return
        remove_leftovers(view)
        with replacing(view) as fresh:
            for name in libraries:
                (fresh / name).mkdir(parents=True, exist_ok=True)
            for name, real in dict(_files(original, libraries)).items():
                (fresh / name).parent.mkdir(parents=True, exist_ok=True)
                # A linker takes a script's paths as the sysroot's only if the script really lies inside it.
                small = os.path.isfile(real) and os.path.getsize(real) < _LINKER_SCRIPT_BYTES
                if small and name.endswith((".so", ".a")):
                    shutil.copyfile(real, fresh / name)
                else:
                    (fresh / name).symlink_to(real)
