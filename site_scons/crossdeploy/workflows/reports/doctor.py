"""Checks this machine, and a board against its file. Nothing is downloaded."""

from __future__ import annotations

import dataclasses
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from crossdeploy.backends.registry import find_backend
from crossdeploy.config.board import Board
from crossdeploy.config.documents import Catalog
from crossdeploy.core.errors import UserError
from crossdeploy.core.terminal import size_text
from crossdeploy.device.adb import find_adb
from crossdeploy.device.connect import open_device, open_hardware
from crossdeploy.device.debugger import find_debugger
from crossdeploy.device.describe import board_keys
from crossdeploy.device.emulator import find_emulator
from crossdeploy.device.facts import DeviceFacts, read_facts
from crossdeploy.device.fitness import misfits
from crossdeploy.device.rpc import RunningServer, reach
from crossdeploy.device.spec import parse_device
from crossdeploy.device.ssh import find_ssh
from crossdeploy.device.versions import check_folder
from crossdeploy.native.toolchains import find_tools
from crossdeploy.provision.store import NotFetched, Store
from crossdeploy.workflows.device.symbolize import find_symbolizer

Level = Literal["ok", "absent", "problem"]  # absent: only some other work needs it
_ROOM_NEEDED = 2 * 10**9


@dataclass(frozen=True)
class Diagnosis:
    level: Level
    subject: str
    text: str
    fix: str = ""


def examine(
    catalog: Catalog, store: Store, boards: Sequence[Board], named: bool, device: str
) -> Iterator[Diagnosis]:
    """`boards` are those that were `named`, or else all that are known."""
    store = dataclasses.replace(store, dry=True)
    yield _check("downloads", "problem", lambda: _home(store))
    checks: dict[str, tuple[Level, Callable[[], object]]] = {}
    # A toolchain is tried with the board that needs least besides.
    for board in sorted(boards, key=lambda board: bool(board.sysroot or board.libc.bundled)):
        for subject, level, check in _needs(catalog, store, board):
            checks.setdefault(subject, (level if named else "absent", check))
    for subject, (level, check) in sorted(checks.items()):
        yield _check(subject, level, check)
    for subject, find in (("adb", find_adb), ("ssh", find_ssh), ("addr2line", find_symbolizer)):
        yield _check(subject, "absent", find)
    if named:
        for board in boards:
            if device or board.device:
                yield from _board_findings(store, board, device)
    elif device:
        yield _check(
            "device", "problem", lambda: _summary(read_facts(open_hardware(parse_device(device), store)))
        )


def _check(subject: str, level: Level, check: Callable[[], object]) -> Diagnosis:
    try:
        return Diagnosis("ok", subject, str(check()))
    except NotFetched as missing:
        return Diagnosis("ok", subject, f"the {missing} will be downloaded on first use")
    except UserError as error:
        return finding_from(level, subject, error)


def finding_from(level: Level, subject: str, error: UserError) -> Diagnosis:
    return Diagnosis(level, subject, error.cause + (f" ({error.place})" if error.place else ""), error.fix)


def _needs(catalog: Catalog, store: Store, board: Board) -> Iterator[tuple[str, Level, Callable[[], object]]]:
    def toolchain() -> str:
        compiler = find_tools(catalog, store, board).runtime
        return f"{compiler.kind} {compiler.version}"

    yield f"toolchain {board.toolchain.stem}", "problem", toolchain
    yield f"gdb for {board.arch.name}", "absent", lambda: find_debugger("gdb", board)
    if board.cpu.name != "native" and board.libc.kind != "bionic":
        yield f"QEMU for {board.arch.name}", "absent", lambda: find_emulator(store, board.arch)


def _home(store: Store) -> str:
    existing = next(folder for folder in (store.home, *store.home.parents) if folder.exists())
    fix = "set CROSSDEPLOY_HOME to another folder"
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UserError(f"cannot write to {existing}", fix)
    if (free := shutil.disk_usage(existing).free) < _ROOM_NEEDED:
        raise UserError(f"{store.home} has only {size_text(free)} free", f"free some space, or {fix}")
    return f"{store.home}, {size_text(free)} free"


def _summary(facts: DeviceFacts) -> str:
    keys = board_keys(facts, "the device")
    libc = f"Android API {facts.android_api}" if facts.android_api else f"glibc {facts.glibc or 'absent'}"
    return f"{keys['arch']}, {keys['cpu']}, {libc}, pages of {keys['page_size']} bytes"


def _board_findings(store: Store, board: Board, spec: str) -> Iterator[Diagnosis]:
    try:
        device = open_device(spec, board, store)
        if isinstance(device, RunningServer):
            reach(device.spec)
            yield Diagnosis(
                "ok", board.name, f"{device.name} answers; it has no shell, so nothing else is checked"
            )
        elif device.emulated:
            yield Diagnosis("ok", board.name, device.name)
        else:
            facts = read_facts(device)
            errors = list(misfits(board, board.system_libraries, facts, device.name))
            yield from (finding_from("problem", board.name, error) for error in errors)
            if not errors:
                yield Diagnosis("ok", board.name, f"{device.name} fits: {_summary(facts)}")
            for name in board.backends:
                for seen in find_backend(name).examine(board, device):
                    yield Diagnosis(seen.level, f"{name} back end", seen.text, seen.fix)
            yield _check("device folder", "problem", lambda: check_folder(device, board.device_dir))
    except NotFetched as missing:
        yield Diagnosis("ok", board.name, f"the {missing} will be downloaded on first use")
    except UserError as error:
        yield finding_from("problem", board.name, error)
