"""Copies of the libraries that a board has by itself, for an emulator or a container image."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from crossdeploy.bundle.system import GLIBC_LIBRARIES
from crossdeploy.config.board import Board
from crossdeploy.core.steps import Pinned
from crossdeploy.native.glibc import glibc_root
from crossdeploy.native.sysroot import Sysroot, board_sysroot
from crossdeploy.provision.roots import resolve_inside
from crossdeploy.provision.store import Store

# glibc opens these by itself, to look up users and host names.
NAME_SERVICES = ("libnss_files.so.2", "libnss_dns.so.2")


@dataclass(frozen=True)
class BoardLibraries:
    loader: str
    sysroot: Sysroot | None = None
    glibc: Pinned | Path | None = None  # a packaged one, where the sysroot has none

    @classmethod
    def fetch(cls, store: Store, board: Board) -> BoardLibraries:
        loader = board.arch.loader
        if board.libc.bundled:
            return cls(loader)
        sysroot = board_sysroot(store, board)
        if sysroot and any(Path(folder, loader).is_file() for folder in sysroot.library_folders):
            return cls(loader, sysroot)
        return cls(loader, sysroot, glibc_root(store, board))

    def by_name(self) -> dict[str, Path]:
        """Return what lies in the board's library folders: libraries, and folders of private ones."""
        found: dict[str, Path] = {}
        if sysroot := self.sysroot:
            for folder in map(Path, sysroot.library_folders):
                original = resolve_inside(sysroot.original.path, str(folder.relative_to(sysroot.root)))
                private = {entry.name: entry for entry in original.iterdir() if _holds_libraries(entry)}
                found = private | _libraries_in(folder) | found
        if self.glibc:
            # Only glibc itself: a board is not sure to have what else comes with a toolchain.
            parts = (*GLIBC_LIBRARIES, *NAME_SERVICES, self.loader)
            for place in ("lib64", "lib64/lp64d", "lib"):
                libraries = _libraries_in(Path(self.glibc, place))
                found |= {name: path for name, path in libraries.items() if name in parts}
        return found


def _holds_libraries(entry: Path) -> bool:
    return not entry.is_symlink() and entry.is_dir() and any(entry.glob("*.so*"))


def _libraries_in(folder: Path) -> dict[str, Path]:
    return {file.name: file for file in folder.glob("*.so*") if file.is_file()}
