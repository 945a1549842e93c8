"""Starts a program under a debugger's stub on a device, and returns the command that attaches to it."""

from __future__ import annotations

import contextlib
import re
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.architectures import this_machine
from crossdeploy.config.board import Board
from crossdeploy.core import process
from crossdeploy.core.errors import UserError
from crossdeploy.device.host_tools import find_tool
from crossdeploy.device.qemu import Qemu
from crossdeploy.device.transport import (
    LOOPBACK,
    QUICK_SECONDS,
    Transport,
    failure_text,
    tethered,
    without_launcher,
)
from crossdeploy.device.watch import Watch

DEBUGGERS = ("gdb", "lldb")
_STUBS = {"gdb": ("gdbserver64", "gdbserver"), "lldb": ("lldb-server",)}
# QEMU's stub ignores gdb's request to interrupt, but stops at a SIGTRAP. This turns Ctrl-C into one.
_INTERRUPTER = """trap 'kill -TRAP $0; again=1' INT
again=1; while [ "$again" ]; do again=; read -r line; done"""
_ANDROID_TOOLS = "/data/local/tmp"


@dataclass(frozen=True, kw_only=True)
class Debuggee:
    board: Board
    bundle: Path  # here
    on_device: str
    program: str
    arguments: Sequence[str]
    symbols: Path  # holds .build-id/
    sources: Sequence[Path]
    sysroot: Path | None  # without one, the device's libraries are read over the connection

    @property
    def command(self) -> list[str]:
        return [*without_launcher(self.board, self.on_device, self.program), *self.arguments]

    @property
    def first_file(self) -> str:
        """Our copy of the file that the process starts in."""
        return without_launcher(self.board, self.bundle, self.program)[0]

    @property
    def library_folders(self) -> list[str]:
        return [str(self.bundle / folder) for folder in ("lib", "models")]


def find_debugger(kind: str, board: Board) -> str:
    names = {"lldb": ["lldb"], "gdb": ["gdb-multiarch", f"{board.arch.gnu_triple}-gdb"]}[kind]
    if kind == "gdb":
        # Debian's plain gdb knows only this machine's architecture. Other distributions' know them all.
        plain_will_do = board.arch.name == this_machine() or not Path("/etc/debian_version").exists()
        names += ["gdb"] if plain_will_do else []
    if found := find_tool(*names):
        return found
    cause = f"there is no {kind} for {board.arch.name} on PATH"
    raise UserError(cause, f"install one (on Debian: apt install {names[0]})")


@contextlib.contextmanager
def attached(
    transport: Transport, debuggee: Debuggee, kind: str, script: Path | None, scratch: Path
) -> Iterator[list[str]]:
    """Yield the debugger's command line, with the program stopped at its first instruction."""
    if isinstance(transport, Qemu):
        if kind == "lldb":
            raise UserError("under QEMU, only gdb finds the bundle's libraries", "drop debugger=lldb")
        debugger = find_debugger("gdb", debuggee.board)
        with _qemu_stub(transport, debuggee, scratch / "stub") as socket:
            yield _gdb(debugger, debuggee, transport.root, [f"target remote {socket}"], script)
        return
    if not transport.remote and kind != "lldb":
        start = ["unset environment", f"set args {shlex.join(debuggee.command[1:])}", "starti"]
        yield _gdb(find_debugger("gdb", debuggee.board), debuggee, Path("/"), start, script)
        return
    kind, stub = _find_stub(transport, [kind] if kind else DEBUGGERS)
    debugger = find_debugger(kind, debuggee.board)
    if kind == "gdb":
        # Over the connection itself: on a port, gdbserver listens on every interface, whatever it is told.
        words = ["env", "-i", stub, "--once", "-", *debuggee.command]
        pipe = shlex.join(transport.shell_command("exec " + shlex.join(words)))
        yield _gdb(debugger, debuggee, debuggee.sysroot, [f"target remote | exec {pipe}"], script)
    else:
        with _lldb_stub(transport, debuggee, stub) as port:
            yield _lldb(debugger, debuggee, port, script)


