"""Copies of the libraries that a board has by itself, for an emulator or a container image."""

from __future__ import annotations

from pathlib import Path

from crossdeploy.bundle.system import GLIBC_LIBRARIES
from crossdeploy.config.board import Board
from crossdeploy.native.glibc import glibc_root
from crossdeploy.native.sysroot import board_sysroot, resolve_inside
from crossdeploy.provision.store import Store

# glibc opens these by itself, to look up users and host names.
NAME_SERVICES = ("libnss_files.so.2", "libnss_dns.so.2")


def board_libraries(store: Store, board: Board) -> dict[str, Path]:
    """Return what lies in the board's library folders, by name: libraries, and folders of private ones."""
    if board.libc.bundled:
        return {}
    found: dict[str, Path] = {}
    if sysroot := board_sysroot(store, board):
        for folder in map(Path, sysroot.library_folders):
            original = resolve_inside(sysroot.original.path, str(folder.relative_to(sysroot.root)))
            private = {entry.name: entry for entry in original.iterdir() if _holds_libraries(entry)}
            found = private | _libraries_in(folder) | found
    if board.arch.loader not in found:
        # Only glibc itself: a board is not sure to have what else comes with a toolchain.
        root = Path(glibc_root(store, board))
        glibc = (*GLIBC_LIBRARIES, *NAME_SERVICES, board.arch.loader)
        for place in ("lib64", "lib64/lp64d", "lib"):
            found |= {name: path for name, path in _libraries_in(root / place).items() if name in glibc}
    return found


def _holds_libraries(entry: Path) -> bool:
    return not entry.is_symlink() and entry.is_dir() and any(entry.glob("*.so*"))


def _libraries_in(folder: Path) -> dict[str, Path]:
    return {file.name: file for file in folder.glob("*.so*") if file.is_file()}
