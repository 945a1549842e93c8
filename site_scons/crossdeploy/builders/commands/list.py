from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.config.documents import FOLDERS, Catalog
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError

SUMMARY = "List the boards, models and toolchains"


def plan(session: Session) -> CommandJob:
    def run() -> None:
        for kind in FOLDERS:
            rows = [(name, _description(session.catalog, kind, name)) for name in session.catalog.names(kind)]
            terminal.say(f"{kind.capitalize()}s:\n{terminal.table([*rows])}")

    return CommandJob(run)


def _description(catalog: Catalog, kind: str, name: str) -> str:
    try:
        return catalog.load(kind, catalog.find(kind, name)).get("description", "")
    except UserError as error:
        return f"(has a mistake: {error.place}: {error.cause.splitlines()[0]})"
