from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.config.matrix import Cell, find_matrix, load_matrix
from crossdeploy.core.digests import data_digest
from crossdeploy.core.errors import UserError
from crossdeploy.workflows.device.verify import verify_steps
from crossdeploy.workflows.nightly.cells import PlannedCell, conclude, plan_cells, shard_of
from crossdeploy.workflows.nightly.index import read_index, run_facts
from crossdeploy.workflows.nightly.reports import write_reports
from crossdeploy.workflows.nightly.stale import withdraw_stale

SUMMARY = "Build and verify the matrix in nightly.yaml, and write <out>/index.html"
MATRIX = Variable("matrix", "The matrix's file. Default: nightly.yaml")
PREVIOUS = Variable("previous", "An earlier run's index.json, to show what has changed")
VARIABLES = (MATRIX, PREVIOUS, Variable("shard", "K/N: build only the Kth of N parts", "1/1"))


def matrix_cells(session: Session) -> list[Cell]:
    project = session.catalog.project
    path = session.values.path("matrix") or find_matrix(project) or project / "nightly.yaml"
    return load_matrix(session.catalog, path)


def plan_matrix(session: Session, cells: Sequence[Cell]) -> list[PlannedCell]:
    """Plan each chosen bundle for each of these cells."""
    session.claim_build_dir()
    several_models = len({cell.model for cell in matrix_cells(session)}) > 1
    contents = [bundle.contents for bundle in session.chosen]
    return plan_cells(cells, contents, session.planner, session.request, several_models)


def previous_index(session: Session) -> dict[str, Any] | None:
    path = session.values.path("previous")
    return read_index(path) if path else None


def plan(session: Session) -> CommandJob:
    if chosen := [
        name for name in ("target", "model", "backend", "precision") if session.values.given.get(name)
    ]:
        raise UserError(
            f"nightly takes its {chosen[0]}s from the matrix", f"drop {chosen[0]}=, or use matrix=FILE"
        )
    request, cells, previous = session.request, matrix_cells(session), previous_index(session)
    mine = shard_of(cells, session.values["shard"])
    started = datetime.datetime.now(datetime.UTC)
    planned = plan_matrix(session, mine)
    bundles = [cell.plan for cell in planned if cell.plan]

    def run() -> bool:
        entries = [
            conclude(cell, session.failures, session.seconds, request, session.store) for cell in planned
        ]
        withdraw_stale(entries, planned, request.out_dir)
        shard = [int(number) for number in session.values["shard"].split("/")]
        matrix, facts = (
            data_digest([cell.axes for cell in cells]),
            run_facts(session.catalog.project, started),
        )
        return write_reports(entries, request.out_dir, previous, shard, matrix, facts)

    references = [step for bundle in bundles for step in verify_steps(bundle)]
    return CommandJob(run, bundles, references, tolerant=True)
