from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.workflows.reports.doctor import examine, finding_from

SUMMARY = "Check this machine and, with device=, the board against its file"


def plan(session: Session) -> CommandJob:
    named = bool(session.values["target"])
    boards = session.boards() if named else []

    def run() -> bool:
        findings = []
        for name in () if named else session.catalog.names("board"):
            try:
                boards.append(session.planner.board(name))
            except UserError as error:
                findings.append(finding_from("absent", f"board {name}", error))
        findings += examine(session.catalog, session.store, boards, named, session.request.device)
        rows: list[tuple[str, ...]] = []
        for finding in findings:
            first, *rest = (finding.text + (f"\nfix: {finding.fix}" if finding.fix else "")).splitlines()
            rows += [(finding.level, finding.subject, first), *(("", "", line) for line in rest)]
        terminal.say(terminal.table(rows))
        return all(finding.level != "problem" for finding in findings)

    return CommandJob(run)
