"""Finds a board, model or toolchain file by name, and resolves its `extends`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from crossdeploy.config.nodes import YamlNode
from crossdeploy.config.reader import read_yaml
from crossdeploy.config.schema import check, coerce, load_schema
from crossdeploy.core.errors import Place, UserError, raise_all, suggest
from crossdeploy.core.generated import NoSuchFile
from crossdeploy.core.locations import SHIPPED, shown

FOLDERS = {"board": "targets", "model": "models", "toolchain": "toolchains"}
SUFFIXES = (".yaml", ".yml")
MAX_PARENTS = 32
_REPLACED_WHOLE = {"source", "sysroot", "libc"}
_ADDED_TO = {"system_libraries"}
_NEVER_INHERITED = {"fallback"}
_DROPPED_WITH = {"cpu": "cpu_variants"}  # a file that sets the first does not inherit the second

Check = Callable[[YamlNode], Iterable[UserError]]


@dataclass(frozen=True)
class Catalog:
    """The files of a user's project, ahead of those that the package ships."""

    project: Path
    files_read: list[Path] = field(default_factory=list, compare=False)

    def _all(self, kind: str) -> list[Path]:
        folders = [root / FOLDERS[kind] for root in dict.fromkeys((self.project, SHIPPED))]
        listings = [sorted(folder.iterdir()) for folder in folders if folder.is_dir()]
        return [file for files in listings for file in files if file.suffix.lower() in SUFFIXES]

    def names(self, kind: str) -> list[str]:
        return sorted({file.stem for file in self._all(kind)})

    def find(
        self, kind: str, name: str, asker: YamlNode | None = None, other_than: Path | None = None
    ) -> Path:
        """Return the file for a name or a path, given on the command line or at `asker`."""
        place = asker.place if asker else None
        if "/" in name or name.lower().endswith(SUFFIXES):
            path = asker.path() if asker else Path(name).expanduser().absolute()
            if not path.is_file():
                raise NoSuchFile(f"there is no {kind} file {shown(path)}", "check the path", place)
            return path
        beside = [asker.folder / (name + suffix) for suffix in SUFFIXES] if asker else []
        # A file that lives outside the usual folders may name its neighbours.
        neighbours = [file for file in beside if file.is_file() and file.parent.name not in FOLDERS.values()]
        found = [file for file in (*neighbours, *self._all(kind)) if file.stem == name]
        found = [file for file in found if file != other_than] or found
        if not found:
            fix = f"{suggest(name, self.names(kind))} To add it, write {FOLDERS[kind]}/{name}.yaml"
            raise NoSuchFile(f"no {kind} is called '{name}'", fix, place)
        if twins := [file for file in found if file.parent == found[0].parent and file != found[0]]:
            raise UserError(f"both {shown(found[0])} and {shown(twins[0])} exist", "remove one", place)
        return found[0]

    def load(self, kind: str, path: Path, also_check: Check = lambda node: ()) -> YamlNode:
        """Return a file merged with its parents and checked, or raise all of its mistakes at once.

        `also_check` runs even when the schema found mistakes, so any top-level key may be absent.
        """
        errors: list[UserError] = []
        root = self._with_parents(kind, [path], errors)
        _drop_nulls(root)
        errors += check(root, load_schema(kind))
        errors += also_check(root)
        if "fallback" in root:
            errors += self.missing(kind, root["fallback"])
        raise_all(
            sorted(errors, key=lambda error: error.place if isinstance(error.place, Place) else Place(""))
        )
        return root

    def missing(self, kind: str, name: YamlNode) -> list[UserError]:
        """Return the mistake, if a file names another that does not exist."""
        try:
            self.find(kind, name.value, name)
        except UserError as error:
            return [error]
        return []

    def _with_parents(self, kind: str, chain: list[Path], errors: list[UserError]) -> YamlNode:
        node = read_yaml(chain[-1], errors)
        if chain[-1] not in self.files_read:
            self.files_read.append(chain[-1])
        coerce(node, load_schema(kind))
        if not isinstance(node.get("extends"), str):
            return node
        extends = node.value.pop("extends")
        try:
            # A project's file may extend the shipped file of the same name.
            parent_path = self.find(kind, extends.value, extends, other_than=chain[-1])
            if parent_path.resolve() in [path.resolve() for path in chain]:
                cycle = " -> ".join(path.stem for path in (*chain, parent_path))
                raise extends.error(f"'extends' goes in a circle: {cycle}", "remove one of these links")
            if len(chain) > MAX_PARENTS:
                raise extends.error(f"'extends' goes through more than {MAX_PARENTS} files", "use fewer")
        except UserError as error:
            # With `extends` in place, the schema asks for none of the keys that the parent would give.
            node.value["extends"] = extends
            _drop_nulls(node)
            raise_all([*errors, error, *check(node, load_schema(kind))])
        parent = self._with_parents(kind, [*chain, parent_path], errors)
        for key in (*_NEVER_INHERITED, *(_DROPPED_WITH[key] for key in _DROPPED_WITH if key in node)):
            parent.value.pop(key, None)
        return _merge(parent, node, top=True)


def _merge(parent: YamlNode, child: YamlNode, top: bool = False) -> YamlNode:
    merged = dict(parent.value)
    for key, node in child.value.items():
        old = merged.get(key)
        both = {type(node.value), type(old.value) if old else None}
        if old and both == {dict} and not (top and key in _REPLACED_WHOLE):
            node = _merge(old, node)
        elif old and both == {list} and top and key in _ADDED_TO:
            node = dataclasses.replace(node, value=old.value + node.value)
        merged[key] = node
    return dataclasses.replace(child, value=merged)


def _drop_nulls(node: YamlNode) -> None:
    if isinstance(node.value, dict):
        node.value = {key: item for key, item in node.value.items() if item.value is not None}
        for item in node.value.values():
            _drop_nulls(item)
