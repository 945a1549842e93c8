from __future__ import annotations

from pathlib import Path

from crossdeploy.builders.commands.nightly import PREVIOUS, previous_index
from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core.errors import UserError
from crossdeploy.workflows.nightly.index import INDEX, merge
from crossdeploy.workflows.nightly.reports import write_reports
from crossdeploy.workflows.nightly.stale import withdraw_stale

SUMMARY = "Join the archives and reports of a sharded nightly run"
VARIABLES = (Variable("shards", "The shards' output folders, or one folder that holds them"), PREVIOUS)


def plan(session: Session) -> CommandJob:
    given = [Path(name).expanduser() for name in session.values.items("shards")]
    if not given:
        raise UserError("no shards= is given", "add shards=FOLDER,FOLDER with each shard's output folder")
    folders = [inner for folder in given for inner in sorted(folder.glob(f"*/{INDEX}")) or [folder]]
    out, previous = session.request.out_dir, previous_index(session)

    def run() -> bool:
        cells, facts = merge(folders, out)
        withdraw_stale(cells, (), out)
        return write_reports(cells, out, previous, facts=facts)

    return CommandJob(run)