def _find_stub(transport: Transport, kinds: Sequence[str]) -> tuple[str, str]:
    names = {name: kind for kind in kinds for name in _STUBS[kind]}
    script = "".join(f"command -v {name}; " for name in names)
    found = transport.shell(
        f"PATH=$PATH:{_ANDROID_TOOLS}; {script} ls -r /usr/bin/lldb-server-* 2>/dev/null; true"
    )
    for path in found.splitlines():
        if kind := names.get(re.sub(r"-\d+$", "", path.rpartition("/")[2])):
            return kind, path
    raise UserError(
        f"{transport.name} has no {' or '.join(_STUBS[kind][-1] for kind in kinds)}",
        f"install one there (on Debian: apt install gdbserver); for a phone, push the NDK's\n"
        f"toolchains/llvm/prebuilt/*/lib/clang/*/lib/linux/ARCH/lldb-server to {_ANDROID_TOOLS}",
    )


@contextlib.contextmanager
def _qemu_stub(qemu: Qemu, debuggee: Debuggee, socket: Path) -> Iterator[Path]:
    # A socket file, since QEMU would open a port on every interface.
    command = [*qemu.prefix, "-g", str(socket), *debuggee.command]
    with (
        process.start(command, env={}, stdin=subprocess.DEVNULL, start_new_session=True) as child,
        tethered(["/bin/sh", "-c", _INTERRUPTER, str(child.pid)]),
    ):
        try:
            deadline = time.monotonic() + QUICK_SECONDS
            while not socket.exists():
                if child.poll() is not None or time.monotonic() > deadline:
                    fix = "check that the program starts with 'scons run program=NAME', or use a newer QEMU"
                    raise UserError("QEMU did not wait for the debugger", fix)
                time.sleep(0.02)
            yield socket
        finally:
            child.kill()


@contextlib.contextmanager
def _lldb_stub(transport: Transport, debuggee: Debuggee, stub: str) -> Iterator[int]:
    # --pipe makes it print the port that it chose.
    argv = [stub, "gdbserver", "--pipe", "1", f"{LOOPBACK}:0", "--", *debuggee.command]
    with transport.started(
        argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as child:
        watch = Watch(child, r"^(\d+)$")
        if not (match := watch.match("lldb-server", QUICK_SECONDS)):
            fix = "install an lldb-server that is built for this device, or use debugger=gdb"
            raise UserError(failure_text("lldb-server", watch.result()), fix)
        with transport.forward(int(match[1])) as port:
            yield port


def _gdb(
    program: str, debuggee: Debuggee, sysroot: Path | None, start: list[str], script: Path | None
) -> list[str]:
    settings = [
        f"set debug-file-directory {debuggee.symbols}",
        f"set solib-search-path {':'.join(debuggee.library_folders)}",
        f"set directories {':'.join(map(str, debuggee.sources))}",
        f"set sysroot {sysroot or 'target:'}",
        "set breakpoint pending on",  # libraries load after the first instruction
    ]
    words = [word for setting in settings for word in ("-iex", setting)]
    words += [word for command in start for word in ("-ex", command)]
    return [program, "-q", *words, *(["-batch", "-x", str(script)] if script else []), debuggee.first_file]


def _lldb(program: str, debuggee: Debuggee, port: int, script: Path | None) -> list[str]:
    commands = [
        shlex.join(["settings", "set", "target.debug-file-search-paths", str(debuggee.symbols)]),
        shlex.join(["settings", "set", "target.exec-search-paths", *debuggee.library_folders]),
        shlex.join(
            ["settings", "set", "target.source-map", *(w for s in debuggee.sources for w in (".", str(s)))]
        ),
        shlex.join(
            [
                "target",
                "create",
                *(["--sysroot", str(debuggee.sysroot)] if debuggee.sysroot else []),
                debuggee.first_file,
            ]
        ),
        f"gdb-remote {LOOPBACK}:{port}",
    ]
    words = [word for command in commands for word in ("-o", command)]
    return [program, *words, *(["--batch", "-s", str(script)] if script else [])]
