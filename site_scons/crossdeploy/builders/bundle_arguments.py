"""Reads the arguments of `Bundle` that describe a release, and applies the command line to them."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from SCons.Util import flatten

from crossdeploy.builders.declarations import caller, path_of
from crossdeploy.builders.variables import Values
from crossdeploy.config.bundle import BundleSpec
from crossdeploy.core.errors import UserError, suggest

KEYWORDS = (
    "name",
    "version",
    "files",
    "omit",
    "tests",
    "service",
    "formats",
    "sign",
    "update_from",
    "description",
    "maintainer",
)


def read_spec(env: Any, given: Mapping[str, Any], values: Values) -> BundleSpec:
    for keyword in sorted(given.keys() - set(KEYWORDS)):
        fix = suggest(keyword, (*KEYWORDS, "programs", "libraries", "models"))
        raise UserError(f"Bundle has no argument '{keyword}'", fix, caller())
    tests = given.get("tests") or []
    if not isinstance(tests, list | tuple):
        raise UserError("tests must be a list", 'write tests=[["bin/app", "--self-test"]]', caller())
    key = values.path("sign") or (given.get("sign") and path_of(_entry(env, given["sign"])))
    bases = [Path(name).expanduser().absolute() for name in values.items("update_from")]
    bases = bases or [path_of(_entry(env, base)) for base in flatten(given.get("update_from") or [])]
    return BundleSpec(
        name=_text(given, "name"),
        version=values["bundle_version"] or _text(given, "version"),
        files=tuple(_files(env, given.get("files") or {})),
        omit=frozenset(_names(given.get("omit"))),
        tests=tuple(_command(test, "a test") for test in tests),
        service=_command(given["service"], "the service") if given.get("service") else (),
        formats=tuple(values.items("formats") or _names(given.get("formats")) or ["tar"]),
        sign=key or None,
        update_from=tuple(Path(os.path.normpath(base)) for base in bases),
        description=_text(given, "description").strip(),
        maintainer=_text(given, "maintainer").strip(),
        place=caller(),
    )


def _text(given: Mapping[str, Any], keyword: str) -> str:
    value = given.get(keyword)
    if not isinstance(value, str | None):
        raise UserError(f"a bundle's {keyword} must be text, not {value!r}", "put it in quotes", caller())
    return value or ""


def _names(value: Any) -> list[str]:
    items = sorted(value) if isinstance(value, set | frozenset) else flatten(value or [])
    return list(dict.fromkeys(word for item in items for word in str(item).replace(",", " ").split()))


def _entry(env: Any, item: Any) -> Any:
    return item if hasattr(item, "srcnode") else env.fs.Entry(os.path.expanduser(str(item)))


def _inside(place: object, what: str) -> str:
    """Return a place in the bundle in its plainest spelling."""
    plain = posixpath.normpath(str(place))
    if plain.startswith("/") or plain.split("/")[0] in (".", "..") or "\n" in plain or "\\" in plain:
        fix = "give a path from the bundle's top folder, such as etc/app.conf or bin/app"
        raise UserError(f"{what} '{place}' is not a path inside the bundle", fix, caller())
    return plain


def _files(env: Any, files: Any) -> Iterator[tuple[str, Path]]:
    """Several files, or a place that ends in a slash, go into that folder under their own names."""
    if not isinstance(files, Mapping):
        raise UserError("files must be a dict", 'write files={"etc/app.conf": "app.conf"}', caller())
    for place, sources in files.items():
        nodes = [_entry(env, item) for item in flatten(sources)]
        for node in nodes:
            path = path_of(node)
            as_folder = len(nodes) > 1 or (str(place).endswith("/") and not path.is_dir())
            yield _inside(posixpath.join(place, path.name) if as_folder else place, "the file"), path


def _command(command: Any, what: str) -> tuple[str, ...]:
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, flatten(command)))
    except ValueError as error:
        raise UserError(f"cannot read {what}: {error}", "give its words as a list", caller()) from None
    if not words:
        raise UserError(f"{what} names no program", 'write it as ["bin/app", "--option"]', caller())
    return (_inside(words[0], "the program"), *words[1:])
