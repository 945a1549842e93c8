"""device=qemu: this machine's files and ports, with the bundle's programs emulated as the board's CPU."""

from __future__ import annotations

import os
from collections.abc import Mapping

from crossdeploy.bundle.board_libraries import BoardLibraries
from crossdeploy.config.board import Board
from crossdeploy.core.errors import Unavailable
from crossdeploy.device.emulated_root import emulated_root
from crossdeploy.device.emulator import emulated_cpu, find_emulator
from crossdeploy.device.local import Local
from crossdeploy.device.transport import without_launcher
from crossdeploy.provision.store import Store


class Qemu(Local):
    """`prefix` goes before any of the board's programs. `program()` also knows a bundle's launchers."""

    emulated = True

    def __init__(self, board: Board, store: Store) -> None:
        super().__init__(store)
        if board.libc.kind == "bionic":
            cause = f"{board.name} needs Android's own libraries, which only a phone has"
            raise Unavailable(cause, "connect one, and add device=adb")
        self.emulator = find_emulator(store, board.arch)
        cpu = emulated_cpu(self.emulator, board.cpu)
        self.name = f"QEMU as {board.cpu.name}" + (f" ({cpu.note})" if cpu.note else "")
        self.root = emulated_root(store.home, board.arch, BoardLibraries.fetch(store, board).by_name())
        self._board = board
        # conda-forge's QEMU follows an exec by starting itself again, with its variables but not its flags.
        self._follows_exec = "execve" in self.emulator.name
        settings = {
            "QEMU_CPU": cpu.option,
            "QEMU_LD_PREFIX": self.root,
            "ASAN_OPTIONS": "detect_leaks=0",  # the leak check needs ptrace, which QEMU lacks
            **({"QEMU_EXECVE": self.emulator} if self._follows_exec else {}),
        }
        self.prefix = ["/usr/bin/env", *(f"{k}={v}" for k, v in settings.items()), str(self.emulator)]

    def program(self, bundle: os.PathLike[str] | str, name: str) -> list[str]:
        if self._board.libc.bundled and not self._follows_exec:
            return [*self.prefix, *without_launcher(self._board, bundle, name)]
        return [*self.prefix, *super().program(bundle, name)]

    def loader_command(self, loader: str, variables: Mapping[str, str]) -> list[str]:
        # In QEMU's own environment, the variables would act on this machine's loader.
        settings = [word for name, value in variables.items() for word in ("-E", f"{name}={value}")]
        of_the_board = self.root / loader.lstrip("/")
        return [*self.prefix, *settings, str(of_the_board) if of_the_board.exists() else loader]


def fetch_emulation(store: Store, board: Board) -> None:
    """Download what device=qemu needs for a board, and run none of it."""
    if board.libc.kind != "bionic":
        find_emulator(store, board.arch)
        BoardLibraries.fetch(store, board)
