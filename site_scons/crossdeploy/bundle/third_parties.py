"""Whose code a bundle ships, links in statically, or needs from the board: names, versions and licences."""

from __future__ import annotations

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from crossdeploy.bundle.closure import Closure, Member
from crossdeploy.bundle.license_names import common_licenses, licenses_in, spdx_name
from crossdeploy.config.board import version_tuple
from crossdeploy.core.files import read_json, read_json_or_none
from crossdeploy.native.dpkg import distribution_of, owner_of
from crossdeploy.native.package_build import ABOUT, LICENSES
from crossdeploy.native.pkg_config import descriptions
from crossdeploy.native.static_links import STATIC_LINKS
from crossdeploy.native.sysroot import Sysroot
from crossdeploy.provision.roots import resolve_inside


@dataclass(frozen=True, kw_only=True)
class Party:
    """A distribution's package, one that we built, or a library that is known only by its files."""

    name: str
    origin: str  # package, sysroot or prebuilt
    version: str = ""
    purl: str = ""
    licenses: tuple[str, ...] = ()  # SPDX expressions, or other names
    texts: tuple[Path, ...] = field(default=(), compare=False)


@dataclass(kw_only=True)
class ThirdParties:
    """The mappings are by a member's file."""

    packages: list[Party]
    shipped: dict[str, Party] = field(default_factory=dict)
    static: dict[str, dict[str, Party]] = field(default_factory=dict)  # then by the archive's name
    on_board: dict[str, Party] = field(default_factory=dict)
    distribution: Mapping[str, str] = field(default_factory=dict)  # the sysroot's os-release

    def linked_in(self) -> list[Party]:
        return [party for archives in self.static.values() for party in archives.values()]

    def license_copies(self) -> list[tuple[Path, str]]:
        """Return (file, name in the bundle) for the texts of all whose code the bundle holds."""
        held = dict.fromkeys((*self.packages, *self.shipped.values(), *self.linked_in()))
        return [(text, f"licenses/{party.name}/{text.name}") for party in held for text in party.texts]


def find_third_parties(
    closure: Closure, packages: Mapping[str, Path], sysroot: Sysroot | None
) -> ThirdParties:
    built = {folder: _built_package(name, folder) for name, folder in packages.items()}

    def party_of(file: Path) -> Party | None:
        if folder := next((folder for folder in built if file.is_relative_to(folder)), None):
            return built[folder]
        return _from_sysroot(sysroot, file) if sysroot and sysroot.real_file(file) else None

    found = ThirdParties(packages=list(built.values()))
    found.distribution = distribution_of(sysroot.original.path) if sysroot else {}
    for file, member in closure.members.items():
        if not member.elf:
            continue
        party = party_of(member.elf.path)
        if member.origin == "glibc" and not (party and party.purl.startswith("pkg:deb")):
            party = _glibc(closure)
        if party and member.state == "shipped":
            found.shipped[file] = party
        elif party and party.version:
            found.on_board[file] = party
        if archives := _archives_in(member, packages):
            found.static[file] = {
                archive.name: party_of(archive) or Party(name=archive.stem, origin="prebuilt")
                for archive in archives
            }
    return found


def _archives_in(member: Member, packages: Mapping[str, Path]) -> list[Path]:
    assert member.elf
    package = packages.get(member.origin.partition("package ")[2])
    folder = member.elf.path.parent if member.origin == "project" else package
    links = read_json_or_none(folder / STATIC_LINKS) if folder else None
    return list(map(Path, (links or {}).get(member.elf.path.name, ())))


def _generic_purl(name: str, version: str, qualifiers: Mapping[str, str] | None = None) -> str:
    query = "&".join(f"{key}={quote(value, safe=':')}" for key, value in (qualifiers or {}).items() if value)
    return (
        f"pkg:generic/{quote(name)}"
        + (f"@{quote(version)}" if version else "")
        + (f"?{query}" if query else "")
    )


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


def _licenses(texts: Sequence[Path]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for text in texts for name in licenses_in(_text(text))))


def _built_package(name: str, folder: Path) -> Party:
    about = read_json(folder / ABOUT)
    texts = tuple(filter(Path.is_file, sorted((folder / LICENSES).iterdir())))
    checksum = about.get("sha256") and f"sha256:{about['sha256']}"
    pin = {"checksum": checksum, "download_url": about.get("url")}
    return Party(
        name=name,
        origin="package",
        version=about["version"],
        purl=about.get("purl") or _generic_purl(name, about["version"], pin),
        licenses=(spdx_name(about["license"]),) if about["license"] else _licenses(texts),
        texts=texts,
    )


def _glibc(closure: Closure) -> Party:
    libc = closure.members.get("lib/libc.so.6")
    defined = libc.elf.defined_versions if libc and libc.elf else ()
    versions = [name.removeprefix("GLIBC_") for name in defined if re.match(r"GLIBC_\d", name)]
    version = max(versions, key=version_tuple, default="")
    purl = _generic_purl("glibc", version)
    return Party(name="glibc", origin="sysroot", version=version, purl=purl, licenses=("LGPL-2.1-or-later",))


def _from_sysroot(sysroot: Sysroot, file: Path) -> Party:
    root = sysroot.original.path
    if package := owner_of(sysroot, file):
        name, version, purl = package.name, package.version, package.purl
        notices = [package.copyright] if package.copyright else []
    else:
        # With no record of packages, the library's .pc file and its documents are all there is to go by.
        name = re.split(r"\.(?:so|a)\b", file.name)[0]
        version = _pkg_config_version(sysroot, name.removeprefix("lib"))
        purl = _generic_purl(name, version)
        notices = _notices(root, name)
    common = [
        f"usr/share/common-licenses/{each}" for notice in notices for each in common_licenses(_text(notice))
    ]
    texts = (*notices, *filter(Path.is_file, (resolve_inside(root, each) for each in common)))
    licenses = _licenses(notices)
    return Party(name=name, origin="sysroot", version=version, purl=purl, licenses=licenses, texts=texts)


def _pkg_config_version(sysroot: Sysroot, library: str) -> str:
    """A library's own file is the one that names it first."""
    for text in map(_text, descriptions(sysroot).values()):
        first = re.search(r"^Libs:.*?\s-l(\S+)", text, re.MULTILINE)
        if first and first[1] == library and (found := re.search(r"^Version:\s*(\d\S*)", text, re.MULTILINE)):
            return found[1]
    return ""


def _notices(root: Path, library: str) -> list[Path]:
    """Debian's folders are named as libjpeg62-turbo-dev and libpng-dev are."""
    for parent, name in (("usr/share/doc", "copyright"), ("usr/share/licenses", "*")):
        for folder in sorted(resolve_inside(root, parent).glob(f"{glob.escape(library)}*")):
            if re.fullmatch(r"(\d.*|-dev|)", folder.name.removeprefix(library)):
                files = resolve_inside(root, f"{parent}/{folder.name}").glob(name)
                if found := sorted(file for file in files if file.is_file() and not file.is_symlink()):
                    return found
    return []
