"""Which Debian package owns a sysroot's file, by dpkg's database in it. A copy of a real root has one too."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from crossdeploy.core.elf import read_elf
from crossdeploy.native.sysroot import Sysroot
from crossdeploy.provision.roots import resolve_inside
from crossdeploy.provision.stanzas import read_stanzas

_DATABASE = "var/lib/dpkg"


@dataclass(frozen=True, kw_only=True)
class Installed:
    name: str
    version: str
    architecture: str
    purl: str
    copyright: Path | None
    shlibs: str  # the text of its file of that name


def owner_of(sysroot: Sysroot, path: Path) -> Installed | None:
    """`path` is in the sysroot's view or in its original. Links are followed first."""
    real = sysroot.real_file(path)
    return _owners(sysroot.original.path, sysroot.original.identity).get(str(real)) if real else None


def dependency_on(sysroot: Sysroot, library: Path) -> str:
    """Return the entry of Depends that a user of this library needs, or nothing if no package owns it."""
    if not (package := owner_of(sysroot, library)):
        return ""
    soname = read_elf(sysroot.real_file(library) or library).soname
    for name, version, entry in re.findall(r"^([^\s:#]+) +(\S+) +(.+)$", package.shlibs, re.MULTILINE):
        # With no version there, only the one that was built against is sure to have every symbol.
        if soname in (f"{name}.so.{version}", f"{name}-{version}.so") and entry.strip() != package.name:
            return entry.strip()
    return f"{package.name} (>= {package.version})"


def distribution_of(root: Path) -> dict[str, str]:
    """Return the root's os-release, with ID and VERSION_ID among its keys if it has them."""
    text = _text(root, "etc/os-release") or _text(root, "usr/lib/os-release")
    return dict(re.findall(r"""^(\w+)=["']?(.*?)["']?\s*$""", text, re.MULTILINE))


def _text(root: Path, name: str) -> str:
    file = resolve_inside(root, name)
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


@functools.cache
def _owners(root: Path, identity: str) -> dict[str, Installed]:
    release = distribution_of(root)
    real_folder = functools.cache(lambda folder: resolve_inside(root, folder))
    owners = {}
    for fields in read_stanzas(_text(root, f"{_DATABASE}/status")):
        if not (fields.get("status", "").endswith(" installed") and {"package", "version"} <= fields.keys()):
            continue
        name, architecture = fields["package"], fields.get("architecture", "all")
        stem = f"{_DATABASE}/info/{name}:{architecture}"
        if not resolve_inside(root, f"{stem}.list").is_file():
            stem = f"{_DATABASE}/info/{name}"
        notice = resolve_inside(root, f"usr/share/doc/{name}/copyright")
        package = Installed(
            name=name,
            version=fields["version"],
            architecture=architecture,
            purl=_purl(fields, release),
            copyright=notice if notice.is_file() else None,
            shlibs=_text(root, f"{stem}.shlibs"),
        )
        for folder, file in map(os.path.split, _text(root, f"{stem}.list").splitlines()):
            owners[f"{real_folder(folder)}/{file}"] = package
    return owners


def _purl(fields: dict[str, str], release: dict[str, str]) -> str:
    """Advisories are filed by release and by source package, so scanners want `distro` and `upstream`."""
    vendor = release.get("ID", "debian")
    qualifiers = {
        "arch": fields.get("architecture", ""),
        "distro": f"{vendor}-{release['VERSION_ID']}" if "VERSION_ID" in release else "",
        "upstream": re.sub(r" \((.*)\)", r"@\1", fields.get("source", "")),
    }
    query = "&".join(f"{key}={quote(value, safe=':')}" for key, value in qualifiers.items() if value)
    return f"pkg:deb/{vendor}/{quote(fields['package'])}@{quote(fields['version'], safe=':')}?{query}"
