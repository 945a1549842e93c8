"""What other installed packages add, through entry points."""

from __future__ import annotations

import functools
from typing import Any

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import installed_distributions

BACKENDS = "crossdeploy.backends"
TOOLCHAIN_KINDS = "crossdeploy.toolchain_kinds"
TRANSPORTS = "crossdeploy.transports"


@functools.cache
def _entry_points() -> list[Any]:
    # importlib.metadata is slow to import and to scan with, so it is shown only the packages that name us.
    files = (folder / "entry_points.txt" for folder in installed_distributions().values())
    folders = [file.parent for file in files if file.is_file() and b"[crossdeploy." in file.read_bytes()]
    if not folders:
        return []
    from importlib.metadata import Distribution

    return [entry for folder in folders for entry in Distribution.at(folder).entry_points]


def provided(group: str) -> dict[str, Any]:
    """Return a group's entry points by name. None is imported yet."""
    return {entry.name.lower(): entry for entry in _entry_points() if entry.group == group}


def provider(group: str, name: str) -> str:
    """Return the package that has an entry point, as NAME==VERSION."""
    package = provided(group)[name].dist
    return f"{package.name}=={package.version}"


def load(group: str, name: str, *needed: str) -> Any:
    """Import what an entry point names, which must have the `needed` attributes."""
    entry, place = provided(group)[name], provider(group, name)
    fix = "update or uninstall that package; if it is your own, correct its entry point"
    try:
        found = entry.load()
    except Exception as error:
        raise UserError(f"cannot load {entry.value}: {error!r}", fix, place) from None
    if missing := [attribute for attribute in needed if not hasattr(found, attribute)]:
        raise UserError(f"{entry.value} lacks {', '.join(missing)}", fix, place)
    return found
