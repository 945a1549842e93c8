"""Says what a step read and why it is out of date, for --tree and --debug=explain."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from crossdeploy.core.digests import folder_digests, path_digest
from crossdeploy.core.execution import input_digests
from crossdeploy.core.files import read_json_or_none
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Step


def files_read(step: Step) -> list[Path]:
    """Return the files that a step's arguments name, and those that it was seen to read last time."""
    record = read_json_or_none(step.record) or {}
    paths = dict.fromkeys([*step.paths, *map(Path, record.get("also_read", ()))])
    return [path for path in paths if path.exists()]


def _changed(digests: Mapping[str, str]) -> list[str]:
    return [shown(path) for path, digest in digests.items() if path_digest(Path(path)) != digest]


def why_stale(step: Step) -> list[str]:
    record = read_json_or_none(step.record)
    if not record or not step.folder.is_dir():
        return ["it doesn't exist"]
    if "inputs" not in record:
        return ["an earlier version of crossdeploy built it"]
    before, now = record["inputs"], input_digests(step)
    reasons = [f"`{shown(path)}' is no longer a dependency" for path in before if path not in now]
    reasons += [f"`{shown(path)}' is a new dependency" for path in now if path not in before]
    reasons += [f"`{shown(path)}' changed" for path in now if before.get(path, now[path]) != now[path]]
    reasons += [f"`{path}' changed" for path in _changed(record["also_read"])]
    if not reasons and record["signature"] != step.signature:
        edited = " or ".join(f"`{path}'" for path in _changed(record["settings_files"]))
        reasons.append(
            f"its settings changed, perhaps in {edited}" if edited else "its settings or tools changed"
        )
    if record["files"] != folder_digests(step.folder):
        reasons.append("its files were changed after it was built")
    return list(dict.fromkeys(reasons))
