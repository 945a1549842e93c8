from __future__ import annotations

from crossdeploy.builders.commands.fetch import fetch_all, uses_matrix
from crossdeploy.builders.commands.nightly import MATRIX
from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.core import terminal
from crossdeploy.core.locations import shown

SUMMARY = "Pin all that the matrix needs in crossdeploy.lock; with target=, add or update that alone"
VARIABLES = (MATRIX,)


def plan(session: Session) -> CommandJob:
    fetch_all(session)
    lock = session.store.lock

    def run() -> None:
        for line in lock.write(keep_others=not uses_matrix(session)):
            terminal.say(line)
        terminal.say(f"locked: {shown(lock.path)}; commit it")

    return CommandJob(run)
