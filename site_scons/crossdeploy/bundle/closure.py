"""Follows DT_NEEDED as the board's loader would, and decides for each library: ship it, or leave it."""

from __future__ import annotations

import functools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from crossdeploy.bundle.system import System
from crossdeploy.core.digests import file_digest
from crossdeploy.core.elf import Elf, follow_flattened_links, read_elf
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.native.compiler import RUNTIME_LIBRARIES
from crossdeploy.native.sysroot import resolve_inside

_ORIGIN = re.compile(r"\$(?:ORIGIN\b|\{ORIGIN\})")


@dataclass(frozen=True)
class Root:
    """A file that is shipped for its own sake."""

    path: Path
    folder: str  # lib, bin, libexec or models
    origin: str  # runtime, model, prebuilt, vendor, project, or "package NAME"


@dataclass(kw_only=True, eq=False)
class Member:
    """A file of the bundle, a library of the board, or one that nobody has."""

    name: str  # for a library, its SONAME
    state: str  # shipped, board or missing
    why: str
    elf: Elf | None = None  # None for a board's library of which we have no copy
    folder: str = "lib"
    origin: str = ""  # as for a Root; also toolchain and glibc
    needs: dict[str, str] = field(default_factory=dict)  # as DT_NEEDED spells it: the member's name
    lacks: list[str] = field(default_factory=list)  # what a library of the sysroot needs and cannot find

    @property
    def file(self) -> str:
        return f"{self.folder}/{self.name}"


@dataclass
class Closure:
    members: dict[str, Member] = field(default_factory=dict)  # by Member.file
    errors: list[UserError] = field(default_factory=list)
    looked_at: set[Path] = field(default_factory=set)  # through run paths, whether or not they exist

    def shipped(self) -> list[Member]:
        return [member for member in self.members.values() if member.state == "shipped"]

    def needs_of(self, member: Member) -> list[Member]:
        return [self.members[f"lib/{name}"] for name in dict.fromkeys(member.needs.values())]


def find_closure(roots: Sequence[Root], library_dirs: Sequence[Path], system: System) -> Closure:
    return _Walk(library_dirs, system).run(roots)


