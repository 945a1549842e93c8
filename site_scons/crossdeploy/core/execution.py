"""Brings one step's folder up to date: leave it, take it from the cache, or make it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol

from crossdeploy.core import terminal
from crossdeploy.core.child import call_in_child, find_function
from crossdeploy.core.digests import data_digest, folder_digests, path_digest
from crossdeploy.core.files import read_json, read_json_or_none, remove_leftovers, replacing, write_json
from crossdeploy.core.steps import Built, Pinned, Reading, Step

# In a cached folder: the warnings and notes of the run that made it.
_REMARKS = ".remarks.json"


class Cache(Protocol):
    def retrieve(self, key: str, folder: Path) -> bool:
        """Fill the empty folder with a checked entry, or leave it empty and return False."""

    def store(self, key: str, folder: Path) -> None: ...


def _built_inputs(step: Step) -> list[tuple[Built, object]] | None:
    """Return each input from another step with the digests of its files, or None while one is not built."""
    records = {need.folder: read_json_or_none(need.record) for need in step.needs}
    if not all(records.values()):
        return None
    contents: list[tuple[Built, object]] = []
    for built in step.inputs:
        files = records[built.step.folder]["files"]
        inside = f"{built.name}/".lstrip("/")
        contents.append((built, [item for item in files.items() if f"{item[0]}/".startswith(inside)]))
    return contents


def _key(step: Step) -> str | None:
    """Return the digest of everything that the step is made from, or None while an input is not built."""
    if (inputs := _built_inputs(step)) is None:
        return None
    return data_digest([step.signature, [content for _, content in inputs]])


def input_digests(step: Step) -> dict[str, str]:
    built = {str(built.path): data_digest(content) for built, content in _built_inputs(step) or ()}
    return _digests(step.paths) | built


def _digests(paths: Iterable[Path]) -> dict[str, str]:
    return {str(path): path_digest(path) for path in paths}


def is_current(step: Step) -> bool:
    """Say whether the folder holds just what these inputs made. Only the disk is trusted."""
    record = read_json_or_none(step.record)
    return (
        bool(record)
        and record["key"] == _key(step)
        and step.folder.is_dir()
        and record["files"] == folder_digests(step.folder)
        and all(path_digest(Path(path)) == digest for path, digest in record["also_read"].items())
    )


def execute(step: Step, cache: Cache | None = None, settings_files: Iterable[Path] = ()) -> None:
    """Bring a step up to date, once the steps that it needs are."""
    if is_current(step):
        return
    key = _key(step)
    assert key, f"an input of {step.folder} was not built"
    cache = cache if step.cacheable else None
    inputs, also_read = input_digests(step), None
    remove_leftovers(step.folder)
    with replacing(step.folder) as out:
        out.mkdir()
        if cache and cache.retrieve(key, out):
            terminal.announce("cached", f"{step.verb} {step.subject}")
            if (out / _REMARKS).exists():
                terminal.replay(read_json(out / _REMARKS))
        else:
            terminal.announce(step.verb, step.subject)
            progress = terminal.Progress(f"{step.verb} {step.subject}", detail=step.slow_because)
            with progress, terminal.recording() as remarks:
                also_read = _call(step, out)
            if cache and not also_read:
                if remarks:
                    write_json(out / _REMARKS, remarks)
                cache.store(key, out)
        (out / _REMARKS).unlink(missing_ok=True)
    record = {"key": key, "files": folder_digests(step.folder), "also_read": _digests(also_read or ())}
    # These only let a later run say why the step is out of date.
    record |= {"signature": step.signature, "inputs": inputs, "settings_files": _digests(settings_files)}
    write_json(step.record, record)


def _call(step: Step, out: Path) -> list[Path] | None:
    arguments = {name: with_paths(value) for name, value in step.arguments.items()}
    if step.in_child:
        return call_in_child(step.function, out, **arguments)
    return find_function(step.function)(out, **arguments)


def with_paths(value: object) -> object:
    """Replace `Built` and `Pinned` by their paths, through lists, tuples and dicts."""
    if isinstance(value, Built | Pinned):
        return value.path
    if isinstance(value, Reading):
        return value.take()
    if type(value) is list or type(value) is tuple:
        return type(value)(map(with_paths, value))
    if isinstance(value, Mapping):
        return {key: with_paths(item) for key, item in value.items()}
    return value


def execute_with_needs(step: Step, cache: Cache | None = None) -> None:
    """Bring a step and all that it needs up to date, one at a time and without SCons."""
    for earlier in (*step.after, *step.needs):
        execute_with_needs(earlier, cache)
    execute(step, cache)
