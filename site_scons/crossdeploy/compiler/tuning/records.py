"""Tuning records: for each CPU and precision, the tilings that beat the defaults. Imports nothing heavy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.core.locations import installed_version, shown

FORMAT = 1
# An entry without this was timed when some layers had other kernels, and those layers keep them.
_METHODS = {"methods": 2}
_LARGEST = 10_000_000  # bytes


def records_file(model_file: Path) -> Path:
    return model_file.with_suffix(".tuning.json")


def tiling_text(numbers: Sequence[int]) -> str:
    return "x".join(map(str, numbers))


@dataclass(frozen=True)
class Scope:
    """What a set of records was measured for."""

    cpu: str
    precision: str

    @property
    def heading(self) -> dict[str, str]:
        return {"cpu": self.cpu, "precision": self.precision, "tvm": installed_version("apache-tvm")}

    def covers(self, entry: Mapping[str, Any]) -> bool:
        return all(entry[name] == value for name, value in self.heading.items())


def read_entries(file: Path) -> list[dict[str, Any]]:
    fix = "restore it, or delete it and run scons tune again"
    if file.stat().st_size > _LARGEST:
        raise UserError("this is too large to be tuning records (the limit is 10 MB)", fix, shown(file))
    try:
        content = read_json(file)
        if content["format"] != FORMAT:
            raise UserError(
                f"these tuning records are not of format {FORMAT}", "upgrade crossdeploy", shown(file)
            )
        entries = list(content["entries"])
        texts = [
            text for e in entries for text in (e["cpu"], e["precision"], e["tvm"], *e["tilings"].values())
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        texts = [None]
    if not all(isinstance(text, str) for text in texts):
        raise UserError("these tuning records are damaged", fix, shown(file))
    return entries


def save(file: Path, scope: Scope, tilings: Mapping[str, str]) -> None:
    """Replace the records for one CPU and precision, and leave the others."""
    entries = read_entries(file) if file.exists() else []
    methods = {} if Picks.recorded(file if entries else None, scope).first_methods else _METHODS
    entries = [
        entry for entry in entries if (entry["cpu"], entry["precision"]) != (scope.cpu, scope.precision)
    ]
    entries.append({**scope.heading, **methods, "tilings": dict(sorted(tilings.items()))})
    write_json(file, {"format": FORMAT, "entries": sorted(entries, key=lambda e: (e["cpu"], e["precision"]))})


class Picks:
    """Chooses tilings for the pipeline: those asked for where they are possible, and else the defaults."""

    def __init__(self, wanted: Mapping[str, str], file: Path | None = None, complaint: str = "") -> None:
        self.wanted, self._file, self._complaint = wanted, file, complaint
        self.found = not complaint  # whether the file has records for its scope, even if they are empty
        self.first_methods = False
        self.offered: dict[str, list[str]] = {}

    @staticmethod
    def recorded(file: Path | None, scope: Scope) -> Picks:
        entries = read_entries(file) if file else []
        if entry := next(filter(scope.covers, entries), None):
            picks = Picks(entry["tilings"], file)
            picks.first_methods = bool(picks.wanted) and "methods" not in entry
            return picks
        held = "; ".join(f"{e['cpu']} at {e['precision']} with TVM {e['tvm']}" for e in entries) or "nothing"
        wanted = f"{scope.cpu} at {scope.precision} with TVM {scope.heading['tvm']}"
        return Picks({}, file, f"has no records for {wanted}, so the defaults are used (it has: {held})")

    def __call__(self, key: str, tilings: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        texts = self.offered[key] = [tiling_text(tiling) for tiling in tilings]
        return tilings[texts.index(self.wanted[key]) if self.wanted.get(key) in texts else 0]

    def report(self) -> list[Path]:
        """Once the model is compiled, say what became of the records. Return their file if that is a warning.

        A step that names a file this way is not cached, so that no later build misses the warning.
        """
        if not self._file:
            return []
        used = sum(tiling in self.offered.get(key, ()) for key, tiling in self.wanted.items())
        if used:
            terminal.announce("tuned", f"{used} kernels, from {shown(self._file)}")
        complaint = self._complaint
        if stale := len(self.wanted) - used:
            complaint = f"has {stale} records that fit no layer any more; run scons tune again"
        if complaint:
            terminal.warn(f"{shown(self._file)} {complaint}")
        return [self._file] if complaint else []
