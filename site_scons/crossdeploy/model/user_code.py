"""Runs the Python files that a model file names: recipes, converters and passes."""

from __future__ import annotations

import contextlib
import functools
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from crossdeploy.core.errors import Place, UserError, suggest
from crossdeploy.core.locations import shown

_imported: list[Path] = []


@contextlib.contextmanager
def blamed_on(file: Path) -> Iterator[None]:
    """Report an exception as the user's, at its last line in their file."""
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise UserError(
            f"{type(error).__name__}: {error}",
            "correct the Python code at this line",
            Place(shown(file), line or 1),
        ) from None


@functools.cache
def _run(file: Path) -> dict[str, Any]:
    sys.path.append(str(file.parent))
    _imported.append(file)
    with blamed_on(file):
        return runpy.run_path(str(file))


def load_function(file: Path, name: str) -> Callable[..., Any]:
    names = _run(file)
    if not callable(names.get(name)):
        functions = [other for other, value in names.items() if callable(value)]
        fix = suggest(name, functions) if functions else f"define {name}()"
        raise UserError(f"there is no function '{name}'", fix, shown(file))
    return names[name]


def local_imports() -> list[Path]:
    """Return the modules that users' files imported from beside themselves, for the step to watch."""
    if not (folders := {file.parent for file in _imported}):
        return []
    files = {name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if module}
    return [
        Path(file)
        for name, file in files.items()
        if isinstance(file, str)
        and any(
            Path(file).with_suffix("").is_relative_to(folder / name.partition(".")[0]) for folder in folders
        )
    ]
