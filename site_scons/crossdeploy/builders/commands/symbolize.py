from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.workflows.device.symbolize import SUFFIX, symbolize

SUMMARY = "Add functions and source lines to an ASan report or an Android tombstone"
VARIABLES = (
    Variable("log", "The file with the crash report"),
    Variable("symbols", f"A bundle's {SUFFIX}. Default: all of those in the folder for bundles"),
)


def plan(session: Session) -> CommandJob:
    log, symbols, out = session.values.path("log"), session.values.path("symbols"), session.request.out_dir
    if not log:
        raise UserError("no log= is given", "add log=FILE, with an ASan report or a tombstone")

    def run() -> None:
        archives = [symbols] if symbols else sorted(out.glob(f"*{SUFFIX}"))
        if not archives:
            raise UserError(f"{shown(out)} has no *{SUFFIX}", "name the crashed build's with symbols=FILE")
        terminal.say(symbolize(log, archives))

    return CommandJob(run)
