from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.core import terminal
from crossdeploy.workflows.reports.inspection import inspection

SUMMARY = "Show a model's inputs, outputs and operators, and which of them the back end takes"


def plan(session: Session) -> CommandJob:
    boards = session.boards() if session.values.items("target") else [session.planner.board("host")]
    plans = [(board, plan) for board in boards for plan in session.model_plans(board)]

    def run() -> bool:
        reports = [inspection(plan, board) for board, plan in plans]
        for text, _ in reports:
            terminal.say(f"\n{text}")
        return all(supported for _, supported in reports)

    return CommandJob(
        run, steps=[built.step for _, plan in plans for built in (plan.verdicts, *plan.job.splits)]
    )
