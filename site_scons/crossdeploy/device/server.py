"""Starts a bundle's tvm_rpc on a device, and makes it reachable from this machine."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.device.transport import (
    LOOPBACK,
    LOOPBACK_NAMES,
    QUICK_SECONDS,
    ProgramFailed,
    Transport,
    failure_text,
    free_port,
)
from crossdeploy.device.watch import Watch

FIRST_PORT = 9090
_PORTS_SEARCHED = 100
_ATTEMPTS = 5


@dataclass(frozen=True, kw_only=True)
class Server:
    host: str  # as this machine reaches it, unless the server listens on the device's own network
    port: int
    watch: Watch  # `watch.result()` waits for the server to end


@contextlib.contextmanager
def rpc_server(
    transport: Transport,
    bundle: os.PathLike[str] | str,
    *,
    port: int = FIRST_PORT,
    tracker: tuple[str, int] | None = None,
    key: str = "",
    listen: str = "",
    echo: Callable[[str], None] | None = None,
) -> Iterator[Server]:
    """Serve from a bundle that is on the device, on the first free port from `port`, until the block ends.

    The server stays on the device's loopback, and its port and the tracker's are forwarded. With `listen`, it
    listens on that address instead and nothing is forwarded. `echo` gets each line that the server prints.
    """
    forwarded = transport.remote and not listen
    argv = [*transport.program(bundle, "tvm_rpc"), "server", f"--host={listen or LOOPBACK}"]
    argv += [f"--key={key}"] if key else []
    with contextlib.ExitStack() as to_tracker:
        if tracker:
            host, number = to_tracker.enter_context(transport.reverse(*tracker)) if forwarded else tracker
            argv.append(f"--tracker=[{host}]:{number}" if ":" in host else f"--tracker={host}:{number}")
            if not listen:
                argv.append(f"--custom-addr={LOOPBACK}")
                if tracker[0] not in LOOPBACK_NAMES:
                    terminal.warn(
                        "only clients on this machine can reach the server; for others, add listen=0.0.0.0"
                    )
        for _ in range(_ATTEMPTS):
            with _listening(transport, argv, port, echo) as (port, watch), contextlib.ExitStack() as tunnel:
                if not forwarded:
                    yield Server(host=listen or LOOPBACK, port=port, watch=watch)
                    return
                # A tracker hands out the server's own port number, so the forward must have it too.
                if free_port(port) or not tracker:
                    here = tunnel.enter_context(transport.forward(port, free_port(port)))
                    yield Server(host=LOOPBACK, port=here, watch=watch)
                    return
            port = next(filter(free_port, range(port + 1, 65536)), port)
    raise UserError(
        f"found no port that is free both here and on {transport.name}", "choose others with port="
    )


@contextlib.contextmanager
def _listening(
    transport: Transport, argv: list[str], port: int, echo: Callable[[str], None] | None
) -> Iterator[tuple[int, Watch]]:
    ports = [f"--port={port}", f"--port-end={min(port + _PORTS_SEARCHED - 1, 65535)}"]
    with transport.started([*argv, *ports], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        watch = Watch(child, r"listening on \S+:(\d+)", echo)
        if not (match := watch.match("tvm_rpc", QUICK_SECONDS)):
            result = watch.result()
            fix = "run 'scons doctor' with the same variables to check the device"
            raise transport.connection_error(result) or ProgramFailed(failure_text("tvm_rpc", result), fix)
        yield int(match[1]), watch
