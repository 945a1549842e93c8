"""Copies the closure into a bundle: stripped, and able to find its libraries wherever the bundle is moved."""

from __future__ import annotations

import functools
import os
import shutil
from pathlib import Path

from crossdeploy.bundle.closure import Closure, Member
from crossdeploy.bundle.sections import restore_section_headers
from crossdeploy.bundle.strip import split
from crossdeploy.bundle.system import System
from crossdeploy.core import process
from crossdeploy.core.elf import Elf, read_elf
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import distribution, shown


def run_path(member: Member) -> str:
    return "$ORIGIN" if member.folder == "lib" else "$ORIGIN/../lib"


@functools.cache
def patchelf() -> Path:
    info = distribution("patchelf")
    files = (line.partition(",")[0] for line in (info / "RECORD").read_text().splitlines())
    return info.parent / next(file for file in files if file.endswith("bin/patchelf"))


def place_members(closure: Closure, system: System, bundle: Path, symbols: Path) -> dict[str, Elf]:
    """Return the facts of each finished file, by its name in the bundle."""

    def place(member: Member) -> Elf:
        assert member.elf
        file, unstripped = bundle / member.file, symbols / member.folder / f"{member.name}.debug"
        for folder in (file.parent, unstripped.parent):
            folder.mkdir(parents=True, exist_ok=True)
        # A bundled glibc is left untouched: its loader is told where to look, and does not survive patching.
        # A vendor's licence may allow no change.
        if member.origin in ("glibc", "vendor") or not (system.fits(member.elf) and member.elf.loadable):
            shutil.copyfile(member.elf.path, file)
        else:
            if member.elf.dynamic and not member.elf.has_sections:
                restore_section_headers(member.elf.path, file)
            else:
                split(member.elf.path, file, unstripped)
            _patch(member, closure, system, file)
        file.chmod(0o755)
        finished = read_elf(file)
        if unstripped.exists() and (build_id := finished.build_id):
            by_id = symbols / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"
            by_id.parent.mkdir(parents=True, exist_ok=True)
            unstripped.replace(by_id)
        return finished

    return {member.file: place(member) for member in closure.shipped()}


def _patch(member: Member, closure: Closure, system: System, file: Path) -> None:
    elf = member.elf
    assert elf
    edits: list[list[str]] = []
    if member.folder == "lib" and elf.soname != member.name:
        edits.append(["--set-soname", member.name])
    edits += [["--replace-needed", old, new] for old, new in member.needs.items() if old != new]
    wanted = (run_path(member),)
    needs_bundled = any(other.state == "shipped" for other in closure.needs_of(member))
    # Setting one also wipes the old text, which removing it would leave in the file.
    if (elf.rpath or elf.runpath != wanted) and (needs_bundled or elf.rpath or elf.runpath):
        edits.append(["--set-rpath", *wanted])
    page = max(system.page_size, min(elf.page_alignment, system.arch.link_page_size))
    # One edit a run: patchelf can garble its string table when it makes several at once.
    for edit in edits:
        try:
            process.run([patchelf(), "--page-size", str(page), *edit, os.path.abspath(file)])
        except UserError as error:
            fix = f"link it with -Wl,-soname,{member.name} -Wl,--enable-new-dtags,-rpath,'{wanted[0]}'"
            raise UserError(
                f"cannot give this file its run path: {error.cause}", fix, shown(elf.path)
            ) from None
    for old in (name for name in (*member.needs, elf.soname) if name.startswith("/")):
        # patchelf leaves the old text behind. Its last part stays, since another string may share it.
        folder, name = os.path.split(os.fsencode(old))
        file.write_bytes(
            file.read_bytes().replace(b"%s/%s\0" % (folder, name), b"%s/%s\0" % (b"X" * len(folder), name))
        )
