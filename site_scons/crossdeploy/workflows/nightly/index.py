"""index.json: what became of each cell. The other reports are made from it alone."""

from __future__ import annotations

import datetime
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crossdeploy.core import process
from crossdeploy.core.digests import path_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, replacing
from crossdeploy.core.locations import shown
from crossdeploy.core.terminal import size_text

FORMAT = 1
INDEX = "index.json"
MAX_BYTES = 256 << 20
STATUSES = ("passed", "not run", "unavailable", "failed")
Entry = dict[str, Any]
_CELL_KEYS = {"id", "status", "message", "optional", "target", "model", "backend", "precision"}
_BUNDLE_KEYS = {
    "name",
    "archive",
    "archives",
    "size",
    "parts",
    "notices",
    "libraries",
    "files",
    "tools",
    "waivers",
}


def fails_the_run(cell: Entry) -> bool:
    return cell["status"] == "failed" or (cell["status"] == "unavailable" and not cell["optional"])


def first_with_message(cells: Sequence[Entry]) -> dict[str, Entry]:
    """Return the cell that states each message in full. One fault often stops many cells."""
    first: dict[str, Entry] = {}
    for cell in sorted(cells, key=lambda cell: not fails_the_run(cell)):
        first.setdefault(cell["message"], cell)
    return first


def run_facts(project: Path, started: datetime.datetime) -> dict[str, Any]:
    """Return when a run began, how long it has taken, and the project's commit if it is under Git."""
    commit = ""
    if shutil.which("git"):
        argv = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        commit = process.run(argv, cwd=project, env=os.environ, check=False).stdout.strip()
    seconds = (datetime.datetime.now(datetime.UTC) - started).total_seconds()
    return {"commit": commit, "date": f"{started:%Y-%m-%d %H:%M} UTC", "seconds": round(seconds, 1)}


def _joined_facts(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Shards run side by side, so the whole takes as long as the slowest."""
    if not runs:
        return {}
    return {
        "commit": ", ".join(dict.fromkeys(run["commit"] for run in runs)),
        "date": min(run["date"] for run in runs),
        "seconds": max(run["seconds"] for run in runs),
    }


def duration_text(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def is_inside(name: str) -> bool:
    """Say whether a name from an index, which may come from elsewhere, stays inside its folder."""
    return {"", ".", ".."}.isdisjoint(name.split("/"))


def read_index(path: Path) -> dict[str, Any]:
    path = path / INDEX if path.is_dir() else path
    fix = "give the index.json that 'scons nightly' wrote, or its folder"
    try:
        index = read_json(path) if path.stat().st_size <= MAX_BYTES else None
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"cannot read this index: {getattr(error, 'strerror', error)}", fix, shown(path)
        ) from None
    if isinstance(index, dict) and index.get("format") not in (FORMAT, None):
        raise UserError(f"this index has format {index['format']}", "upgrade crossdeploy", shown(path))
    cells = index.get("cells") if isinstance(index, dict) and "shard" in index else None
    if not index or not isinstance(cells, list) or not all(map(_is_cell, cells)):
        raise UserError("this is not a nightly index", fix, shown(path))
    return index


def _is_cell(cell: object) -> bool:
    if not (isinstance(cell, dict) and cell.keys() >= _CELL_KEYS and cell["status"] in STATUSES):
        return False
    return "bundle" not in cell or (
        isinstance(cell["bundle"], dict) and cell["bundle"].keys() >= _BUNDLE_KEYS
    )


def merge(folders: Sequence[Path], out: Path) -> tuple[list[Entry], dict[str, Any]]:
    """Return the cells and the facts of all shards, with their archives checked and gathered in `out`."""
    shards = sorted(((read_index(folder), folder) for folder in folders), key=lambda pair: pair[0]["shard"])
    found = [index["shard"] for index, _ in shards]
    count = found[0][1]
    if found != [[number, count] for number in range(1, count + 1)]:
        listed = ", ".join(f"{number}/{of}" for number, of in found)
        raise UserError(
            f"these are not all the shards of one run: {listed}", f"give each of the {count} once"
        )
    if len({index.get("matrix") for index, _ in shards}) > 1:
        raise UserError("these shards were built from different matrices", "build all from one nightly.yaml")
    for index, folder in shards:
        for cell in index["cells"]:
            for name, digest in cell.get("bundle", {}).get("archives", {}).items():
                _gather(
                    folder if folder.is_dir() else folder.parent,
                    name if is_inside(name) else Path(name).name,
                    digest,
                    out,
                )
    cells = [cell for index, _ in shards for cell in index["cells"]]
    return cells, _joined_facts([index["run"] for index, _ in shards if index.get("run")])


def _gather(folder: Path, name: str, digest: str, out: Path) -> None:
    if path_digest(folder / name) != digest:
        raise UserError(
            "this archive is missing, or not the one in its index",
            "copy the shard again",
            shown(folder / name),
        )
    if path_digest(out / name) != digest:
        with replacing(out / name) as fresh:
            shutil.copyfile(folder / name, fresh)


def changes(cell: Entry, before: Entry | None) -> list[str]:
    """Return what is different about a cell since an earlier run, in words."""
    if before is None:
        return ["new in the matrix"]
    found = [f"was {before['status']}"] if before["status"] != cell["status"] else []
    new, old = cell.get("bundle"), before.get("bundle")
    if not (new and old):
        return found
    if growth := new["size"] - old["size"]:
        found.append(f"archive {size_text(abs(growth))} {'larger' if growth > 0 else 'smaller'}")
    for tool in sorted(new["tools"] | old["tools"]):
        if new["tools"].get(tool) != old["tools"].get(tool):
            found.append(f"{tool} {old['tools'].get(tool, '(none)')} to {new['tools'].get(tool, '(none)')}")
    for name in sorted((new["files"] | old["files"]).keys() - {"sbom.cdx.json"}):
        if new["files"].get(name) != old["files"].get(name):
            how = (
                "added" if name not in old["files"] else "removed" if name not in new["files"] else "changed"
            )
            found.append(f"{name} {how}")
    if not found and new["archives"].get(new["archive"]) != old["archives"].get(old["archive"]):
        found.append("the manifest or the archive's times changed")
    return found
