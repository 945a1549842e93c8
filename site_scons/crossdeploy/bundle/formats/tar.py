"""formats=tar: the bundle's folder, to unpack anywhere."""

from __future__ import annotations

from collections.abc import Sequence

from crossdeploy.bundle.archive import ARCHIVE, ZLIB_VERSION
from crossdeploy.bundle.folders import SYMBOLS
from crossdeploy.bundle.formats import Release
from crossdeploy.core.steps import Built, Step

JOINS_BOARDS = False


def check(release: Release) -> None:
    """Every board has tar."""


def plan(releases: Sequence[Release]) -> dict[str, Built]:
    (release,) = releases
    return {f"{release.stem}.tar.gz": _packed(release, release.staged, "")}


def plan_symbols(release: Release) -> dict[str, Built]:
    """The debug symbols are released beside any format."""
    return {f"{release.stem}.debug.tar.gz": _packed(release, release.staged.step / SYMBOLS, ".debug")}


def _packed(release: Release, folder: Built, suffix: str) -> Built:
    step = Step(
        verb="pack",
        subject=f"{release.stem}{suffix}.tar.gz",
        folder=release.work / f"{folder.name}-archive",
        function="crossdeploy.bundle.archive:pack",
        arguments={
            "folder": folder,
            "name": release.name + suffix,
            "epoch": release.epoch,
            "zlib_version": ZLIB_VERSION,
        },
    )
    return step / ARCHIVE
