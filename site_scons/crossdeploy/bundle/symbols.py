"""Checks that each symbol, and each symbol version, that a file asks for will be there on the board."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path

from crossdeploy.bundle.closure import Closure, Member
from crossdeploy.bundle.findings import Finding
from crossdeploy.bundle.system import System
from crossdeploy.config.board import version_tuple
from crossdeploy.core.elf import Elf, Import, is_elf, read_elf
from crossdeploy.core.errors import UserError
from crossdeploy.native.commands import SCRATCH, run_compiler
from crossdeploy.native.cxx_libraries import find_mismatch

_GLIBC_PARTS = ("-lm", "-ldl", "-lpthread", "-lrt", "-lresolv", "-lutil")


def symbol_findings(
    closure: Closure,
    finished: Mapping[str, Elf],
    foreign: Set[str],
    system: System,
    library_dirs: Sequence[Path],
) -> Iterator[Finding]:
    """`foreign` files are for another system, and have been reported."""
    scopes = _Scopes(closure, finished, foreign, system)
    unresolved: dict[str, list[Import]] = {}
    for member in closure.shipped():
        if member.file not in foreign:
            elf = finished[member.file]
            too_new = list(_versions(member, elf, closure, system))
            yield from too_new
            reported = {name for finding in too_new for name in finding.subjects}
            wanted = [item for item in elf.imports if not item.weak and item.name not in reported]
            unresolved[member.file] = [item for item in wanted if not scopes.provides(member, item)]
    names = sorted({item.name for items in unresolved.values() for item in items})
    if not names:
        return
    in_glibc = _ask_glibc(names, system) if scopes.unseen_glibc else {}
    elsewhere = in_glibc | _in_reach(set(names), closure, system, library_dirs)
    for file, items in unresolved.items():
        mismatches = list(_other_cxx_library(closure.members[file], items, closure))
        yield from mismatches
        explained = {name for finding in mismatches for name in finding.subjects}
        by_holder: dict[str, list[str]] = defaultdict(list)
        for item in items:
            if item.name not in explained and not scopes.loads(
                closure.members[file], in_glibc.get(item.name, "")
            ):
                by_holder[elsewhere.get(item.name, "")].append(item.name)
        for holder, symbols in by_holder.items():
            yield _undefined(file, tuple(symbols), holder, system)


def _undefined(file: str, symbols: tuple[str, ...], holder: str, system: System) -> Finding:
    if holder.isdigit():
        cause = f"it uses {{}}, which needs Android API {holder}; the board has API {system.libc.api}"
        return Finding(
            "symbol-version", file, cause, f"build it for API {system.libc.api}, or raise 'libc.api'", symbols
        )
    cause = "it uses {}, which none of its libraries defines"
    if holder:
        return Finding(
            "undefined-symbol", file, f"{cause}; {holder} does", f"link it against {holder}", symbols
        )
    return Finding("undefined-symbol", file, cause, "link it against the library that defines it", symbols)


def _other_cxx_library(member: Member, items: Sequence[Import], closure: Closure) -> Iterator[Finding]:
    """Find the symbols that a library does define, but with another C++ library's types."""
    wanted = {item.name for item in items if item.name.startswith("_Z")}
    for other in closure.members.values():
        if wanted and other.elf and other is not member and other.folder == "lib":
            if not (mismatch := find_mismatch(wanted, other.elf.exports)):
                continue
            wanted -= set(mismatch.symbols)
            cause = mismatch.cause("it", other.name)
            yield Finding("undefined-symbol", member.file, cause, mismatch.fix(other.name), mismatch.symbols)


def _versions(member: Member, elf: Elf, closure: Closure, system: System) -> Iterator[Finding]:
    for library, versions in elf.needed_versions.items():
        other = closure.members.get(f"lib/{library}")
        if not other or system.stub(library):  # Android's levels are told apart by symbol, not by version
            continue
        for version in versions:
            if has := system.lacks_version(version, other.elf, other.state == "board"):
                symbols = tuple(item.name for item in elf.imports if item[1:3] == (version, library))
                whose = "the board's" if other.state == "board" else "the bundle's"
                cause = f"it needs {version}{' for {}' if symbols else ''}, but {whose} {library} has {has}"
                wanted = "an older one" if version_tuple(has) > version_tuple(version) else "a newer one"
                if not version_tuple(has):
                    wanted = "the one that it was linked with"
                fix = (
                    f"build it against {whose} {library}, or put {wanted}, with {version}, in 'library_dirs'"
                )
                if system.is_glibc(library):
                    fix = f"build it for {system.libc}, or ship a newer glibc with 'bundled: true'"
                yield Finding("symbol-version", member.file, cause, fix, symbols)


