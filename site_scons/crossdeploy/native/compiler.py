"""A toolchain, found and aimed at one board."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crossdeploy.config.board import Board
from crossdeploy.config.toolchain import Toolchain
from crossdeploy.core import process
from crossdeploy.core.digests import data_digest
from crossdeploy.core.files import read_json_or_none, replacing, write_json
from crossdeploy.core.locations import home
from crossdeploy.core.steps import Pinned
from crossdeploy.native.commands import SCRATCH, Word, spell
from crossdeploy.native.sysroot import Sysroot
from crossdeploy.provision.store import Store

# The only libraries that are taken from a toolchain. A native GCC's folders hold all of this machine's.
RUNTIME_LIBRARIES = (
    "libstdc++.so*",
    "libgcc_s.so*",
    "libatomic.so*",
    "libgomp.so*",
    "libgfortran.so*",
    "libasan.so*",
    "libubsan.so*",
    "libc++_shared.so",
    "libc++.so.*",
    "libc++abi.so.*",
    "libunwind.so.*",
    "libomp.so*",
    "libclang_rt.*.so",
)
_MAKE_SCRATCH = """scratch=$(mktemp -d) || exit\ntrap 'rm -rf "$scratch"' EXIT\n"""


@dataclass(frozen=True, kw_only=True)
class Aim:
    """What a toolchain kind is given, to make a `Compiler` from."""

    toolchain: Toolchain
    root: Pinned | Path
    board: Board
    sysroot: Sysroot | None
    store: Store
    # The runtime asks for the oldest ABI that serves, so that boards can share one build of it.
    for_runtime: bool


@dataclass(frozen=True, kw_only=True)
class Compiler:
    name: str = field(compare=False)
    kind: str
    version: str
    cc: tuple[Word, ...]  # with the arguments that choose the target
    cxx: tuple[Word, ...]
    ar: tuple[Word, ...]
    env: Mapping[str, Word] = field(default_factory=dict)
    compile_flags: tuple[Word, ...] = ()
    link_flags: tuple[Word, ...] = ()
    libraries: tuple[str, ...] = ("-lm", "-ldl", "-lpthread")
    asan_link_flags: tuple[str, ...] | None = None  # None: it has no ASan
    runtime_dirs: tuple[Pinned, ...] = ()  # hold RUNTIME_LIBRARIES, to be shipped
    stub_dirs: tuple[tuple[int, Pinned], ...] = ()  # the system's libraries at each Android API level
    static_parts: tuple[str, ...] = ()  # what it links into every C++ output, for the SBOM
    license: str = ""  # of the runtime libraries, as an SPDX expression
    license_files: Mapping[str, Pinned] = field(default_factory=dict)
    builds_own_library: bool = False  # its C++ library, at the first link, which is slow
    # For compiling runtime/libcxx/, which the runtime then links in place of that library.
    libcxx_flags: tuple[Word, ...] = ()
    sysroot: Sysroot | None = field(default=None, compare=False)  # it counts through the flags that name it

    def wrapper(self, tool: str, *more: str) -> Path:
        """Return a script for cc, cxx, ar or ranlib, for callers that take a program with no arguments."""
        argv = {"cc": self.cc, "cxx": self.cxx, "ar": self.ar, "ranlib": (*self.ar, "s")}[tool]
        variables = [
            f'{name}="$scratch"'
            if spell(value).startswith(SCRATCH)
            else f"{name}={shlex.quote(spell(value))}"
            for name, value in self.env.items()
        ]
        command = " ".join([*variables, shlex.join(map(spell, (*argv, *more))), '"$@"'])
        text = f"#!/bin/sh\n{_MAKE_SCRATCH if variables else 'exec '}{command}\n"
        identity = [word.identity for word in argv if isinstance(word, Pinned)]
        path = home() / "wrappers" / data_digest([text, identity])[:16] / tool.replace("cxx", "c++")
        if not path.exists():
            with replacing(path) as fresh:
                fresh.write_bytes(os.fsencode(text))
                fresh.chmod(0o755)
        return path

    def unit_wrapper(self, source: Path) -> Path:
        """Return a script that compiles this kind of file, even as the .i or .ii that distcc sends."""
        return self.wrapper("cc", "-x", "c") if source.suffix == ".c" else self.wrapper("cxx", "-x", "c++")


def ask(program: Pinned, *arguments: Word) -> str:
    """Return what a compiler prints about itself. It is asked once for each version of it."""
    argv = [str(program.path), *map(spell, arguments)]
    note = home() / "answers" / data_digest([program.identity, argv])[:32]
    if (answer := read_json_or_none(note)) is None:
        answer = process.run(argv, timeout=120, fix="check the toolchain's 'source'").stdout.strip()
        write_json(note, answer)
    return answer


def license_files(*patterns: tuple[Path, str], identity: str) -> dict[str, Pinned]:
    """Return the licence texts that match (folder, pattern), by the names that they are shipped under."""
    found = [(folder, file) for folder, pattern in patterns for file in sorted(folder.glob(pattern))]
    return {
        "-".join(file.relative_to(folder).parts): Pinned(file, identity)
        for folder, file in found
        if file.is_file()
    }


def pinned_folders(folders: Sequence[Path], identity: str) -> tuple[Pinned, ...]:
    existing = dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir())
    return tuple(Pinned(folder, identity) for folder in existing)
