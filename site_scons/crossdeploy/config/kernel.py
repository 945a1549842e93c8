"""A board file's `kernel`, as a record."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.documents import Catalog
from crossdeploy.config.nodes import YamlNode
from crossdeploy.config.source import Source, read_source, source_mistakes
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown


@dataclass(frozen=True, kw_only=True)
class Kernel:
    headers: tuple[Source, ...]
    modules: tuple[Path, ...]
    release: str
    options: Mapping[str, str]
    toolchain: Path | None
    node: YamlNode

    def file(self, *keys: str) -> Path | None:
        """Return a file that only a build needs, so that other commands work without it."""
        node = self.node
        for key in keys:
            if key not in node:
                return None
            node = node[key]
        if not node.path().is_file():
            raise node.error(f"there is no file {shown(node.path())}", "check the path")
        return node.path()


def read_kernel(catalog: Catalog, node: YamlNode) -> Kernel:
    named = node.value.get("toolchain")
    return Kernel(
        headers=tuple(map(read_source, node.each("headers"))),
        modules=tuple(item.path() for item in node.each("modules")),
        release=node.get("release", ""),
        options=node.get("options", {}),
        toolchain=named and catalog.find("toolchain", named.value, named),
        node=node,
    )


def kernel_mistakes(catalog: Catalog, node: YamlNode) -> Iterator[UserError]:
    for source in node.each("headers"):
        yield from source_mistakes(source)
    if "toolchain" in node:
        yield from catalog.missing("toolchain", node["toolchain"])
    for item in node.each("modules"):
        try:
            if not any((item.path() / name).is_file() for name in ("Kbuild", "Makefile")):
                fix = "give the module's folder, with a Kbuild file such as: obj-m := my_driver.o"
                yield item.error(f"there is no Kbuild or Makefile in {shown(item.path())}", fix)
        except UserError as error:
            yield UserError(error.cause, error.fix, error.place)