class _Scopes:
    """Which files are loaded whenever one is. Sets of files are bit masks, which keeps large trees quick."""

    def __init__(
        self, closure: Closure, finished: Mapping[str, Elf], foreign: Set[str], system: System
    ) -> None:
        self.closure = closure
        self.bit = {file: 1 << index for index, file in enumerate(closure.members)}
        self.definers: dict[str, int] = defaultdict(int)
        self.unseen = self.unseen_glibc = 0  # libraries whose symbols we cannot list
        wanted = {item.name for elf in finished.values() for item in elf.imports}
        for file, member in closure.members.items():
            if member.elf and file not in foreign:
                for name in member.elf.exports:
                    if name.partition("@")[0] in wanted:
                        self.definers[name] |= self.bit[file]
                if member.lacks:  # has been reported, and what it lacks might define anything
                    self.unseen |= self.bit[file]
            elif system.is_glibc(member.name):
                self.unseen_glibc |= self.bit[file]
            else:
                self.unseen |= self.bit[file]
        self.reach = self._reach()
        needed = {other.file for member in closure.members.values() for other in closure.needs_of(member)}
        self.tops = [self.reach[file] for file in closure.members if file not in needed]

    def _reach(self) -> dict[str, int]:
        members = self.closure.members
        needs = {file: [other.file for other in self.closure.needs_of(members[file])] for file in members}
        # With each file after those that it needs, one pass settles all but cycles.
        order: list[str] = []
        seen: set[str] = set()
        pending = [(file, False) for file in members]
        while pending:
            file, expanded = pending.pop()
            if expanded:
                order.append(file)
            elif file not in seen:
                seen.add(file)
                pending += [(file, True), *((other, False) for other in needs[file])]
        reach, before = dict(self.bit), None
        while reach != before:
            before = dict(reach)
            for file in order:
                for other in needs[file]:
                    reach[file] |= reach[other]
        return reach

    def _always_with(self, member: Member, files: int) -> bool:
        """A library may lean on what its users load, as long as all of them do."""
        if self.reach[member.file] & files:
            return True
        users = [scope for scope in self.tops if scope & self.bit[member.file]]
        return bool(users) and all(scope & files for scope in users)

    def provides(self, member: Member, item: Import) -> bool:
        if not item.version:
            return self._always_with(member, self.definers.get(item.name, 0) | self.unseen)
        # The linker found it there, and the version has been checked.
        if self.bit.get(f"lib/{item.library}", 0) & (self.unseen | self.unseen_glibc):
            return True
        exact, unversioned = (
            self.definers.get(f"{item.name}@{version}", 0) for version in (item.version, "")
        )
        return self._always_with(member, exact | unversioned)

    def loads(self, member: Member, library: str) -> bool:
        # Every process has libc, and with it the loader, even where a library does not ask for them.
        always = library.startswith(("libc.so", "ld-"))
        return always or self._always_with(member, self.bit.get(f"lib/{library}", 0))


def _ask_glibc(names: Sequence[str], system: System) -> dict[str, str]:
    """Return the part of the board's glibc that defines each name, by letting the linker find it."""
    plain = [name for name in names if name.isascii() and name.isidentifier()]
    source = "".join(
        f'extern char s{n}[] __asm__("{name}"); void* p{n} = s{n};\n' for n, name in enumerate(plain)
    )
    compiler = system.compiler
    argv = [*compiler.cc, "-shared", "-fPIC", "-w", f"{SCRATCH}/ask.c", "-o", "ask.so", *compiler.link_flags]
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        run_compiler(Path(scratch), [*argv, *_GLIBC_PARTS], compiler.env, {"ask.c": source})
        return {item.name: item.library for item in read_elf(Path(scratch, "ask.so")).imports if item.library}


def _in_reach(
    names: set[str], closure: Closure, system: System, library_dirs: Sequence[Path]
) -> dict[str, str]:
    """Return a library that has each name, or the Android API level that does."""
    holders: dict[str, str] = {}
    libraries = [member for member in closure.members.values() if member.folder == "lib"]
    for api, _ in system.compiler.stub_dirs:
        stubs = [system.stub(member.name, api) for member in libraries if api > system.libc.api]
        for stub in filter(None, stubs):
            holders = dict.fromkeys(names & read_elf(stub).exports, str(api)) | holders
    for member in libraries:
        if member.elf and not system.stub(member.name):
            holders = dict.fromkeys(names & member.elf.exports, member.name) | holders
    beside = [member.elf.path.parent for member in libraries if member.elf and member.origin == "prebuilt"]
    stub_folders = [Path(folder) for api, folder in system.compiler.stub_dirs if api == system.libc.api]
    for folder in dict.fromkeys([*library_dirs, *beside, *stub_folders, *system.sysroot_folders]):
        for path in sorted(folder.glob("*.so*")):
            if names <= holders.keys():
                return holders
            try:
                elf = read_elf(path) if is_elf(path) else None
            except UserError:
                continue
            if elf and system.fits(elf):
                holders = dict.fromkeys(names & elf.exports, elf.soname or path.name) | holders
    return holders
