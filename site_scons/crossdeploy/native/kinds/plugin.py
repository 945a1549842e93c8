"""A kind of toolchain that another package provides, as plain data."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from crossdeploy.core import plugins
from crossdeploy.core.digests import data_digest, file_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.steps import Pinned
from crossdeploy.native.commands import Word
from crossdeploy.native.compiler import Aim, Compiler, pinned_folders

_NEEDED = ("cc", "cxx", "ar", "version")


def describe(aim: Aim) -> Compiler:
    kind = aim.toolchain.kind
    plugin, package = (
        plugins.load(plugins.TOOLCHAIN_KINDS, kind, "describe"),
        plugins.provider(plugins.TOOLCHAIN_KINDS, kind),
    )
    sysroot = aim.sysroot.root if aim.sysroot else None
    try:
        told = plugin.describe(Path(aim.root), aim.board.facts(), sysroot and Path(sysroot))
    except ValueError as error:
        raise UserError(str(error), f"see the manual of {package}", aim.toolchain.place) from None
    if missing := [key for key in _NEEDED if not told.get(key)]:
        fix = "add that to the dictionary that describe() returns, or update that package"
        raise UserError(f"describe() gives no {', '.join(missing)}", fix, package)
    identity = data_digest(
        [
            package,
            told["version"],
            *(root.identity for root in (aim.root, sysroot) if isinstance(root, Pinned)),
        ]
    )

    def command(key: str) -> tuple[Word, ...]:
        if not (program := shutil.which(told[key][0])):
            raise UserError(f"there is no program {told[key][0]}", "check 'source'", aim.toolchain.place)
        return (Pinned(Path(program), f"{identity} {key} {file_digest(program)}"), *_texts(told[key][1:]))

    return Compiler(
        name=aim.toolchain.name,
        kind=kind,
        version=str(told["version"]),
        cc=command("cc"),
        cxx=command("cxx"),
        ar=command("ar"),
        env={name: str(value) for name, value in told.get("env", {}).items()},
        compile_flags=_texts(told.get("compile_flags", ())),
        link_flags=_texts(told.get("link_flags", ())),
        runtime_dirs=pinned_folders(list(map(Path, told.get("runtime_dirs", ()))), identity),
        license=told.get("license", ""),
        license_files={
            Path(file).name: Pinned(Path(file), identity) for file in told.get("license_files", ())
        },
    )


def _texts(words: Sequence[object]) -> tuple[str, ...]:
    return tuple(map(str, words))
