"""Finds the SConstruct's own builders behind the files that boards, models and bundles name."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import SCons.Errors

from crossdeploy.builders.internals import Output, build_now, declared_inputs, is_done, nodes_under
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.provision.store import NotFetched


def find_node(env: Any, path: Path) -> Any:
    try:
        return env.fs.Entry(str(path), create=False)
    except (SCons.Errors.UserError, TypeError):
        return None


def maker_of(env: Any, path: Path) -> Any:
    """Return the node that makes a file, which may be that of a folder above it."""
    nodes = (find_node(env, place) for place in (path, *path.parents))
    return next((node for node in nodes if node is not None and node.has_explicit_builder()), None)


def reaches(node: Any, wanted: Callable[[Any], bool]) -> bool:
    """Say whether a node is wanted, or is built from one that is."""
    pending, seen = [node], {node}
    while pending:
        if wanted(node := pending.pop()):
            return True
        further = [other for other in declared_inputs(node) if other not in seen]
        seen.update(further)
        pending += further
    return False


class Generated:
    """All that the SConstruct's builders make, as far as it has been read."""

    def __init__(self, env: Any) -> None:
        self.nodes = [node for node in nodes_under(env.fs.Dir("/")) if node.has_explicit_builder()]
        self._at = {node.abspath: node for node in self.nodes}
        self._inside: dict[str, list[Any]] = defaultdict(list)
        for node in self.nodes:
            for folder in Path(node.abspath).parents:
                self._inside[str(folder)].append(node)

    def inside(self, folder: Path) -> list[Any]:
        """Return what is made in a folder, less what is made from our own files, which would be a cycle."""
        nodes = self._inside.get(str(folder), ())
        return [node for node in nodes if not reaches(node, lambda other: isinstance(other, Output))]

    def behind(self, paths: Iterable[Path]) -> list[Any]:
        """Return the nodes that must be built before these files and folders are read."""
        found = []
        for path in paths:
            name = str(path)
            while name not in self._at and (parent := os.path.dirname(name)) != name:
                name = parent
            found += [self._at[name]] if name in self._at else self.inside(path)
        return list(dict.fromkeys(found))


def build_before_planning(env: Any, paths: Iterable[Path], dry: bool) -> bool:
    """Bring up to date those of these files that are generated, and return whether there were any."""
    if not (paths := list(paths)):
        return False
    nodes = [node for node in Generated(env).behind(paths) if not is_done(node)]
    if dry:
        for node in nodes:
            if not os.path.exists(node.abspath):
                raise NotFetched(f"{shown(node.abspath)}, which must be built first")
        return False
    if nodes and not build_now(nodes):
        names = ", ".join(shown(node.abspath) for node in nodes if not is_done(node))
        fix = "correct the command that builds it in the SConstruct; its error is printed above"
        raise UserError(f"cannot build {names}, which a model needs", fix)
    return bool(nodes)
