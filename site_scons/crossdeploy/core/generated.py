"""Users' files that another builder of the SConstruct makes. While planning, they may be missing or stale."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown

# Replaced when SCons is running, since only it can tell.
is_generated: Callable[[Path], bool] = lambda path: False  # noqa: E731


class NoSuchFile(UserError):
    """It may yet turn out to be the output of a builder further down the SConstruct."""


def missing_file(path: Path, place: object = None, fix: str = "check the path") -> list[UserError]:
    """Return the mistake, if the file neither exists nor will be built."""
    if path.is_file() or is_generated(path):
        return []
    return [NoSuchFile(f"there is no file {shown(path)}", fix, place)]


def require_file(path: Path, place: object = None) -> None:
    for error in missing_file(path, place):
        raise error
