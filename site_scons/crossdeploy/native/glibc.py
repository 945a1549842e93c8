"""A real glibc for an architecture: to ship, or for an emulator to run a bundle on."""

from __future__ import annotations

from pathlib import Path

from crossdeploy.config.board import Board, version_tuple
from crossdeploy.config.source import Source
from crossdeploy.core.errors import Unavailable
from crossdeploy.core.steps import Pinned
from crossdeploy.provision.store import Store

# conda-forge's name for each architecture, and its glibc versions with their builds, oldest first.
_SYSROOTS = {
    "aarch64": ("aarch64", ("2.28=h585391f_9", "2.34=h96c1060_3", "2.39=h934ec21_6")),
    "riscv64": ("riscv64", ("2.39=h3342cb4_6",)),
    "x86_64": ("64", ("2.28=h4ee821c_9", "2.34=h087de78_3", "2.39=he3f20f0_6")),
}
_LICENSES = ("../../licenses/sysroot_*/*", "usr/share/doc/libc6/copyright", "usr/share/licenses/glibc/*")


def glibc_license_texts(root: Path) -> list[Path]:
    return [file for pattern in _LICENSES for file in sorted(root.glob(pattern))]


def glibc_source(board: Board) -> tuple[Source, str] | None:
    """Return the oldest packaged glibc as new as the board's (or else the newest), and its version."""
    if board.arch.name not in _SYSROOTS:
        return None
    platform, builds = _SYSROOTS[board.arch.name]
    wanted = version_tuple(board.libc.version)
    build = next((b for b in builds if version_tuple(b.partition("=")[0]) >= wanted), builds[-1])
    folder = f"{board.arch.name}-conda-linux-gnu/sysroot"
    return Source(conda=(f"sysroot_linux-{platform}={build}",), folder=folder), build.partition("=")[0]


def glibc_root(store: Store, board: Board) -> Pinned | Path:
    if packaged := glibc_source(board):
        source, version = packaged
        return store.folder(source, f"glibc {version} for {board.arch.name}")
    debian = Path("/usr", board.arch.gnu_triple)
    if (debian / "lib" / board.arch.loader).exists():
        return debian
    fix = f"give the board a 'sysroot', or install a cross glibc in {debian} (Debian: libc6-armhf-cross)"
    raise Unavailable(f"no glibc for {board.arch.name} is installed, and none can be downloaded", fix)
