"""Compiles and links a user's code. The compiler tells which files it read, and those are watched."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from crossdeploy.core import terminal
from crossdeploy.native.commands import Launch, Word, compile_unit, run_compiler, spell
from crossdeploy.native.cxx_libraries import explaining_cxx_mismatch

_RULE = "unit.d"


def compile_own_unit(
    out: Path, driver: Sequence[Word], words: Sequence[Word], env: Mapping[str, Word], launch: Launch
) -> list[Path]:
    compile_unit(out, driver, [*words, "-MMD", "-MF", _RULE], env, (), launch)
    rule = os.fsdecode((out / _RULE).read_bytes())
    (out / _RULE).unlink()
    return [out / name for name in prerequisites(rule)]


def link_own(out: Path, argv: Sequence[Word], env: Mapping[str, Word], warning: str) -> None:
    with explaining_cxx_mismatch(list(map(spell, argv))):
        run_compiler(out, argv, env)
    if warning:
        terminal.warn(warning)


def prerequisites(rule: str) -> list[str]:
    """Return the files after the colon of a make rule, as a compiler writes it."""
    listed = rule.replace("\\\n", " ").partition(": ")[2].partition("\n")[0]
    words = re.findall(r"(?:\\[ #]|[^ ])+", listed)
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
