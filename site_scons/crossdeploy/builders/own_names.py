"""Tells the variables and targets that the SConstruct keeps for itself from typos."""

from __future__ import annotations

import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

import SCons.Script as script

_SCRIPTS = ("[Ss][Cc]onscript*", "*/[Ss][Cc]onscript*", "*/*/[Ss][Cc]onscript*", "site_scons/*.py")
_looked_up: set[str] = set()


class _WatchedName(str):
    """The name of a typed variable. A lookup in a dict compares keys, and so does `Variables.Update`."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if (equal := super().__eq__(other)) is True and not isinstance(other, _WatchedName):
            _looked_up.add(str(self))
        return equal


def watch_arguments() -> None:
    """From now on, note which variables the SConstruct asks for, however it comes by their names."""
    typed = list(script.ARGUMENTS.items())
    script.ARGUMENTS.clear()
    script.ARGUMENTS.update((_WatchedName(name), value) for name, value in typed)
    script.ARGLIST[:] = [(_WatchedName(name), value) for name, value in script.ARGLIST]


def typed_variables() -> dict[str, str]:
    """Return the command line's variables, without seeming to be the SConstruct that reads them."""
    return {str(name): value for name, value in script.ARGUMENTS.items()}


_running_scripts: dict[Path, None] = {}


def note_running_scripts() -> None:
    running = (frame.sconscript for frame in script.call_stack)
    _running_scripts.update(
        {Path(node.srcnode().abspath): None for node in running if hasattr(node, "srcnode")}
    )


def script_files() -> list[Path]:
    return list(_running_scripts)


@functools.cache
def _text(file: Path) -> str:
    lines = file.read_text(errors="replace").splitlines() if os.path.isfile(file) else []
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))


@functools.cache
def _likely_scripts(project: Path) -> list[Path]:
    return [file for pattern in _SCRIPTS for file in project.glob(pattern)]


def _scripts(project: Path) -> str:
    """Return the text of the build's scripts, which may have read variables before importing us."""
    return "\n".join(map(_text, (*_running_scripts, *_likely_scripts(project))))


def _helpers(project: Path) -> str:
    """Return the text of the project's own Python modules that have been imported."""
    inside, installed = f"{project}/", f"{sys.prefix}/"
    modules = (module for name, module in list(sys.modules.items()) if not name.startswith("crossdeploy"))
    files = (str(getattr(module, "__file__", "")) for module in modules)
    own = (file for file in files if file.startswith(inside) and not file.startswith(installed))
    return "\n".join(_text(Path(file)) for file in own if "/site-packages/" not in file)


def _quoted(name: str) -> str:
    return rf"[\"']{re.escape(name)}[\"']"


def is_quoted(project: Path, name: str) -> bool:
    return bool(re.search(_quoted(name), _scripts(project) + _helpers(project)))


def has_variable(project: Path, name: str) -> bool:
    """Say whether the SConstruct has looked the name up, or may do so."""
    return name in _looked_up or is_quoted(project, name)


def reads_variable(project: Path, name: str) -> bool:
    """Like `has_variable`, for a name that is ours too: an alias called "check" is not a variable."""
    text = re.sub(_declaration(name), "", _scripts(project) + _helpers(project))
    reads_any = re.search(r"\b(ARGUMENTS|ARGLIST|Variables|argv)\b", text)
    return name in _looked_up or bool(reads_any and re.search(_quoted(name), text))


def _declaration(name: str) -> str:
    return rf"\b(Alias|Command|Program)\(\s*(target *= *)?{_quoted(name)}"


def has_target(env: Any, name: str) -> bool:
    """Say whether the SConstruct has given this name something to build, or plainly will."""
    from crossdeploy.builders.generated import find_node

    project = Path(env.Dir("#").abspath)
    alias, file = env.ans.lookup(name), find_node(env, project / name)
    # An alias's own has_builder() would keep it from being given one later.
    built = getattr(alias, "builder", None) is not None or (file is not None and file.has_explicit_builder())
    return built or bool(re.search(_declaration(name), _scripts(project)))