class _Walk:
    def __init__(self, library_dirs: Sequence[Path], system: System) -> None:
        self.system = system
        self.library_dirs = list(library_dirs)
        self.closure = Closure()
        self.by_file_name: dict[str, Member] = {}
        self.queue: deque[tuple[Member, list[Path]]] = deque()
        self.passed_over: dict[str, str] = {}
        self.trusted: set[str] = set()  # needed by a library that the board is promised to have
        self.read = functools.cache(self._read)

    def run(self, roots: Sequence[Root]) -> Closure:
        for root in roots:
            self._add_root(root)
        while self.queue:
            self._follow(*self.queue.popleft())
        for member in self.closure.members.values():
            # The loader takes a library that is loaded already, whoever brought it.
            brought = [name for name in member.lacks if f"lib/{name}" in self.closure.members]
            member.needs |= {name: name for name in brought}
            member.lacks = [name for name in member.lacks if name not in brought]
        return self.closure

    def _read(self, path: Path) -> Elf | None:
        try:
            return read_elf(follow_flattened_links(self._inside_sysroot(path)))
        except UserError as error:
            self.closure.errors.append(error)
            return None

    def _inside_sysroot(self, path: Path) -> Path:
        sysroot = self.system.sysroot
        if sysroot and path.is_relative_to(sysroot.original):
            return resolve_inside(sysroot.original.path, str(path.relative_to(sysroot.original)))
        return path

    def _add_root(self, root: Root) -> None:
        if not (elf := self.read(root.path)):
            return
        self.closure.looked_at.update({elf.path} - {root.path})
        name = (os.path.basename(elf.soname) if root.folder == "lib" else "") or root.path.name
        why = {
            "prebuilt": "listed in the board file",
            "vendor": "part of the vendor's runtime",
            "runtime": "ours",
            "model": "the model",
            "project": "built by the SConstruct",
        }
        if root.folder == "lib" and (promise := self.system.promise(name)):
            cause = f"{name} is to be shipped, but the board has it: it is {promise}"
            fix = "take it out of 'libraries'; to link against a copy, put its folder under 'library_dirs'"
            self.closure.errors.append(UserError(cause, fix, shown(root.path)))
            return
        reason = why.get(root.origin, f"installed by the {root.origin}")
        member = Member(
            name=name, state="shipped", why=reason, elf=elf, folder=root.folder, origin=root.origin
        )
        member = self._add(member, [])
        if root.folder == "lib":
            self.by_file_name.setdefault(root.path.name, member)

    def _add(self, member: Member, inherited: list[Path]) -> Member:
        """Keep a member, unless its name is settled already. Shipping overrules the board's older copy."""
        old = self.closure.members.get(member.file)
        if old and old.state == member.state == "shipped" and old.elf and member.elf:
            if old.elf.path != member.elf.path and file_digest(old.elf.path) != file_digest(member.elf.path):
                both = f"{shown(old.elf.path)} and {shown(member.elf.path)}"
                cause = f"two different files claim the name {member.name}: {both}"
                if cause not in [error.cause for error in self.closure.errors]:
                    self.closure.errors.append(
                        UserError(cause, "keep one: a process can load only one of them")
                    )
            return old
        if old and (member.state != "shipped" and old.state != "missing"):
            return old
        self.closure.members[member.file] = member
        if member.elf and self.system.fits(member.elf):
            self.queue.append((member, inherited))
        return member

    def _follow(self, member: Member, inherited: list[Path]) -> None:
        elf = member.elf
        assert elf
        if member.state == "board":
            self._follow_on_board(member, elf, inherited)
            return
        # glibc passes DT_RPATH down the tree, until a file has DT_RUNPATH. Bionic ignores DT_RPATH.
        glibc = self.system.libc.kind == "glibc"
        rpath = [*self._folders(member, () if elf.runpath else elf.rpath), *inherited] if glibc else []
        rpath = list(dict.fromkeys(rpath))
        own = self._folders(member, elf.runpath) if elf.runpath else rpath
        loader = [self.system.arch.loader] if elf.interpreter and self.system.libc.bundled else []
        for needed in (*elf.needed, *loader):
            versions = elf.needed_versions.get(needed, ())
            found = self._resolve(os.path.basename(needed), versions, own, member)
            member.needs[needed] = self._add(found, rpath).name

    def _follow_on_board(self, member: Member, elf: Elf, inherited: list[Path]) -> None:
        """Nothing is shipped for a board's library. It is followed for its symbols, and to see it load."""
        system = self.system
        own = self._sysroot_run_path(elf)
        run_path = own if elf.runpath else [*own, *inherited]
        # What the board file promises is taken on trust, and so are a phone's libraries.
        trusted = member.name in self.trusted or bool(system.promise(member.name))
        checked = system.libc.kind == "glibc" and not trusted and self._is_in_sysroot(elf)
        for needed in map(os.path.basename, elf.needed):
            if (
                system.is_glibc(needed)
                and system.libc.bundled
                and f"lib/{needed}" not in self.closure.members
            ):
                continue
            promise = system.promise(needed)
            if trusted:
                self.trusted.add(needed)
            if f"lib/{needed}" not in self.closure.members:
                copy = next(self._search(needed, run_path), None) or self._boards_copy(needed)
                if checked and not promise and not (copy and self._is_in_sysroot(copy)):
                    member.lacks.append(needed)
                    continue
                why = promise or f"needed by the board's {member.name}"
                known = Member(name=needed, state="board", why=why, elf=copy)
                self._add(known, inherited if elf.runpath else run_path)
            member.needs[needed] = needed

    def _is_in_sysroot(self, elf: Elf) -> bool:
        sysroot = self.system.sysroot
        return bool(sysroot and any(map(elf.path.is_relative_to, (sysroot.root, sysroot.original))))

    def _sysroot_run_path(self, elf: Elf) -> list[Path]:
        if not (self.system.sysroot and self._is_in_sysroot(elf)):
            return []
        root = self.system.sysroot.original.path
        top = root if elf.path.is_relative_to(root) else self.system.sysroot.root.path
        origin = f"/{elf.path.parent.relative_to(top)}"
        entries = (_ORIGIN.sub(lambda _: origin, entry) for entry in elf.runpath or elf.rpath)
        return [resolve_inside(root, entry) for entry in entries if entry.startswith("/")]

    def _folders(self, member: Member, entries: Iterable[str]) -> list[Path]:
        """Return a run path's folders. Absolute ones are the board's, so they are sought in the sysroot."""
        if not member.elf or member.origin != "prebuilt":
            return []
        folders = []
        for entry in entries:
            if found := _ORIGIN.match(entry):
                # A program's origin is where it really is; a library's is where it was found.
                origin = member.elf.path if member.folder == "lib" else member.elf.path.resolve()
                folders.append(Path(os.path.normpath(f"{origin.parent}{entry[found.end() :]}")))
            elif entry.startswith("/") and self.system.sysroot:
                folders.append(resolve_inside(self.system.sysroot.original.path, entry))
        return folders

    def _search(self, name: str, folders: Iterable[Path]) -> Iterator[Elf]:
        for path in (folder / name for folder in folders):
            if self._is_there(path) and (elf := self.read(path)):
                if self.system.fits(elf):
                    yield elf
                else:
                    self.passed_over[name] = f"{shown(path)} is for {elf.arch}"

    def _is_there(self, path: Path) -> bool:
        """The loader passes over a link that leads nowhere. Among the user's own files, one is a mistake."""
        sysroot = self.system.sysroot
        if sysroot and any(map(path.is_relative_to, (sysroot.root, sysroot.original))):
            return os.path.exists(self._inside_sysroot(path))
        return os.path.lexists(path)

    def _boards_copy(self, name: str) -> Elf | None:
        if stub := self.system.stub(name):
            return self.read(stub)
        # A copy among the user's files may stand for the board's library, but never for its glibc.
        folders = self.system.sysroot_folders + ([] if self.system.is_glibc(name) else self.library_dirs)
        return next(self._search(name, folders), None)

    def _toolchains_copy(self, name: str) -> Elf | None:
        if not any(fnmatchcase(name, pattern) for pattern in RUNTIME_LIBRARIES):
            return None
        return next(self._search(name, map(Path, self.system.compiler.runtime_dirs)), None)

    def _resolve(self, name: str, versions: Sequence[str], run_path: list[Path], needer: Member) -> Member:
        system = self.system

        def ship(elf: Elf, origin: str, why: str) -> Member:
            soname = os.path.basename(elf.soname) or name
            if soname != name and (promise := system.promise(soname)):
                return Member(name=soname, state="board", why=promise, elf=elf)
            return Member(name=soname, state="shipped", why=why, elf=elf, origin=origin)

        def too_old(elf: Elf | None, on_board: bool) -> bool:
            return any(system.lacks_version(version, elf, on_board) for version in versions)

        in_sysroot = next(self._search(name, system.sysroot_folders), None)
        if system.is_glibc(name) and system.libc.bundled and in_sysroot:
            return ship(in_sysroot, "glibc", "glibc is bundled")
        promise = system.promise(name)
        if not promise:
            self.closure.looked_at.update(folder / name for folder in run_path)
            beside = next(self._search(name, run_path), None)
            if beside and not (in_sysroot and file_digest(in_sysroot.path) == file_digest(beside.path)):
                return ship(beside, "prebuilt", f"found through the run path of {needer.name}")
            listed = self.closure.members.get(f"lib/{name}") or self.by_file_name.get(name)
            if listed and listed.state == "shipped" and not too_old(listed.elf, False):
                return listed
        # A bundled glibc's sysroot is a source of libraries, not a picture of the board.
        on_board = promise or ("in the board's sysroot" if in_sysroot and not system.libc.bundled else "")
        boards = self._boards_copy(name) if on_board else None
        stays = Member(name=name, state="board", why=on_board, elf=boards)
        if on_board and (system.is_glibc(name) or system.stub(name) or not too_old(boards, True)):
            return stays
        # The compiler's own library is the one that our code was built against.
        offers = [(self._toolchains_copy(name), "toolchain", "from the toolchain")]
        offers += [
            (elf, "prebuilt", "found in 'library_dirs'") for elf in self._search(name, self.library_dirs)
        ]
        offers += [] if on_board else [(in_sysroot, "prebuilt", "found in the sysroot")]
        usable = [(elf, origin, why) for elf, origin, why in offers if elf]
        new_enough = [offer for offer in usable if not too_old(offer[0], False)]
        if on_board:
            fitting = [offer for offer in new_enough if offer[0] is not boards]
            return ship(*fitting[0][:2], f"{fitting[0][2]}; the board's is too old") if fitting else stays
        if (listed := self.closure.members.get(f"lib/{name}")) and listed.state == "shipped":
            return listed
        if usable:
            return ship(*(new_enough or usable)[0])
        return Member(name=name, state="missing", why=self.passed_over.get(name, ""))
