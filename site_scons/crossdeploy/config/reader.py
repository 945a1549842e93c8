"""Reads a YAML file into nodes. Every scalar stays the text that was typed, so `2.30` and `no` survive."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from crossdeploy.config.events import MAX_DEPTH, MAX_VALUES, Event, decode, parse, pasting_mistake
from crossdeploy.config.nodes import YamlNode
from crossdeploy.core.digests import scanned
from crossdeploy.core.errors import Place, UserError
from crossdeploy.core.locations import shown


def read_yaml(path: Path, errors: list[UserError]) -> YamlNode:
    """Return the file's mapping. Mistakes that leave the rest readable are added to errors."""
    name = shown(path)
    events = iter(scanned(str(path), parse))
    root = _Builder(events, name, path.absolute().parent, errors).document()
    if root is None or root.value is None:
        raise UserError("the file is empty", "write its settings as 'key: value' lines", Place(name))
    if not isinstance(root.value, dict):
        raise pasting_mistake(decode(path, name), name) or root.error(
            "the file is not a list of settings", "write 'key: value', with a space after the colon"
        )
    return root


class _Builder:
    def __init__(self, events: Iterator[Event], name: str, folder: Path, errors: list[UserError]) -> None:
        self.events = events
        self.name = name
        self.folder = folder
        self.errors = errors
        self.anchors: dict[str, YamlNode] = {}
        self.count = 0

    def document(self) -> YamlNode | None:
        root = None
        for kind, *_ in self.events:
            if kind == "DocumentStart":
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

    def _node(self, event: Event, depth: int) -> YamlNode:
        kind, line, column, text, anchor = event
        place = Place(self.name, line, column)
        self._spend(place, depth)
        if kind == "Alias":
            if anchor not in self.anchors:
                cause = f"'*{anchor}' names no finished anchor above it"
                raise UserError(cause, f"define '&{anchor}' first, or quote this text", place)
            return self._copy(self.anchors[anchor], place, depth)
        value: object = text
        if kind == "SequenceStart":
            value = list(self._children("SequenceEnd", depth))
        elif kind == "MappingStart":
            value = self._mapping(depth)
        node = YamlNode(value, place, self.folder)
        if anchor:
            self.anchors[anchor] = node
        return node

    def _children(self, end: str, depth: int) -> Iterator[YamlNode]:
        while (event := next(self.events))[0] != end:
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, YamlNode]:
        own: dict[str, YamlNode] = {}
        merged: dict[str, YamlNode] = {}
        children = self._children("MappingEnd", depth)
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
