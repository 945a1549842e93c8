"""Finds the static libraries that a link takes in. Nothing in the result names them, but the SBOM must."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from crossdeploy.core import terminal
from crossdeploy.core.files import write_json
from crossdeploy.core.locations import shown
from crossdeploy.native.commands import Word, spell
from crossdeploy.native.own_units import link_own

# Beside a linked file, or at the top of a package: the archives in each file, by that file's name.
STATIC_LINKS = "static-links.json"
# The toolchain's own, which are declared with it.
_OF_THE_TOOLCHAIN = {
    "c",
    "m",
    "dl",
    "rt",
    "pthread",
    "util",
    "anl",
    "resolv",
    "gcc",
    "gcc_s",
    "stdc++",
    "c++",
}
_STATIC = ("-static", "-static-pie", "-Bstatic", "-dn", "-non_shared")
_DYNAMIC = ("-Bdynamic", "-dy", "-call_shared")


def link_product(out: Path, argv: Sequence[Word], env: Mapping[str, Word], warning: str) -> None:
    """Link a user's program or library, and note its static libraries beside it."""
    link_own(out, argv, env, warning)
    words = list(map(spell, argv))
    output = output_of(words)
    write_json(out / STATIC_LINKS, {output: list(map(str, static_libraries(words, out, output)))})


def static_libraries(words: Sequence[str], cwd: Path, output: str) -> list[Path]:
    """Search as a linker does, and warn where an archive stands in for a shared library that is missing."""
    options = list(_linker_options(words, cwd))
    folders = [cwd / word[2:] for word in options if word.startswith("-L")]
    found: list[Path] = []
    static = False
    for word in options:
        if word in (*_STATIC, *_DYNAMIC):
            static = word in _STATIC
        elif word.startswith("-l") and word[2:] not in _OF_THE_TOOLCHAIN:
            suffixes = (".a",) if static else (".so", ".a")
            names = [word[3:]] if word[2:3] == ":" else [f"lib{word[2:]}{suffix}" for suffix in suffixes]
            found += [folder / name for folder in folders for name in names if (folder / name).is_file()][:1]
        elif not word.startswith("-") and (cwd / word).is_file():
            found.append(cwd / word)
    archives = list(dict.fromkeys(Path(os.path.normpath(file)) for file in found if file.suffix == ".a"))
    for archive in archives:
        shared = archive.with_suffix(".so")
        if shared.is_symlink() and not shared.exists():
            terminal.warn(
                f"{archive.name} is linked statically into {output}, since {shown(shared)} leads to "
                f"{shared.readlink().name}, which is missing; add that file to use the shared library"
            )
    return archives


def output_of(words: Sequence[str]) -> str:
    return os.path.basename(words[words.index("-o") + 1]) if "-o" in words[:-1] else ""


def _linker_options(words: Sequence[str], cwd: Path) -> Iterator[str]:
    """Yield the words with response files and -Wl opened, and with -L and -l joined to their values."""
    opened: list[str] = []
    for word in words:
        is_file = word.startswith("@") and (cwd / word[1:]).is_file()
        opened += shlex.split(os.fsdecode((cwd / word[1:]).read_bytes())) if is_file else [word]
    parts = (part for word in opened for part in (word.split(",")[1:] if word[:4] == "-Wl," else [word]))
    for part in parts:
        yield part + next(parts, "") if part in ("-L", "-l", "-o") else part
