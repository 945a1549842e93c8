"""One module for each command: new_board.py is `scons new-board`. It is imported only when it is asked for.

A module has `SUMMARY` (one line for `scons -h`) and `plan(session) -> CommandJob`, and may have `VARIABLES`.
builders/help.py lists it under its task.
"""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Collection, Sequence
from types import ModuleType

from crossdeploy.builders.variables import Variable
from crossdeploy.core.errors import UserError


@functools.cache
def names() -> list[str]:
    files = sorted(os.listdir(os.path.dirname(__file__)))
    return [
        file[:-3].replace("_", "-") for file in files if file.endswith(".py") and not file.startswith("_")
    ]


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}")


def variables(name: str) -> Sequence[Variable]:
    return getattr(load(name), "VARIABLES", ())


def refuse_misplaced(unknown: Collection[str]) -> None:
    """Explain a variable that belongs to a command which was not given."""
    for word in sorted(unknown):
        if owners := [name for name in names() if any(variable.name == word for variable in variables(name))]:
            fix = f"use it with {' or '.join(f'scons {name}' for name in owners)}, or remove it"
            raise UserError(f"{word}= does not apply to this command", fix)
