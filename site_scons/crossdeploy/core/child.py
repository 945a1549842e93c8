"""Calls one of our functions in a child process, so that TVM and ONNX never load into the build's own."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crossdeploy.core import interrupts, process, terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import PACKAGE

_SECONDS_TO_STOP = 0.4


def find_function(name: str) -> Callable[..., Any]:
    """Return the function that "package.module:function" names."""
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(module), function)


def call_in_child(function: str, /, *arguments: object, **keywords: object) -> Any:
    """Return the function's result, or raise its UserError. Arguments and result must pickle."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TVM_")}
    env |= {"PYTHONHASHSEED": "0", "ORT_DISABLE_TELEMETRY": "1"}
    # Left to itself, glibc keeps freed blocks of up to 32 MB, and so every copy that was made of the weights.
    env |= {"MALLOC_MMAP_THRESHOLD_": str(4 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PACKAGE.parent), env.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory(prefix="crossdeploy-", ignore_cleanup_errors=True) as scratch:
        env["TMPDIR"] = scratch  # a child that is killed cannot clear up
        call, result, log = (Path(scratch, name) for name in ("call", "result", "log"))
        call.write_bytes(pickle.dumps((function, arguments, keywords, terminal.verbose)))
        log.touch()
        status = _run([sys.executable, "-P", "-m", __name__, scratch], env)
        if interrupts.interrupted():
            raise UserError("interrupted", "run the command again")
        if not result.exists():
            raise UserError(
                f"{function.partition(':')[2]} {process.ending(status)}\n"
                + process.tail(log.read_text(errors="replace")),
                "if memory or disk ran out, free some or use -j1; otherwise please report this",
            )
        succeeded, value, remarks = pickle.loads(result.read_bytes())
    terminal.record(remarks)
    if succeeded:
        return value
    raise value


def _run(argv: list[str], env: dict[str, str]) -> int:
    """Python notices Ctrl-C only between calls, and one call into LLVM can take minutes."""
    ended, alive = os.pipe()
    with open(ended, "rb"):
        with open(alive, "wb"):
            child = process.start(argv, env=env, pass_fds=[alive])
        with child:
            try:
                if interrupts.wait_for(ended):
                    return child.wait()
                # A terminal signals the child too, but `kill` signals this process alone.
                for _ in range(2):
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        return child.wait(_SECONDS_TO_STOP)
                    child.send_signal(signal.SIGINT)
                return -signal.SIGKILL
            finally:
                child.kill()


def _serve(scratch: Path) -> None:
    function, arguments, keywords, terminal.verbose = pickle.loads((scratch / "call").read_bytes())
    if not terminal.verbose:
        terminal.stream = os.fdopen(os.dup(1), "w", errors="replace")
        log = os.open(scratch / "log", os.O_WRONLY)
        os.dup2(log, 1)
        os.dup2(log, 2)
    try:
        with terminal.recording() as remarks:
            outcome = (True, find_function(function)(*arguments, **keywords))
    except (UserError, OSError) as error:
        outcome = (False, error)
    except Exception:
        outcome = (False, RuntimeError(f"in a child process:\n{traceback.format_exc()}"))
    (scratch / "partial").write_bytes(pickle.dumps((*outcome, remarks)))
    (scratch / "partial").rename(scratch / "result")


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
