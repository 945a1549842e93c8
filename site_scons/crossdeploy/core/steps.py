"""A unit of work as data: a function, its arguments, and the folder that it fills.

A step's signature is made from its arguments and its code, so it cannot leave anything out:

- a `Path` counts by its last name and its content, file or folder;
- `step / "name"` makes this step wait for that one, and counts by that file's content (`step / ""`: all);
- `Pinned` counts by its identity alone, for things too large to read;
- `Reading(path, function)` counts by what the function says of the path, and the step is given that;
- a dataclass counts by its fields, less those with `compare=False`;
- the function's module counts, with every module of ours that it imports or names.

Where things are never counts, so checkouts can share results.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossdeploy.core.digests import data_digest, file_digest, path_digest, scanned
from crossdeploy.core.locations import PACKAGE, installed_version

# What a child process may compute with.
CHILD_WHEELS = ("apache-tvm", "apache-tvm-ffi", "numpy", "onnx", "onnxruntime", "pillow")
# What is shown on the screen decides no byte of a result.
_UNSIGNED_MODULES = ("core.terminal",)
_OUR_MODULE = re.compile(r"crossdeploy((?:\.\w+)+)(?: import (\([^)]*\)|.*))?")


@dataclass(frozen=True)
class Pinned:
    """A file or folder whose content is fixed by its identity, such as a checked download."""

    path: Path = field(compare=False)
    identity: str

    def __truediv__(self, name: str) -> Pinned:
        return Pinned(self.path / name, f"{self.identity}/{name}")

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Reading:
    """A fact about a file, such as its digest, that must wait until the file has been built."""

    path: Path
    function: Callable[[Path], object]

    def take(self) -> object:
        return self.function(self.path)


@dataclass(frozen=True)
class Built:
    """A file or folder that a step makes."""

    step: Step
    name: str

    @property
    def path(self) -> Path:
        return self.step.folder / self.name

    def __truediv__(self, name: str) -> Built:
        return Built(self.step, f"{self.name}/{name}".lstrip("/"))

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """`function(out, **arguments)` fills the empty folder `out`, which then becomes `folder`.

    `Built` and `Pinned` arguments arrive as `Path`s, also inside lists, tuples and dicts. A function that
    reads files which its arguments do not name returns their paths: they are then watched too, and its result
    is not cached. Steps with one folder are one step, so the folder's name must tell variants apart.
    """

    verb: str
    subject: str
    folder: Path
    function: str  # "crossdeploy.package.module:function"
    arguments: Mapping[str, object]
    in_child: bool = False
    cacheable: bool = True
    after: tuple[Step, ...] = ()  # must come first, but leave no mark on the result
    slow_because: str = ""  # shown while it runs for long

    def __truediv__(self, name: str) -> Built:
        return Built(self, name)

    @property
    def record(self) -> Path:
        """The note beside the folder that lists what is in it, and what it was made from."""
        return self.folder.with_name(self.folder.name + ".step")

    @functools.cached_property
    def _described(self) -> tuple[str, list[Built | Path]]:
        inputs: list[Built | Path] = []
        wheels = [installed_version(name) for name in CHILD_WHEELS] if self.in_child else []
        code = code_digest(self.function.partition(":")[0])
        return data_digest([self.function, code, wheels, _plain(self.arguments, inputs)]), inputs

    @property
    def signature(self) -> str:
        """A digest of all that decides the result, apart from the content of `inputs`."""
        return self._described[0]

    def read_again(self) -> None:
        """Forget the signature, since one of `paths` has been built after it was taken."""
        vars(self).pop("_described", None)

    @property
    def inputs(self) -> list[Built]:
        return [item for item in self._described[1] if isinstance(item, Built)]

    @property
    def paths(self) -> list[Path]:
        """The files and folders among the arguments that no step makes."""
        return [item for item in self._described[1] if isinstance(item, Path)]

    @property
    def needs(self) -> list[Step]:
        return list({built.step.folder: built.step for built in self.inputs}.values())


def variant_name(*settings: object) -> str:
    """Return a few characters that tell these settings from others, for the name of a step's folder."""
    return data_digest(_plain(settings, []))[:10]


def _plain(value: Any, inputs: list[Built | Path]) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, inputs) for item in value]
    if isinstance(value, Pinned):
        return {"pinned": value.identity}
    if isinstance(value, Built):
        inputs.append(value)
        return {"built": value.name}
    if isinstance(value, Reading):
        inputs.append(value.path)
        return value.take()
    if isinstance(value, Path):
        inputs.append(value)
        return {"name": value.name, "content": path_digest(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item, inputs) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, Step):
        raise TypeError(f'write step / "" to pass the folder of "{value.verb} {value.subject}"')
    return {f.name: _plain(getattr(value, f.name), inputs) for f in dataclasses.fields(value) if f.compare}


@functools.cache
def _module_file(dotted: str) -> str | None:
    base = f"{PACKAGE}/{dotted.replace('.', '/')}"
    return next(filter(os.path.isfile, (f"{base}.py", f"{base}/__init__.py")), None)


def _mentioned_modules(file: str) -> list[str]:
    """Return the dotted names that may be modules of ours. What is imported from a package may be one."""
    modules = []
    for dotted, names in _OUR_MODULE.findall(Path(file).read_text(encoding="utf-8")):
        modules.append(dotted[1:])
        if os.path.isdir(f"{PACKAGE}{dotted.replace('.', '/')}"):
            modules += (f"{dotted[1:]}.{name}" for name in re.findall(r"\w+", names))
    return [module for module in dict.fromkeys(modules) if module not in _UNSIGNED_MODULES]


@functools.cache
def _mentioned_files(file: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_module_file, scanned(file, _mentioned_modules)))))


_module_digest = functools.cache(file_digest)


@functools.cache
def code_digest(module: str) -> str:
    """Return a digest of a module, with every module of ours that it imports or names."""
    first = _module_file(module.partition(".")[2])
    assert first, f"{module} is not one of our modules"
    files, seen = [first], {first}
    for file in files:
        further = [other for other in _mentioned_files(file) if other not in seen]
        seen.update(further)
        files += further
    return data_digest(list(map(_module_digest, files)))
