"""The one way to run a program: an argument list, no shell, and only the environment that we pass."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError

Argv = Iterable[str | os.PathLike[str]]
_TAIL_LINES = 40


def tool_environment(**extra: str) -> dict[str, str]:
    """Return what build tools may see of this machine: no flags, locale or time zone."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ}
    return {**kept, "LC_ALL": "C", "TZ": "UTC", **extra}


def start(argv: Argv, *, env: Mapping[str, str] | None = None, **options: Any) -> subprocess.Popen[bytes]:
    """Start a program and leave it running. Options are Popen's."""
    words = [os.fspath(word) for word in argv]
    if terminal.verbose:
        terminal.say("    $ " + shlex.join(words))
    try:
        return subprocess.Popen(words, env=tool_environment() if env is None else env, **options)
    except OSError as error:
        raise UserError(
            f"cannot run {words[0]}: {error.strerror}",
            "check that it is installed, and made for this machine",
        ) from None


def run(
    argv: Argv,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
    check: bool = True,
    fix: str = "run again with verbose=1 to see the whole command, and try that command by hand",
) -> subprocess.CompletedProcess[str]:
    """Run a program to its end and return what it printed. With check, a failure is a UserError."""
    words = [os.fspath(word) for word in argv]
    name = os.path.basename(words[0])
    pipe = subprocess.PIPE
    with start(words, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            printed = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            raise UserError(f"{name} did not finish within {timeout:g} s", fix) from None
        finally:
            process.kill()
    stdout, stderr = (text.decode(errors="replace") for text in printed)
    if check and process.returncode:
        raise UserError(f"{name} {ending(process.returncode)}\n{tail(stdout + stderr)}".rstrip(), fix)
    return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)


def ending(status: int) -> str:
    return f"was killed ({signal.strsignal(-status)})" if status < 0 else f"failed with status {status}"


def tail(text: str) -> str:
    return "\n".join("    " + line for line in text.strip().splitlines()[-_TAIL_LINES:])
