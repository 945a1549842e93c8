"""The archives that an `apt` source means: the one that it names, or else this machine's own."""

from __future__ import annotations

import dataclasses
import os
import platform
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.source import Apt
from crossdeploy.core import process
from crossdeploy.core.errors import Unavailable
from crossdeploy.provision.stanzas import read_stanzas

_ONE_LINE = re.compile(r"^\s*deb\s+(?:\[([^\]]*)\]\s*)?([^#\n]+)", re.MULTILINE)
_POCKETS = ("-updates", "-security")


@dataclass(frozen=True)
class Archive:
    url: str
    suite: str
    components: tuple[str, ...]
    signed_by: str = ""  # as apt's Signed-By; empty for the keys that this machine trusts
    architectures: tuple[str, ...] = ()  # empty for all


def need_apt(purpose: str, place: object) -> None:
    if not shutil.which("apt-get"):
        fix = "run 'scons lock' on Debian or Ubuntu; with that lock and a 'url', any machine can build"
        raise Unavailable(f"{purpose} needs apt, which this machine lacks", fix, place)


def find_archives(apt: Apt, architecture: str, place: object) -> list[Archive]:
    if apt.url:
        return [Archive(apt.url.rstrip("/"), suite, apt.components) for suite in apt.suites]
    need_apt("finding the archive", place)
    # A third party's archive may share a suite's name, but seldom its components.
    known = [entry for entry in _machines_archives() if {"main", *apt.components} & set(entry.components)]
    found: list[Archive] = []
    for suite in apt.suites:
        listed = [entry for entry in known if entry.suite in (suite, *(suite + end for end in _POCKETS))]
        listed = listed or _beside_own_release(known, suite)
        if not listed:
            fix = "give the archive's 'url', and its 'keyring' unless this machine trusts it"
            raise Unavailable(f"this machine's apt sources have no archive for '{suite}'", fix, place)
        found += [entry for entry in listed if architecture in entry.architectures] or listed
    return list(dict.fromkeys(dataclasses.replace(entry, components=apt.components) for entry in found))


def _beside_own_release(known: list[Archive], suite: str) -> list[Archive]:
    """Another release is in the archive of this machine's own, which is the one that has updates for it."""
    try:
        release = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    except OSError:
        return []
    choices = [f"{release}-security"] if suite.endswith("-security") else []
    for name in (*choices, f"{release}-updates", release):
        if found := [dataclasses.replace(entry, suite=suite) for entry in known if entry.suite == name]:
            return found
    return []


def _machines_archives() -> Iterator[Archive]:
    asked = ["apt-config", "shell", "file", "Dir::Etc::SourceList/f", "folder", "Dir::Etc::SourceParts/d"]
    told = dict(word.split("=", 1) for word in shlex.split(process.run(asked, env=apt_environment()).stdout))
    parts = sorted(Path(told["folder"]).glob("*")) if told.get("folder") else []
    for file in filter(Path.is_file, (Path(told.get("file", "")), *parts)):
        if file.suffix == ".sources":
            yield from _from_stanzas(file.read_text(errors="replace"))
        elif file.suffix == ".list":
            yield from _from_lines(file.read_text(errors="replace"))


def _from_stanzas(text: str) -> Iterator[Archive]:
    for fields in read_stanzas(text):
        words = {name: tuple(value.split()) for name, value in fields.items()}
        if "deb" in words.get("types", ()) and fields.get("enabled", "yes").lower() not in ("no", "false"):
            rest = words.get("components", ()), fields.get("signed-by", ""), words.get("architectures", ())
            for url in words.get("uris", ()):
                yield from (Archive(url.rstrip("/"), suite, *rest) for suite in words.get("suites", ()))


def _from_lines(text: str) -> Iterator[Archive]:
    for bracket, rest in _ONE_LINE.findall(text):
        options = dict(re.findall(r"([\w-]+)=(\S+)", bracket))
        if len(words := rest.split()) > 1 and not rest.startswith("cdrom:"):
            architectures = tuple(filter(None, options.get("arch", "").split(",")))
            key = options.get("signed-by", "")
            yield Archive(words[0].rstrip("/"), words[1], tuple(words[2:]), key, architectures)


def apt_environment() -> dict[str, str]:
    """apt keeps this machine's settings, such as its proxies and logins."""
    kept = ("APT_CONFIG", "http_proxy", "https_proxy", "no_proxy")
    return process.tool_environment(**{name: os.environ[name] for name in kept if name in os.environ})
