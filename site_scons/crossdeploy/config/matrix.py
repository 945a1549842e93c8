"""nightly.yaml, as a list of cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from crossdeploy.config.documents import SUFFIXES, Catalog
from crossdeploy.config.nodes import YamlNode
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.locations import shown

MAX_CELLS = 10_000
_AXES = {"target": "targets", "model": "models", "backend": "backends", "precision": "precisions"}
_KINDS = {"targets": "board", "models": "model"}


@dataclass(frozen=True, kw_only=True)
class Cell:
    """An empty value is the default. `target` and `model` are names or absolute paths."""

    target: str
    model: str
    backend: str
    precision: str
    optional: bool

    @property
    def axes(self) -> dict[str, str]:
        return {axis: _name(getattr(self, axis)) for axis in _AXES}


def _is_path(word: str) -> bool:
    return "/" in word or word.lower().endswith((*SUFFIXES, ".onnx"))


def _name(word: str) -> str:
    return Path(word).stem if _is_path(word) else word


def find_matrix(project: Path) -> Path | None:
    return next((path for suffix in SUFFIXES if (path := project / f"nightly{suffix}").is_file()), None)


def load_matrix(catalog: Catalog, path: Path) -> list[Cell]:
    if not path.is_file():
        raise UserError(f"there is no {shown(path)}", "write it, with 'targets: [...]' and 'models: [...]'")
    node = catalog.load("nightly", path, lambda node: _mistakes(catalog, node))
    lists = [
        dict.fromkeys(str(item.path()) if _is_path(item.value) else item.value for item in node.each(key))
        or [""]
        for key in _AXES.values()
    ]
    cells = []
    for values in itertools.product(*lists):
        axes = dict(zip(_AXES, values, strict=True))
        if not _matches(node, "exclude", axes):
            cells.append(Cell(**axes, optional=_matches(node, "optional", axes)))
    if not cells:
        raise node["exclude"].error("every cell is excluded", "exclude fewer")
    return cells


def _matches(node: YamlNode, key: str, axes: dict[str, str]) -> bool:
    return any(
        all(
            any(fnmatchcase(_name(axes[axis]), pattern) for pattern in patterns)
            for axis, patterns in rule.items()
        )
        for rule in node.get(key, ())
    )


def _mistakes(catalog: Catalog, node: YamlNode) -> Iterator[UserError]:
    if math.prod(len(node.get(key, [])) or 1 for key in _AXES.values()) > MAX_CELLS:
        yield node.error(f"the matrix has more than {MAX_CELLS:,} cells", "split it into several files")
        return
    for key, kind in _KINDS.items():
        for item in node.each(key):
            yield from catalog.missing(kind, item)
    # A rule that matches nothing is nearly always a misspelling, which would otherwise go unseen.
    for rule in (*node.each("exclude"), *node.each("optional")):
        for axis, key in _AXES.items():
            names = [_name(word) for word in node.get(key, ())]
            for pattern in rule.each(axis):
                if not any(fnmatchcase(name, pattern.value) for name in names):
                    yield pattern.error(
                        f"'{pattern.value}' matches nothing under '{key}'", suggest(pattern.value, names)
                    )
