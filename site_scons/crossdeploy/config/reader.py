"""Reads a YAML file into nodes. Every scalar stays the text that was typed, so `2.30` and `no` survive."""

from __future__ import annotations

import codecs
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from crossdeploy.config.nodes import YamlNode
from crossdeploy.core.errors import Place, UserError
from crossdeploy.core.locations import shown

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with every alias written out
_NULLS = {"", "~", "null", "Null", "NULL"}
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read_yaml(path: Path, errors: list[UserError]) -> YamlNode:
    """Return the file's mapping. Mistakes that leave the rest readable are added to errors."""
    name = shown(path)
    text = _decode(path, name)
    try:
        events = yaml.parse(text, Loader=_Loader)
        root = _Builder(events, name, path.absolute().parent, errors).document()
    except yaml.YAMLError as error:
        raise _syntax_error(error, name, text) from None
    if root is None or root.value is None:
        raise UserError("the file is empty", "write its settings as 'key: value' lines", Place(name))
    if not isinstance(root.value, dict):
        raise _pasted(text, name) or root.error(
            "the file is not a list of settings", "write 'key: value', with a space after the colon"
        )
    return root


def _decode(path: Path, name: str) -> str:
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


def _syntax_error(error: yaml.YAMLError, name: str, text: str) -> UserError:
    mark = getattr(error, "problem_mark", None)
    place = Place(name, mark.line + 1, mark.column + 1) if mark else Place(name)
    line = "".join(text.splitlines()[place.line - 1 : place.line])
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return UserError("this line is indented with a tab", "indent with spaces", place)
    if pasted := _pasted(text, name):
        return pasted
    problem = getattr(error, "problem", None) or getattr(error, "reason", "unreadable text")
    fix = "check the indentation and brackets here and just above; quote text that holds ': ', '#' or '${'"
    return UserError(f"this is not valid YAML: {problem}", fix, place)


def _pasted(text: str, name: str) -> UserError | None:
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


class _Builder:
    def __init__(self, events: Iterator[Any], name: str, folder: Path, errors: list[UserError]) -> None:
        self.events = events
        self.name = name
        self.folder = folder
        self.errors = errors
        self.anchors: dict[str, YamlNode] = {}
        self.count = 0

    def document(self) -> YamlNode | None:
        root = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self.events), 0)
                if root and root.value and node.value:
                    raise node.error("the file holds a second YAML document", "remove the '---' above this")
                root = node if node.value is not None else root
        return root

    def _spend(self, place: Place, depth: int) -> None:
        self.count += 1
        if depth > MAX_DEPTH:
            raise UserError(f"values are nested more than {MAX_DEPTH} deep", "flatten them", place)
        if self.count > MAX_VALUES:
            raise UserError(
                f"the file expands to more than {MAX_VALUES:,} values", "use fewer aliases", place
            )

    def _node(self, event: Any, depth: int) -> YamlNode:
        place = Place(self.name, event.start_mark.line + 1, event.start_mark.column + 1)
        self._spend(place, depth)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                cause = f"'*{event.anchor}' names no finished anchor above it"
                raise UserError(cause, f"define '&{event.anchor}' first, or quote this text", place)
            return self._copy(self.anchors[event.anchor], place, depth)
        value: object
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = list(self._children(yaml.SequenceEndEvent, depth))
        else:
            value = self._mapping(depth)
        node = YamlNode(value, place, self.folder)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _children(self, end: type, depth: int) -> Iterator[YamlNode]:
        while not isinstance(event := next(self.events), end):
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, YamlNode]:
        own: dict[str, YamlNode] = {}
        merged: dict[str, YamlNode] = {}
        children = self._children(yaml.MappingEndEvent, depth)
        for key, node in zip(children, children, strict=True):
            node.key_place = key.place
            if not isinstance(key.value, str):
                self.errors.append(key.error("a key must be plain text", "quote it"))
            elif key.value == "<<":
                for parent in node.value if isinstance(node.value, list) else [node]:
                    if not isinstance(parent.value, dict):
                        raise key.error(
                            "'<<' merges mappings only", "write '<<: *name' for a mapping's anchor"
                        )
                    merged = parent.value | merged
            elif first := own.get(key.value):
                lines = f"lines {(first.key_place or first.place).line} and {key.place.line}"
                self.errors.append(key.error(f"'{key.value}' is given twice, on {lines}", "remove one"))
            else:
                own[key.value] = node
        return merged | own

    def _copy(self, node: YamlNode, place: Place, depth: int) -> YamlNode:
        self._spend(place, depth)
        value = node.value
        if isinstance(value, list):
            value = [self._copy(item, place, depth + 1) for item in value]
        elif isinstance(value, dict):
            value = {key: self._copy(item, place, depth + 1) for key, item in value.items()}
        return dataclasses.replace(node, value=value)
