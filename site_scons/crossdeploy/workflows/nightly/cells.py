"""Plans each cell of the matrix, and says afterwards what became of it."""

from __future__ import annotations

import dataclasses
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossdeploy.config.matrix import Cell
from crossdeploy.config.request import Request
from crossdeploy.core.digests import file_digest
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import read_json
from crossdeploy.core.steps import Step
from crossdeploy.provision.store import Store
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.build.planner import Contents, Planner
from crossdeploy.workflows.build.publish import release_files
from crossdeploy.workflows.device.verify import verify_bundle, verify_steps

_PARTS = {"models": "models", "lib": "libraries", "bin": "programs", "libexec": "programs"}


@dataclass(frozen=True)
class PlannedCell:
    cell: Cell
    bundle: str = ""  # the name that the SConstruct gives it
    plan: BundlePlan | None = None
    error: UserError | None = None

    @property
    def id(self) -> str:
        return "-".join(filter(None, (self.bundle, *self.cell.axes.values())))

    @property
    def unavailable(self) -> bool:
        return self.error is not None and all(isinstance(error, Unavailable) for error in self.error.each())


def shard_of(cells: Sequence[Cell], shard: str) -> Sequence[Cell]:
    """Return one of N nearly equal runs of cells. Neighbours share a board, and so a runtime."""
    found = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UserError(f"shard cannot be '{shard}'", "write K/N with K from 1 to N, such as shard=2/4")
    index, count = int(found[1]), int(found[2])
    return cells[len(cells) * (index - 1) // count : len(cells) * index // count]


def plan_cells(
    cells: Sequence[Cell],
    bundles: Sequence[Contents],
    planner: Planner,
    request: Request,
    several_models: bool,
) -> list[PlannedCell]:
    """Where the matrix is silent, each bundle's own models and the SConstruct's defaults stand."""
    planned: dict[tuple[str, Cell], PlannedCell] = {}
    for cell in cells:
        own = dataclasses.replace(
            request,
            backend=cell.backend or request.backend,
            precision=cell.precision or request.precision,
            strict=True,
        )
        for contents in bundles:
            name = contents.spec.name
            if name and several_models:  # a named bundle's files would otherwise be the same for each
                spec = dataclasses.replace(contents.spec, name=f"{name}-{_as_name(cell.axes['model'])}")
                contents = dataclasses.replace(contents, spec=spec)
            planned.setdefault((name, cell), _plan_cell(cell, name, contents, planner, own))
    return list(planned.values())


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9.+-]", "-", text)


def _plan_cell(cell: Cell, name: str, contents: Contents, planner: Planner, request: Request) -> PlannedCell:
    try:
        (board,), models = planner.load([cell.target], [cell.model] if cell.model else contents.models)
        # One cell's bad model must not hold up the runtime that other cells share.
        plan = planner.plan(board, models, request, models_first=False, contents=contents)
    except UserError as error:
        return PlannedCell(cell, name, error=error)
    return PlannedCell(cell, name, plan)


def _seconds_of(steps: Sequence[Step], seconds: Mapping[Path, float]) -> float:
    """Return the time of these steps and all that they need. Cells that share a step each count it."""
    found = {step.folder: step for step in steps}
    pending = list(steps)
    while pending:
        further = {need.folder: need for need in pending.pop().needs if need.folder not in found}
        found |= further
        pending += further.values()
    return sum(seconds.get(folder, 0) for folder in found)


def conclude(
    planned: PlannedCell,
    failures: Mapping[Path, UserError],
    seconds: Mapping[Path, float],
    request: Request,
    store: Store,
) -> dict[str, Any]:
    """Verify a cell that was built, and return its entry in the index."""
    cell, plan = planned.cell, planned.plan
    entry: dict[str, Any] = {**cell.axes, "id": planned.id, "optional": cell.optional}
    entry |= {"name": planned.bundle} if planned.bundle else {}
    if not plan:
        return entry | {
            "status": "unavailable" if planned.unavailable else "failed",
            "message": str(planned.error),
        }
    entry["seconds"] = {"build": round(_seconds_of([*plan.steps, *verify_steps(plan)], seconds), 1)}
    references = [step.folder for step in verify_steps(plan)]
    if failed := [failures[folder] for folder in (plan.folder, *references) if folder in failures]:
        return entry | {"status": "failed", "message": str(failed[0])}
    entry["bundle"] = _describe(plan)
    started = time.monotonic()
    try:
        verdict = verify_bundle(plan, request, store)
    except UserError as error:
        return entry | {"status": "failed", "message": str(error)}
    entry["seconds"]["verify"] = round(time.monotonic() - started, 1)
    lines = [f"{name}: {agreement.summary}" for name, agreement in verdict.models.items()]
    lines += [f"test passed: {test}" for test in verdict.tests]
    lines += [
        verdict.reason,
        verdict.fix and f"fix: {verdict.fix}",
        verdict.where and f"run on {verdict.where}",
    ]
    return entry | {
        "status": verdict.status,
        "message": "\n".join(dict.fromkeys(filter(None, lines))),
        "verdict": dataclasses.asdict(verdict),
    }


def _describe(plan: BundlePlan) -> dict[str, Any]:
    manifest = read_json(plan.folder / "manifest.json")
    parts: Counter[str] = Counter()
    for name in manifest["files"]:
        parts[_PARTS.get(name.partition("/")[0], "other")] += (plan.folder / name).stat().st_size
    out, main = plan.folder.parent, release_files(plan)[0]
    return {
        "name": plan.name,
        "archive": main.relative_to(out).as_posix(),
        "archives": {path.relative_to(out).as_posix(): file_digest(path) for path in plan.outputs},
        "size": main.stat().st_size if plan.outputs else parts.total(),
        "parts": dict(parts),
        "notices": [model.model.notice for model in plan.models if model.model.notice],
        **{key: manifest[key] for key in ("libraries", "files", "tools", "waivers")},
    }
