from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.device.connect import chosen_device, open_transport
from crossdeploy.workflows.device.deploy import (
    deploy,
    deployed_text,
    load_modules,
    model_only_note,
    modules_note,
    refuse_fallback,
)

SUMMARY = "Check the device, send what changed, and switch over to the new bundle"
VARIABLES = (Variable("load_modules", "Also install and load the kernel modules, as root", switch=True),)


def plan(session: Session) -> CommandJob:
    bundle = session.bundle()
    chosen_device(session.request.device, bundle.board)
    refuse_fallback(bundle)
    loads = session.values.switch("load_modules")
    if loads and not bundle.board.kernel:
        raise UserError(f"{bundle.board.name} has no 'kernel' modules to load", "drop load_modules=1")

    def run() -> None:
        transport = open_transport(session.request.device, bundle.board, session.store)
        placed = deploy(bundle, transport)
        terminal.say(deployed_text(placed, transport))
        if bundle.board.kernel:
            terminal.say(load_modules(placed, transport) if loads else modules_note(placed))
        if bundle.model_only:
            terminal.say(model_only_note(bundle))

    return CommandJob(run, [bundle])
