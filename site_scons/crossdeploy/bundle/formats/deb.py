"""formats=deb: a Debian package that installs the bundle under /opt, and its service."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from crossdeploy.bundle.archive import ZLIB_VERSION, Entry, entries_of, write_tar_gz
from crossdeploy.bundle.formats import Release, Unsuitable
from crossdeploy.bundle.installing import install_folder, package_name, service_command, systemd_unit
from crossdeploy.bundle.manifest import MANIFEST
from crossdeploy.bundle.system import System
from crossdeploy.config.board import version_tuple
from crossdeploy.core import terminal
from crossdeploy.core.elf import read_elf
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.core.steps import Built, Step
from crossdeploy.native.dpkg import dependency_on
from crossdeploy.provision.debian import ARCHITECTURES

JOINS_BOARDS = False
_PACKAGE = "package.deb"
_MAX_MEMBER_BYTES = 10**10 - 1  # ar has ten digits for a size
# Libraries that a board file may promise without a sysroot, and whose packages have one name everywhere.
_WELL_KNOWN = {
    "libstdc++.so.6": "libstdc++6",
    "libgcc_s.so.1": "libgcc-s1 | libgcc1",
    "libgomp.so.1": "libgomp1",
    "libatomic.so.1": "libatomic1",
    "libz.so.1": "zlib1g",
}
# These helpers are in an essential package. They remember what an administrator disabled.
_RUNNING = '[ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]'
_SCRIPTS = {
    "postinst": f"""
case $1 in configure | abort-upgrade | abort-deconfigure | abort-remove) ;; *) exit 0 ;; esac
if deb-systemd-helper --quiet was-enabled "$unit"; then
  deb-systemd-helper enable "$unit" >/dev/null || true
else
  deb-systemd-helper update-state "$unit" >/dev/null || true
fi
if {_RUNNING}; then
  systemctl daemon-reload || true
  deb-systemd-invoke restart "$unit" || true
fi
""",
    "prerm": f"""
if [ "$1" = remove ] && {_RUNNING}; then
  deb-systemd-invoke stop "$unit" || true
fi
""",
    "postrm": f"""
if [ "$1" = purge ] && command -v deb-systemd-helper >/dev/null; then
  deb-systemd-helper purge "$unit" >/dev/null || true
fi
if [ "$1" = remove ] && {_RUNNING}; then
  systemctl daemon-reload || true
