from __future__ import annotations

import dataclasses

from crossdeploy.backends.registry import find_backend
from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.config.request import PRECISIONS
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.workflows.reports.precisions import Candidate, comparison, plan_candidate

SUMMARY = "Show a model's size, latency and agreement at each precision"


def plan(session: Session) -> CommandJob:
    boards = session.boards() if session.values.items("target") else [session.planner.board("host")]
    models = session.models()
    if len(boards) > 1 or len(models) > 1:
        raise UserError("compare works with one board and one model", "give target= and model= one name each")
    session.claim_build_dir()
    candidates: dict[str, Candidate | UserError] = {}
    planned = False
    backend = session.request.backend or boards[0].default_backend
    for precision in filter(find_backend(backend).precisions.__contains__, PRECISIONS):
        try:
            bundle = session.planner.plan(
                boards[0], models, dataclasses.replace(session.request, precision=precision)
            )
        except UserError as error:
            candidates[precision] = error
            continue
        for fallback in bundle.fallbacks if not planned else ():
            terminal.say(str(fallback))
        candidates[precision], planned = plan_candidate(bundle, session.store), True
    if not planned:
        raise next(error for error in candidates.values() if isinstance(error, UserError))

    def run() -> bool:
        text, complete = comparison(candidates, session.failures, session.request, session.store)
        terminal.say(f"\n{text}")
        return complete

    steps = [step for item in candidates.values() if isinstance(item, Candidate) for step in item.steps]
    return CommandJob(run, steps=steps, tolerant=True)
