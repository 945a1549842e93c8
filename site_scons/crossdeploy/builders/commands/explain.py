from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.core import terminal
from crossdeploy.workflows.reports.explain import explain, plan_tree

SUMMARY = "Show where each of a board's settings and libraries comes from"


def plan(session: Session) -> CommandJob:
    trees = [(bundle, plan_tree(bundle)) for bundle in session.bundles()]
    return CommandJob(
        lambda: terminal.say("\n\n".join(explain(*pair) for pair in trees)), steps=[tree for _, tree in trees]
    )
