"""Where a toolchain, sysroot, package or model file comes from."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from crossdeploy.config.architectures import this_machine
from crossdeploy.config.nodes import YamlNode
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.locations import shown

_KINDS = ("path", "url", "huggingface", "pip", "conda")


@dataclass(frozen=True, kw_only=True)
class Apt:
    """Packages of Debian, or of a distribution like it."""

    suites: tuple[str, ...]
    packages: tuple[str, ...]
    url: str = ""  # empty for the archive in this machine's own sources
    components: tuple[str, ...] = ("main",)
    keyring: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Source:
    """Just one of path, url, huggingface, pip, conda and apt is set, unless it is `unconfigured`."""

    path: Path | None = None
    url: str = ""
    huggingface: str = ""
    file: str = ""
    revision: str = "main"
    sha256: str = ""
    license: str = ""  # must be accepted before the download
    pip: str = ""
    conda: tuple[str, ...] = ()
    apt: Apt | None = None  # for sysroots only
    folder: str = ""  # the part that is meant, within an archive or package
    place: object = field(default=None, compare=False)
    unconfigured: Unavailable | None = field(
        default=None, compare=False
    )  # an unset variable, or another host


def source_mistakes(node: YamlNode, is_sysroot: bool = False) -> Iterator[UserError]:
    known = (*_KINDS, "apt") if is_sysroot else _KINDS
    if "apt" in node and not is_sysroot:
        yield node["apt"].error("only a sysroot can come from 'apt'", f"give one of: {', '.join(known)}")
        return
    if "apt" in node and "keyring" in node["apt"]:
        keyring = node["apt"]["keyring"]
        with contextlib.suppress(Unavailable):  # an unset variable is told of when the source is used
            if not keyring.path().is_file():
                fix = "give the archive's public key, as a .gpg or .asc file"
                yield keyring.error(f"there is no file {shown(keyring.path())}", fix)
    kinds = [kind for kind in known if kind in node]
    if len(kinds) != 1:
        found = " and ".join(f"'{kind}'" for kind in kinds) or "none"
        yield node.error(
            f"a source needs exactly one location, but has {found}", f"give one of: {', '.join(known)}"
        )


def this_host() -> str:
    return f"{'macos' if sys.platform == 'darwin' else sys.platform}-{this_machine()}"


def read_source(node: YamlNode) -> Source:
    """Turn a checked `source` mapping into a record. Keys that are not a source's are left to the caller."""
    if node.get("host", this_host()) != this_host():
        cause = f"this one is for {node.get('host')}, and this machine is {this_host()}"
        error = Unavailable(cause, "install it yourself, and give its path", node["host"].place)
        return Source(unconfigured=error, place=node.place)
    try:
        path = node["path"].path() if "path" in node else None
        apt = _read_apt(node["apt"]) if "apt" in node else None
    except Unavailable as unset:
        return Source(unconfigured=unset, place=node.place)
    texts = ("url", "huggingface", "file", "revision", "license", "pip", "folder")
    return Source(
        path=path,
        apt=apt,
        sha256=node.get("sha256", "").lower(),
        conda=tuple(node.get("conda", ())),
        place=node.place,
        **{key: node.get(key) for key in texts if key in node},
    )


def _read_apt(node: YamlNode) -> Apt:
    return Apt(
        suites=tuple(node.get("suite")),
        packages=tuple(dict.fromkeys(node.get("packages"))),
        url=node.get("url", ""),
        components=tuple(node.get("components", ["main"])),
        keyring=node["keyring"].path() if "keyring" in node else None,
    )
