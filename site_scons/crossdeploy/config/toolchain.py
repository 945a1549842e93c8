"""A toolchain file, as a record."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from crossdeploy.config.documents import Catalog
from crossdeploy.config.nodes import YamlNode
from crossdeploy.config.source import Source, read_source, source_mistakes
from crossdeploy.core.errors import UserError


@dataclass(frozen=True)
class Flags:
    compile: tuple[str, ...] = ()
    link: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    name: str
    kind: str
    sources: tuple[Source, ...]  # the first that is available wins
    prefix: str  # of GCC's programs, such as aarch64-linux-gnu-
    suffix: str  # such as -12
    triple: str
    flags: Flags
    description: str = field(compare=False)
    place: object = field(compare=False)


def read_flags(node: YamlNode) -> Flags:
    defines = (f"-D{define}" for define in node.get("defines", ()))
    return Flags((*node.get("compile_flags", ()), *defines), tuple(node.get("link_flags", ())))


def load_toolchain(catalog: Catalog, name: str) -> Toolchain:
    path: Path = catalog.find("toolchain", name)
    node = catalog.load("toolchain", path, _mistakes)
    return Toolchain(
        name=path.stem,
        kind=node.get("kind"),
        sources=tuple(map(read_source, node.each("source"))),
        prefix=node.get("prefix", ""),
        suffix=node.get("suffix", ""),
        triple=node.get("triple", ""),
        flags=read_flags(node),
        description=node.get("description", ""),
        place=node["kind"].place,
    )


def _mistakes(node: YamlNode) -> Iterator[UserError]:
    for source in node.each("source"):
        yield from source_mistakes(source)
