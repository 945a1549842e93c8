from __future__ import annotations

import select
import signal
import socket

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.device.connect import chosen_device, open_transport
from crossdeploy.device.server import FIRST_PORT, rpc_server
from crossdeploy.device.spec import parse_address
from crossdeploy.device.transport import failure_text
from crossdeploy.workflows.device.deploy import deploy, deployed_text, refuse_fallback
from crossdeploy.workflows.device.serve import client_lines

SUMMARY = "Deploy, start tvm_rpc on the device, forward its ports, and print how to connect"
VARIABLES = (
    Variable("port", "The first port to try", str(FIRST_PORT)),
    Variable("tracker", "HOST:PORT of a TVM tracker to register with"),
    Variable("key", "The name that clients ask for. Default with a tracker: the board's"),
    Variable(
        "listen", "An address of the device to listen on, in place of forwarding. Anyone there can run code"
    ),
)


def plan(session: Session) -> CommandJob:
    values = session.values
    if (port := values.integer("port", 1)) > 65535:
        raise UserError(f"port cannot be '{port}'", "give a number up to 65535")
    tracker = parse_address(values["tracker"], "tracker") if values["tracker"] else None
    bundle = session.bundle()
    if "tvm_rpc" in bundle.spec.omit:
        raise UserError(
            f"{bundle.name} has no tvm_rpc to start",
            "remove it from Bundle(omit=...) in the SConstruct",
            bundle.spec.place,
        )
    chosen_device(session.request.device, bundle.board)
    refuse_fallback(bundle)
    key = values["key"] or (bundle.board.name if tracker else "")
    # SCons keeps signals to itself, and would wait for ever for this job to end. This hears them too.
    signalled, signalling = socket.socketpair()
    signalling.setblocking(False)
    signal.set_wakeup_fd(signalling.detach())

    def run() -> None:
        transport = open_transport(session.request.device, bundle.board, session.store)
        placed = deploy(bundle, transport)
        terminal.say(deployed_text(placed, transport))
        with rpc_server(
            transport,
            placed.path,
            port=port,
            tracker=tracker,
            key=key,
            listen=values["listen"],
            echo=terminal.say,
        ) as server:
            lines = client_lines(bundle, server, tracker, key)
            terminal.say(f"\n{lines}\n\nserving: {server.host}:{server.port}, until Ctrl-C")
            while not select.select([signalled], [], [], 0.2)[0]:
                if server.watch.ended and not select.select([signalled], [], [], 0.2)[0]:
                    result = server.watch.result()
                    error = UserError(failure_text("tvm_rpc", result), "run the command again")
                    raise transport.connection_error(result) or error

    return CommandJob(run, [bundle])
