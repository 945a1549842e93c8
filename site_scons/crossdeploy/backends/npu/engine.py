"""Plans the library through which a bundle calls a vendor's runtime on the board."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from crossdeploy.backends.protocol import Parts, Site
from crossdeploy.config.nodes import YamlNode
from crossdeploy.core.elf import read_elf
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built
from crossdeploy.native.commands import Word
from crossdeploy.native.runtime import plan_accelerator

_DEEPEST = 7


@dataclass(frozen=True, kw_only=True)
class Engine:
    headers: tuple[str, ...]
    library: str
    origin: str  # where users get both
    shared: tuple[str, ...] = ()  # folders of runtime/ that it is made from, besides its own
    numbers: Mapping[str, int] = field(default_factory=dict)  # keys for its settings.c, with their defaults


def missing_keys(backend: str, engine: Engine, settings: YamlNode) -> str:
    """Return what a model-only bundle lacks and how to supply it, or nothing."""
    wanted = {"headers": f"a folder that holds {' and '.join(engine.headers)}", "library": engine.library}
    keys = [f"'backends.{backend}.{key}' to {what}" for key, what in wanted.items() if key not in settings]
    return f"in the board file, set {', and '.join(keys)} ({engine.origin})" if keys else ""


def plan_engine(backend: str, engine: Engine, settings: YamlNode, site: Site) -> Parts:
    library = settings["library"].path()
    if not library.is_file():
        raise settings["library"].error(f"there is no file {shown(library)}", f"name {engine.library}")
    elf = read_elf(library)
    if elf.arch != site.board.arch.name:
        cause = f"{shown(library)} is for {elf.arch}, and {site.board.name} is {site.board.arch.name}"
        raise settings["library"].error(cause, f"name the board's {engine.library} ({engine.origin})")
    folders = dict.fromkeys(_folder_of(name, settings["headers"], engine) for name in engine.headers)
    built = plan_library(backend, engine, settings, site, list(folders), library)
    stays = any(fnmatchcase(elf.soname or library.name, name) for name in site.board.system_libraries)
    return Parts(libraries=(built,), prebuilt=() if stays else (library,))


def plan_library(
    backend: str, engine: Engine, settings: YamlNode, site: Site, headers: Sequence[Word], library: Word
) -> Built:
    return plan_accelerator(
        site.runtime,
        backend,
        [f"{folder}/*.c" for folder in ("npu", *engine.shared, backend)],
        [word for folder in headers for word in ("-idirafter", folder)],
        # Vendors' runtimes are set up once for a process, so they stay when the last model is closed.
        [library, "-Wl,-z,nodelete"],
        site.request.launcher,
        [f"-DCD_{key.upper()}={settings.get(key, default)}" for key, default in engine.numbers.items()],
    )


def _folder_of(header: str, given: YamlNode, engine: Engine) -> Path:
    root = given.path()
    for depth in range(_DEEPEST):
        if found := sorted(root.glob("*/" * depth + header)):
            return found[0].parent
    raise given.error(f"there is no {header} under {shown(root)}", f"check the path ({engine.origin})")
