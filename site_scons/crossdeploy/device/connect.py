"""Turns device= into a device."""

from __future__ import annotations

from crossdeploy.config.architectures import this_machine
from crossdeploy.config.board import Board
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.device.adb import Adb
from crossdeploy.device.local import Local
from crossdeploy.device.plugin import PluginTransport
from crossdeploy.device.qemu import Qemu
from crossdeploy.device.rpc import RunningServer
from crossdeploy.device.spec import FORMS, DeviceSpec, parse_device
from crossdeploy.device.ssh import Ssh
from crossdeploy.device.transport import Transport
from crossdeploy.provision.store import Store


def chosen_device(spec: str, board: Board) -> DeviceSpec | None:
    """Read device=, or else the board's own. Commands call this first, so that a slip costs no build."""
    if spec:
        return parse_device(spec)
    return parse_device(board.device, board.document["device"].place) if board.device else None


def open_device(spec: str, board: Board, store: Store) -> Transport | RunningServer:
    """An empty spec means the board's own default. `Unavailable` says that there is nothing to run on."""
    if parsed := chosen_device(spec, board):
        if parsed.kind in ("rpc", "tracker"):
            return RunningServer(parsed)
        return Qemu(board, store) if parsed.kind == "qemu" else open_hardware(parsed, store)
    if board.cpu.name == "native":
        return Local(store)
    try:
        return Qemu(board, store)
    except Unavailable:
        if board.arch.name != this_machine() or board.libc.kind == "bionic":
            raise
        return Local(store)


def open_transport(spec: str, board: Board, store: Store) -> Transport:
    """Like `open_device`, for work that an RPC server cannot do."""
    device = open_device(spec, board, store)
    if isinstance(device, RunningServer):
        raise _needs_shell(device.spec)
    return device


def open_hardware(spec: DeviceSpec, store: Store) -> Transport:
    """Open a real machine, for which there need be no board file yet."""
    if spec.kind == "local":
        return Local(store)
    if spec.kind == "adb":
        return Adb(spec.key)
    if spec.kind == "ssh":
        return Ssh(spec.text, spec.user, spec.host, spec.port)
    if spec.kind not in FORMS:
        return PluginTransport(spec)
    raise _needs_shell(spec)


def _needs_shell(spec: DeviceSpec) -> UserError:
    cause = f"this command needs a shell on the board, and {spec.text} has none"
    return UserError(cause, "use device=ssh://[USER@]HOST or device=adb")
