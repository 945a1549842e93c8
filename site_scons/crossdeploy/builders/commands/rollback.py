from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.core import terminal
from crossdeploy.device.connect import open_transport
from crossdeploy.workflows.device.deploy import refuse_fallback, roll_back

SUMMARY = "Switch the device back to the bundle's previous version"


def plan(session: Session) -> CommandJob:
    bundle = session.bundle()
    refuse_fallback(bundle)

    def run() -> None:
        transport = open_transport(session.request.device, bundle.board, session.store)
        terminal.say(f"rolled back: {roll_back(bundle, transport).path} on {transport.name}")

    return CommandJob(run)
