"""Runs a compiler or linker for a step. No shell or SCons substitution ever sees the words."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from crossdeploy.core import process, terminal

# A tuple is one word made of several parts, such as ("-I", folder).
Word: TypeAlias = "str | os.PathLike[str] | tuple[Word, ...]"
SCRATCH = ".scratch"
_LAUNCHER_VARIABLES = ("CCACHE_", "SCCACHE_", "DISTCC_", "XDG_CACHE_HOME")


@dataclass(frozen=True)
class Launch:
    """A launcher such as ccache and the compiler for it to run. It changes no byte, so it is not signed."""

    argv: tuple[str, ...] = field(compare=False)


def spell(word: Word) -> str:
    return "".join(map(spell, word)) if isinstance(word, tuple) else os.fspath(word)


def run_compiler(
    out: Path,
    argv: Sequence[Word],
    env: Mapping[str, Word],
    texts: Mapping[str, str] | None = None,
    fix: str = "correct the source, or the board's or toolchain's flags; verbose=1 shows the command",
) -> None:
    """Run in `out`, with `texts` as files under SCRATCH, and show any warnings."""
    scratch = out / SCRATCH
    scratch.mkdir(exist_ok=True)
    for name, text in (texts or {}).items():
        (scratch / name).write_text(text, encoding="utf-8")
    variables = {name: spell(value) for name, value in env.items()}
    words = [*map(spell, argv), f"-ffile-prefix-map={out.resolve()}=."]
    result = process.run(words, cwd=out, env=process.tool_environment(**variables), fix=fix)
    shutil.rmtree(scratch)
    if result.stderr.strip():
        terminal.complain(result.stderr.rstrip())


def compile_unit(
    out: Path,
    driver: Sequence[Word],
    words: Sequence[Word],
    env: Mapping[str, Word],
    headers: Sequence[Path],
    launch: Launch,
) -> None:
    """Compile one source file. `headers` only goes into the step's signature."""
    if launch.argv:
        env = {name: value for name, value in os.environ.items() if name.startswith(_LAUNCHER_VARIABLES)}
    run_compiler(out, [*(launch.argv or driver), *words], env)
