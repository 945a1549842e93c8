"""What every way of reaching a device offers: run a program, push and pull files, forward a port."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from crossdeploy.config.board import Board
from crossdeploy.core import process
from crossdeploy.core.errors import UserError

LOOPBACK = "127.0.0.1"
LOOPBACK_NAMES = (LOOPBACK, "localhost")
QUICK_SECONDS = 60  # for a call that computes nothing
_SLOWEST_BYTES_PER_SECOND = 100_000
LARGEST_PULL = 100_000_000  # sets the time limit of a pull, whose size is not known beforehand
OUTPUT_STARTS = "crossdeploy-output"  # whatever comes before this line is a login script's
_STOP_SECONDS = 5
_DISK_FULL = "No space left on device|quota exceeded|Wrote only|short write"

# Neither ssh nor adb ends a program when its connection goes, so the program ends with its standard input.
_SUPERVISED = """exec 3<&0
env -i {command} </dev/null 3<&- &
child=$!
trap 'kill $child; wait $child' HUP INT TERM
(trap '' HUP; read -r line <&3; kill $child; sleep 3 3<&-; kill -9 $child) >/dev/null 2>&1 &
watcher=$!
wait $child
status=$?
kill -9 $watcher 2>/dev/null
exit $status"""


def transfer_seconds(size: int) -> int:
    return QUICK_SECONDS + size // _SLOWEST_BYTES_PER_SECOND


def free_port(wanted: int = 0) -> int:
    """Return the wanted port of this machine's loopback, or any if none is wanted; 0 if it is taken."""
    try:
        with socket.create_server((LOOPBACK, wanted)) as listener:
            return int(listener.getsockname()[1])
    except OSError:
        return 0


def failure_text(program: str, result: subprocess.CompletedProcess[str]) -> str:
    """Say how a program on a device ended. The device's shell reports a signal as 128 more than it."""
    killed = result.returncode - 128 in signal.valid_signals()
    ending = process.ending(128 - result.returncode if killed else result.returncode)
    return f"{program} {ending}\n{process.tail(result.stdout + result.stderr)}".rstrip()


def without_launcher(board: Board, bundle: os.PathLike[str] | str, name: str) -> list[str]:
    """Return the words that start a bundle's program with no exec, which some tools cannot follow."""
    folder = os.fspath(bundle)
    if not board.libc.bundled:
        return [f"{folder}/bin/{name}"]
    loader = [f"{folder}/lib/{board.arch.loader}", "--inhibit-cache", "--library-path", "$ORIGIN/../lib"]
    return [*loader, f"{folder}/libexec/{name}"]


class ProgramFailed(UserError):
    """The device was reached, and the bundle did not work on it."""


class Device:
    """Anything that device= can name."""

    name: str  # for people
    emulated = False  # if so, its times mean nothing


class Transport(Device, ABC):
    """A device with a POSIX shell and a file system. Paths on it are strings, and paths here are `Path`s."""

    remote = True  # else it shares this machine's files and ports
    default_folder: str  # for deployed bundles; a relative one starts where the shell does

    @abstractmethod
    def shell_command(self, script: str) -> list[str]:
        """Return the command that, run on this machine, runs a script on the device."""

    @abstractmethod
    def push(self, folder: Path, names: Sequence[str], destination: str) -> None:
        """Copy these files of a folder, under the same relative names, into a folder that exists."""

    @abstractmethod
    def pull(self, path: str, destination: Path) -> None:
        """Copy one file from the device, following links."""

    @abstractmethod
    def forward(self, port: int, local_port: int = 0) -> AbstractContextManager[int]:
        """Yield a port on this machine's loopback that leads to a port on the device's."""

    @abstractmethod
    def reverse(self, host: str, port: int) -> AbstractContextManager[tuple[str, int]]:
        """Yield the address at which the device reaches what this machine knows as host:port."""

    def connection_error(self, result: subprocess.CompletedProcess[str]) -> UserError | None:
        """Explain a failure if it is the connection's, and not the script's."""
        return None

    def program(self, bundle: os.PathLike[str] | str, name: str) -> list[str]:
        """Return the words that start bin/<name> of a bundle on the device."""
        return [f"{os.fspath(bundle)}/bin/{name}"]

    def loader_command(self, loader: str, variables: Mapping[str, str]) -> list[str]:
        """Return the words that start one of the board's loaders with variables that only it sees."""
        return [*(f"{name}={value}" for name, value in variables.items()), loader]

    def shell(self, script: str, *, timeout: float = QUICK_SECONDS) -> str:
        """Run a script that must succeed, and return what it printed."""
        # In braces, the shell reads it all before it starts: a cut connection cannot run half of it.
        whole = f"{{ echo {OUTPUT_STARTS}\n{script}\n}} </dev/null\n"
        printed = self.call(self.shell_command("exec sh"), timeout=timeout, stdin=os.fsencode(whole))
        return printed.partition(OUTPUT_STARTS + "\n")[2]

    def call(self, argv: Sequence[str], *, timeout: float = QUICK_SECONDS, stdin: bytes = b"") -> str:
        """Run one of this machine's programs that talks to the device. The user's keys and settings apply."""
        fix = f"check that {self.name} is switched on and connected"
        result = process.run(argv, env=os.environ, stdin=stdin, timeout=timeout, check=False, fix=fix)
        self.check(result)
        return result.stdout

    def check(self, result: subprocess.CompletedProcess[str]) -> None:
        if not result.returncode:
            return
        printed = result.stderr.strip() or result.stdout
        if re.search(_DISK_FULL, printed):
            fix = "free some space there, or set 'device_dir' in the board file to a folder on another disk"
            raise UserError(f"the disk of {self.name} is full", fix)
        raise self.connection_error(result) or UserError(
            f"a command on {self.name} {process.ending(result.returncode)}\n{process.tail(printed)}".rstrip(),
            "check that you may write to the bundle's folder there, or set 'device_dir' in the board file",
        )

    @contextlib.contextmanager
    def started(self, argv: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        """Run a program with an empty environment until the block ends. Options are Popen's."""
        command = self.shell_command(_SUPERVISED.format(command=shlex.join(argv)))
        with tethered(command, **options) as child:
            yield child

    def run(self, argv: Sequence[str], *, timeout: float) -> subprocess.CompletedProcess[str]:
        """Run a program to its end, with an empty environment. Its failure is the caller's to judge."""
        with self.started(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
            result = self.finish(child, timeout)
        if result.returncode == 128 + signal.SIGINT:
            raise UserError("interrupted", "run the command again")
        if result.returncode and (error := self.connection_error(result)):
            raise error
        return result

    def finish(self, child: subprocess.Popen[bytes], timeout: float) -> subprocess.CompletedProcess[str]:
        try:
            stdout, stderr = (
                (text or b"").decode(errors="replace") for text in child.communicate(None, timeout)
            )
        except subprocess.TimeoutExpired:
            fix = "check that it is still connected, and not short of memory"
            raise UserError(f"{self.name} did not finish within {timeout:g} s", fix) from None
        return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)


@contextlib.contextmanager
def tethered(argv: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command that ends when its standard input does: with the block, or with this process."""
    read_end, write_end = os.pipe()
    with (
        open(read_end, "rb") as stdin,
        open(write_end, "wb") as tether,
        process.start(argv, env=os.environ, stdin=stdin, **options) as child,
    ):
        try:
            yield child
        finally:
            tether.close()
            try:
                child.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
