"""Runs a vendor's tool, whose exit status alone says little: with a time limit, and a log that is read."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.core import process
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_STOP_SECONDS = 5
_LINES_SHOWN = 12


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str
    backend: str
    folder: Path
    log: Path
    seconds: int

    def run(self, argv: Sequence[str | Path], env: Mapping[str, str], alarms: str) -> str:
        """Return what it printed. A line that matches `alarms` is a failure, whatever the status."""
        with self.log.open("ab", buffering=0) as log:
            log.write(os.fsencode(f"$ {shlex.join(map(str, argv))}\n"))
            start = log.tell()
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            with process.start(argv, env=env, cwd=self.folder, **streams) as child:
                try:
                    status: int | None = child.wait(self.seconds)
                except subprocess.TimeoutExpired:
                    status = None
                finally:
                    _stop(child)
        printed = _COLOUR.sub("", self.log.read_bytes()[start:].decode(errors="replace"))
        # Progress bars redraw their line.
        lines = [line.rstrip().rpartition("\r")[2] for line in printed.split("\n") if line.strip()]
        if status is None:
            fix = f"use fewer samples, or raise 'backends.{self.backend}.time_limit' in the board file"
            raise self.failure(f"did not finish within {self.seconds} s", lines, fix)
        if status:
            raise self.failure(process.ending(status), lines)
        if raised := [line for line in lines if re.search(alarms, line)]:
            raise self.failure(
                "went on after an error, so its result cannot be trusted", _told(raised) or lines
            )
        return printed

    def failure(self, what: str, lines: Sequence[str] = (), fix: str = "") -> UserError:
        quoted = process.tail("\n".join(line[:300] for line in _told(lines)[-_LINES_SHOWN:]))
        fix = fix or "if its log names a layer, list that layer in 'keep_on_cpu'; otherwise use backend=cpu"
        return UserError(f"{self.name} {what}\n{quoted}".rstrip(), f"{fix}\nits log is {shown(self.log)}")


def _told(lines: Sequence[str]) -> list[str]:
    """Leave out the frames of the tool's tracebacks, which would bury what it says."""
    kept, in_frames = [], False
    for line in lines:
        in_frames = "Traceback (most recent" in line or (in_frames and line.startswith(" "))
        if not in_frames and not line.startswith("During handling of"):
            kept.append(line)
    return list(dict.fromkeys(kept))


def _stop(child: subprocess.Popen[bytes]) -> None:
    """End it and what it started. It has no process group of its own, so that Ctrl-C reaches them all."""
    if child.poll() is not None:
        return
    family = [child.pid]
    for pid in family:
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                family += map(int, listing.read_text().split())
    for pid in family[1:]:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    child.terminate()  # gently, so that a container's client can pass it on
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_STOP_SECONDS)
    child.kill()
