"""Where the package keeps its own files, and the user's downloads."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path

from crossdeploy.core.errors import UserError

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries targets/, models/, toolchains/ and runtime/ inside the package; a checkout has them on top.
SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parent.parent


def home() -> Path:
    """Return the folder for downloads, toolchains and the default build cache."""
    if chosen := os.environ.get("CROSSDEPLOY_HOME"):
        return Path(chosen).expanduser().absolute()
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or default).expanduser().absolute() / "crossdeploy"


@functools.cache
def installed_distributions() -> dict[str, Path]:
    # importlib.metadata would add a fifth to the time of a build that has nothing to do.
    found: dict[str, Path] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info"):
                found.setdefault(entry.partition("-")[0].lower(), Path(folder, entry))
    return found


def find_distribution(name: str) -> Path | None:
    """Return the .dist-info folder of an installed wheel, without importing it."""
    return installed_distributions().get(name.replace("-", "_").lower())


def distribution(name: str) -> Path:
    if found := find_distribution(name):
        return found
    raise UserError(f"the Python package '{name}' is not installed", "use ./sconsw, or reinstall crossdeploy")


def installed_version(name: str) -> str:
    return distribution(name).stem.partition("-")[2]


def shown(path: os.PathLike[str] | str) -> str:
    """Return a path as the user would type it from the current folder."""
    absolute = Path(path).absolute()
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


def launch_command(project: Path) -> str:
    """Return what a user types to start a build in this project."""
    return "./sconsw" if (project / "sconsw").exists() else "scons"