fi
""",
}


def check(release: Release) -> None:
    if release.board.os != "linux":
        raise Unsuitable(f"{release.board.name} cannot install a Debian package", "use formats=tar")
    if len(package_name(release)) < 2:
        raise UserError(
            "a Debian package's name needs two characters or more",
            "give Bundle a longer name=",
            release.spec.place,
        )


def plan(releases: Sequence[Release]) -> dict[str, Built]:
    (release,) = releases
    spec, package = release.spec, package_name(release)
    step = Step(
        verb="pack",
        subject=f"{release.stem}.deb",
        folder=release.work / "deb",
        function="crossdeploy.bundle.formats.deb:pack_deb",
        arguments={
            "bundle": release.staged,
            "fields": {
                "Package": package,
                "Version": debian_version(spec.version),
                "Architecture": ARCHITECTURES[release.board.arch.name],
                "Maintainer": spec.maintainer or "unknown",
                "Section": "misc",
                "Priority": "optional",
            },
            "description": spec.description or f"{spec.name or release.name} for {release.board.name}",
            "service": spec.service,
            "system": System.of(release.board, release.tools),
            "epoch": release.epoch,
            "zlib_version": ZLIB_VERSION,
        },
    )
    return {f"{release.stem}.deb": step / _PACKAGE}


def debian_version(version: str) -> str:
    """Return a version that dpkg takes, and that sorts as its author meant: 1.4.0-rc1 before 1.4.0."""
    plain = re.sub(r"^[vV](?=\d)", "", version).replace("_", ".").rstrip("-")
    plain = re.sub(r"-(?=\D)", "~", plain)
    return plain if plain[:1].isdigit() else f"0~{plain}".rstrip("~")


def pack_deb(
    out: Path,
    *,
    bundle: Path,
    fields: Mapping[str, str],
    description: str,
    service: Sequence[str],
    system: System,
    epoch: int,
    zlib_version: str,
) -> None:
    package, manifest = fields["Package"], read_json(bundle / MANIFEST)
    summary, *details = description.strip().splitlines()
    data = [*entries_of(bundle, install_folder(package)), *_links(package, manifest)]
    depends = _depends(bundle, manifest, system)
    control = []
    if service:
        unit = systemd_unit(package, summary, service_command(bundle, package, service))
        data.append(Entry(f"usr/lib/systemd/system/{package}.service", unit.encode()))
        start = f"#!/bin/sh\nset -e\nunit={package}.service"
        control += [Entry(name, (start + text).encode(), 0o755) for name, text in _SCRIPTS.items()]
    files = {entry.name: entry.content for entry in data if entry.content is not None}
    if odd := [name for name in files if "\n" in name]:
        raise UserError(f"a package cannot hold {odd[0]!r}, whose name has a line break", "rename the file")
    kibibytes = sum(-(-_size(content) // 1024) for content in files.values())
    stanza = {
        **fields,
        "Installed-Size": str(kibibytes),
        "Depends": ", ".join(depends),
        "Description": "\n ".join([summary, *(line.strip() or "." for line in details)]),
    }
    lists = {
        "control": [f"{key}: {value}" for key, value in stanza.items() if value],
        "md5sums": [f"{_md5(content)}  {name}" for name, content in sorted(files.items())],
        # dpkg keeps an administrator's changes to these.
        "conffiles": [f"/{name}" for name in files if name.startswith(f"{install_folder(package)}/etc/")],
    }
    control += [Entry(name, os.fsencode("\n".join([*lines, ""]))) for name, lines in lists.items() if lines]
    members = [out / name for name in ("debian-binary", "control.tar.gz", "data.tar.gz")]
    members[0].write_text("2.0\n")
    write_tar_gz(members[1], control, epoch, prefix="./")
    write_tar_gz(members[2], data, epoch, prefix="./")
    _move_into_ar(out / _PACKAGE, members, epoch)


def _links(package: str, manifest: Mapping[str, Any]) -> Iterator[Entry]:
    """Only the project's own programs go on PATH: others' names may be another package's."""
    for entry in manifest["libraries"]:
        folder, _, name = entry["file"].partition("/")
        if entry["origin"] == "project" and folder in ("bin", "libexec"):
            yield Entry(f"usr/bin/{name}", link=f"../../{install_folder(package)}/bin/{name}")


def _depends(bundle: Path, manifest: Mapping[str, Any], system: System) -> list[str]:
    """Return the packages of the libraries that the bundle leaves to the board."""
    depends = [] if system.libc.bundled else [f"libc6 (>= {_newest_glibc_used(bundle, manifest, system)})"]
    unknown = []
    for library in manifest["system_libraries"]:
        if system.is_glibc(library):
            continue
        if entry := _package_of(library, system):
            depends += map(str.strip, entry.split(","))
        else:
            unknown.append(library)
    if unknown:
        terminal.warn(
            f"the package's Depends leaves out {', '.join(unknown)}: no package of the board's sysroot has it"
        )
    return sorted(set(depends))


def _package_of(library: str, system: System) -> str:
    copy = next(filter(Path.is_file, (folder / library for folder in system.sysroot_folders)), None)
    owner = dependency_on(system.sysroot, copy) if system.sysroot and copy else ""
    return owner or _WELL_KNOWN.get(library, "")


def _newest_glibc_used(bundle: Path, manifest: Mapping[str, Any], system: System) -> str:
    versions = [system.arch.oldest_glibc]
    for entry in manifest["libraries"]:
        if entry["state"] == "shipped":
            elf = read_elf(bundle / entry["file"])
            versions += ["2.36"] if "DT_RELR" in elf.relocation_tables else []
            for library, needed in elf.needed_versions.items():
                if system.is_glibc(library):
                    versions += re.findall(r"GLIBC_([\d.]+)", " ".join(needed))
    return max(versions, key=version_tuple)


def _size(content: Path | bytes) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


def _md5(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return hashlib.md5(content, usedforsecurity=False).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _move_into_ar(path: Path, members: Sequence[Path], epoch: int) -> None:
    with path.open("wb") as archive:
        archive.write(b"!<arch>\n")
        for member in members:
            if (size := member.stat().st_size) > _MAX_MEMBER_BYTES:
                raise UserError("a Debian package holds at most 10 GB", "use formats=tar")
            archive.write(f"{member.name:<16}{epoch:<12}{0:<6}{0:<6}{100644:<8}{size:<10}`\n".encode())
            with member.open("rb") as content:
                shutil.copyfileobj(content, archive, 1 << 20)
            archive.write(b"\n" * (size % 2))
            member.unlink()
