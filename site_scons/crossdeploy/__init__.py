"""Cross-build a TVM runtime and a model into a bundle for a phone or board.

This package is an SCons tool: `generate`, `exists` and `environment` are all that is public.
docs/python.md describes them.
"""

from __future__ import annotations

import gc
import os
import sys
from types import ModuleType
from typing import Any

__all__ = ["environment", "exists", "generate"]


def environment(variables: Any = None, **defaults: object) -> Any:
    """Return a new SCons environment with this tool and no other. The arguments are those of `generate`."""
    return _scons_side().make_environment(variables, defaults)


def generate(env: Any, variables: Any = None, **defaults: object) -> None:
    """Add `BoardProgram`, `BoardLibrary`, `Model` and `Bundle` to an environment.

    `variables` are the SConstruct's own `Variables`, which we then leave alone. `defaults` are values for
    `target`, `model` and the rest, which stand where the command line is silent.
    """
    _scons_side().attach(env, variables, defaults)


def exists(env: Any) -> bool:
    """Say whether the tool can work on this machine."""
    return not _obstacle()


def _obstacle() -> str:
    from crossdeploy.core.locations import find_distribution

    if os.name != "posix":
        return "crossdeploy does not run on Windows itself: run it in WSL"
    if not all(map(find_distribution, ("apache-tvm", "pyyaml", "pyelftools"))):
        return "crossdeploy's requirements are not installed here: run ./sconsw in place of scons"
    return ""


def _scons_side() -> ModuleType:
    if obstacle := _obstacle():
        raise SystemExit(obstacle)
    collecting = gc.isenabled()
    gc.disable()  # imports leave no garbage, and looking for it slows every run
    try:
        import crossdeploy.builders.environment as scons_side
    finally:
        gc.freeze()
        if collecting:
            gc.enable()
    return scons_side


if "SCons.Script" in sys.modules:
    from crossdeploy.builders.own_names import watch_arguments

    # Putting our parent folder on the tool path would make a tool of every installed package.
    sys.modules["SCons.Tool.crossdeploy"] = sys.modules[__name__]
    watch_arguments()
