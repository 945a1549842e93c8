from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.workflows.release.reproduce import reproduce

SUMMARY = "Build twice with no cache, in different environments, and compare the bytes"


def plan(session: Session) -> CommandJob:
    session.boards()  # a mistake in a file is reported now, not from within the first build
    request = session.request
    return CommandJob(
        lambda: reproduce(session.catalog.project, session.values.given, (request.build_dir, request.out_dir))
    )
