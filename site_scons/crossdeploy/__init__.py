"""Cross-build a TVM runtime and a model into a bundle for a phone or board.

`environment` is all that is public. docs/python.md describes it.
"""

from __future__ import annotations

import gc
import os
from typing import Any

__all__ = ["environment"]


def environment(variables: Any = None, **defaults: object) -> Any:
    """Read `target=`, `model=` and the rest, and return an SCons environment with our builders.

    They are `BoardProgram`, `BoardLibrary`, `Model` and `Bundle`. `variables` are the SConstruct's own
    `Variables`, which we then leave alone. `defaults` stand where the command line is silent.
    """
    from crossdeploy.core.locations import find_distribution

    if os.name != "posix":
        raise SystemExit("crossdeploy does not run on Windows itself: run it in WSL")
    if not all(map(find_distribution, ("apache-tvm", "pyyaml", "pyelftools"))):
        raise SystemExit("crossdeploy's requirements are not installed here: run ./sconsw in place of scons")
    collecting = gc.isenabled()
    gc.disable()  # imports leave no garbage, and looking for it slows every run
    try:
        from crossdeploy.builders.environment import make_environment
    finally:
        gc.freeze()
        if collecting:
            gc.enable()
    return make_environment(variables, defaults)
