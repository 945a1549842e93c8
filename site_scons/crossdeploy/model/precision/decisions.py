"""Decisions that depend on data, as text that users commit and later builds reuse."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_text
from crossdeploy.core.locations import shown
from crossdeploy.model.precision.plan import Kept

FORMAT = 1
MAX_BYTES = 64 << 20
Decisions = dict[str, Any]


def decide(
    out: Path,
    kept: Kept | None,
    *,
    model: str,
    data: str,
    compute: Callable[[], Decisions],
    is_sound: Callable[[Decisions], bool],
) -> list[Path]:
    """Write decisions.json: the user's file if it is for this model and data, or else what `compute` gives.

    `model` and `data` are digests; `data` is empty where there is none. Returns the files to watch.
    """
    old = _read(kept.path) if kept and kept.path.is_file() else None
    if kept and old and old.get("model") == model and data in ("", old.get("data")):
        if not is_sound(old):
            fix = "restore it from version control, or delete it and build with calibration data"
            raise UserError("this file is damaged, or lacks part of the model", fix, shown(kept.path))
        write_text(out / "decisions.json", _text(old))
    elif not data:
        place = kept and shown(kept.path)
        cause = "this file was made for another model or preprocessing" if old else "there is no such file"
        raise UserError(cause, "build once with calibration=FOLDER, which writes it", place)
    else:
        text = _text({"format": FORMAT, "model": model, "data": data, **compute()})
        write_text(out / "decisions.json", text)
        if kept:
            terminal.announce("save", shown(kept.path))
            write_text(kept.path, text)
    return [kept.path] if kept else []


def save_copy(out: Path, *, decisions: Path, destination: str) -> list[Path]:
    write_text(Path(destination), decisions.read_text(encoding="utf-8"))
    return [Path(destination)]


def list_float_layers(out: Path, *, layers: Path) -> None:
    found = read_json(layers)
    names = f": {', '.join(found['float'])}" if found["float"] else ""
    terminal.announce("keep", f"{len(found['float'])} of {found['count']} layers in float{names}")


def _text(decisions: Decisions) -> str:
    """Return JSON with one line for each tensor or layer, which reads well in a diff."""

    def value(item: object) -> str:
        if isinstance(item, dict) and item:
            return (
                "{\n" + ",\n".join(f"    {json.dumps(k)}: {json.dumps(v)}" for k, v in item.items()) + "\n  }"
            )
        return json.dumps(item)

    return (
        "{\n" + ",\n".join(f"  {json.dumps(key)}: {value(item)}" for key, item in decisions.items()) + "\n}\n"
    )


def _read(file: Path) -> Decisions:
    try:
        found = read_json(file) if file.stat().st_size <= MAX_BYTES else None
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict) or "format" not in found:
        fix = "restore it from version control, or delete it and build with calibration data"
        raise UserError("this is not a file of calibration results", fix, shown(file))
    if found["format"] != FORMAT:
        raise UserError(f"this file has format {found['format']}", "upgrade crossdeploy", shown(file))
    return found
