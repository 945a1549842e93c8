"""Takes away what an earlier night left for a cell that made nothing tonight, lest it pass for tonight's."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from crossdeploy.core.errors import UserError
from crossdeploy.core.files import remove
from crossdeploy.workflows.nightly.cells import PlannedCell
from crossdeploy.workflows.nightly.index import Entry, is_inside, read_index


def withdraw_stale(cells: Sequence[Entry], planned: Sequence[PlannedCell], out: Path) -> None:
    """Call it before the index in `out` is replaced: that alone knows the files of a cell with no plan."""
    try:
        earlier = read_index(out)["cells"]
    except UserError:
        earlier = []
    unbuilt = {cell["id"] for cell in cells if "bundle" not in cell}
    stale = {name for cell in earlier if cell["id"] in unbuilt for name in _files(cell)}
    for plan in (cell.plan for cell in planned if cell.plan and cell.id in unbuilt):
        stale |= {*_beside(plan.name), *(path.relative_to(out).as_posix() for path in plan.outputs)}
    # A cell that was built, but could not be verified, must not keep an earlier verdict either.
    unverified = (cell for cell in cells if "bundle" in cell and "verdict" not in cell)
    stale -= {name for cell in cells for name in _files(cell)}
    stale |= {f"{cell['bundle']['name']}.verify.json" for cell in unverified}
    for name in filter(is_inside, stale):
        remove(out / name)


def _files(cell: Entry) -> list[str]:
    bundle = cell.get("bundle")
    return [*_beside(bundle["name"]), *bundle["archives"]] if bundle else []


def _beside(name: str) -> list[str]:
    return [name, f"{name}.verify.json"]
