from __future__ import annotations

import contextlib

from crossdeploy.builders.commands.nightly import MATRIX, matrix_cells, plan_matrix
from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.config.matrix import find_matrix
from crossdeploy.core import terminal
from crossdeploy.core.errors import Unavailable, raise_all
from crossdeploy.device.qemu import fetch_emulation

SUMMARY = "Download all that the matrix (or target= and model=) needs, for offline=1"
VARIABLES = (MATRIX,)


def uses_matrix(session: Session) -> bool:
    """The command line wins over the matrix, and the matrix over an SConstruct's defaults."""
    values = session.values
    if not values["target"]:
        return True
    typed = any(values.given.get(name) for name in ("target", "model"))
    return not typed and bool(values["matrix"] or find_matrix(session.catalog.project))


def fetch_all(session: Session) -> None:
    """Planning a bundle fetches all that building it takes."""
    if not uses_matrix(session):
        bundles = session.bundles()
    else:
        planned = plan_matrix(session, matrix_cells(session))
        excused = [cell for cell in planned if cell.error and cell.unavailable and cell.cell.optional]
        errors = {str(cell.error): cell.error for cell in planned if cell.error and cell not in excused}
        raise_all(list(errors.values()))
        for cell in excused:
            terminal.say(f"unavailable (optional): {cell.id}")
        bundles = [cell.plan for cell in planned if cell.plan]
    for board in {bundle.board.name: bundle.board for bundle in bundles}.values():
        # A bundle that cannot be emulated still builds, and is then reported as not run.
        with contextlib.suppress(Unavailable):
            if board.cpu.name != "native":
                fetch_emulation(session.store, board)


def plan(session: Session) -> CommandJob:
    fetch_all(session)
    return CommandJob(
        lambda: terminal.say(f"fetched: everything is in {session.store.home}; offline=1 now builds it")
    )
