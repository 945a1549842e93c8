"""Compiles the C that another package's back end wrote."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from crossdeploy.native.commands import run_compiler
from crossdeploy.native.steps import Recipe, unit_words


def compile_sources(out: Path, *, generated: Path, recipe: Recipe, ours: Sequence[Path]) -> None:
    """`ours` are the adapter, and then its headers."""
    objects, adapter = out / "objects", ours[0]
    objects.mkdir()
    shutil.copyfile(generated / "description.json", objects / "description.json")
    flags = [f"-I{header.parent}" for header in ours[1:]]
    flags += [f"-ffile-prefix-map={generated}=.", f"-ffile-prefix-map={adapter.parent.parent}=runtime"]
    for number, source in enumerate([adapter, *sorted(generated.glob("sources/*.c"))]):
        run_compiler(objects, [*recipe.compiler.cc, *unit_words(recipe, source, flags)], recipe.compiler.env)
        (objects / "unit.o").rename(objects / f"{number}.o")
