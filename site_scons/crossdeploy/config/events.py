"""Turns a YAML file into its parser's events, or says why it cannot be parsed."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from crossdeploy.core.errors import Place, UserError
from crossdeploy.core.locations import shown

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with every alias written out
_NULLS = {"", "~", "null", "Null", "NULL"}
# The kind, such as "MappingStart"; the line and column; a scalar's text; and the anchor.
Event: TypeAlias = tuple[str, int, int, str | None, str | None]


def parse(file: str) -> list[Event]:
    """The events stop just past a limit, where their reader refuses the file."""
    import yaml  # slow to load, and not needed while the events are remembered

    name = shown(Path(file))
    text = decode(Path(file), name)
    events: list[Event] = []
    depth = values = 0
    try:
        parsed: Iterable[Any] = yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        for event in parsed:
            kind, mark = type(event).__name__.removesuffix("Event"), event.start_mark
            value = event.value if kind == "Scalar" and (event.style or event.value not in _NULLS) else None
            events.append((kind, mark.line + 1, mark.column + 1, value, getattr(event, "anchor", None)))
            values += isinstance(event, yaml.NodeEvent)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH + 1 or values > MAX_VALUES:
                break
    except yaml.YAMLError as error:
        raise _syntax_error(error, name, text) from None
    return events


def decode(path: Path, name: str) -> str:
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise UserError("the file is larger than 1 MiB", "check that this is the YAML file you meant", name)
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif 0 in raw[:2]:
        encoding = "utf-16-le" if raw[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        place = Place(name, raw.count(b"\n", 0, error.start) + 1)
        raise UserError("the file is not UTF-8 or UTF-16 text", "save it as UTF-8", place) from None


def _syntax_error(error: Exception, name: str, text: str) -> UserError:
    mark = getattr(error, "problem_mark", None)
    place = Place(name, mark.line + 1, mark.column + 1) if mark else Place(name)
    line = "".join(text.splitlines()[place.line - 1 : place.line])
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return UserError("this line is indented with a tab", "indent with spaces", place)
    if pasted := pasting_mistake(text, name):
        return pasted
    problem = getattr(error, "problem", None) or getattr(error, "reason", "unreadable text")
    fix = "check the indentation and brackets here and just above; quote text that holds ': ', '#' or '${'"
    return UserError(f"this is not valid YAML: {problem}", fix, place)


def pasting_mistake(text: str, name: str) -> UserError | None:
    """Explain what copying from a web page or a chat leaves behind."""
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith("```"):
            return UserError(
                "this is a Markdown fence, not YAML", "remove the ``` lines", Place(name, number)
            )
        if found := re.match(r"[ \w.-]*:?[\xa0\u202f\u3000]", line):
            place = Place(name, number, found.end())
            return UserError("this is a no-break or wide space", "type a plain space in its place", place)
    return None
