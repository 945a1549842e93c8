"""Compile and link steps."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.core.errors import UserError
from crossdeploy.core.steps import Built, Step
from crossdeploy.native.commands import Launch, Word
from crossdeploy.native.compiler import Compiler

RUN_COMPILER = "crossdeploy.native.commands:run_compiler"
# Debug information holds paths, so a linker's own build id would too. Stripping fills this one in.
BLANK_BUILD_ID = bytes(20)
_COMPILE = {
    "release": ("-O2", "-g1"),
    "debug": ("-O0", "-g"),
    "asan": ("-O1", "-g1", "-fsanitize=address", "-fno-omit-frame-pointer"),
}
_ALWAYS_COMPILE = ("-fPIC", "-ffunction-sections", "-fdata-sections")
# Fortified headers mark many functions warn_unused_result, which must not stop code built with -Werror.
_FORTIFY = ("-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=2", "-Wno-error=unused-result")
_ALWAYS_LINK = (
    f"-Wl,--build-id=0x{BLANK_BUILD_ID.hex()}",
    "-Wl,--enable-new-dtags",
    "-Wl,--gc-sections",
    "-Wl,-z,noexecstack",
    "-Wl,-z,relro",
    "-Wl,-z,now",
    # The audit checks the symbols of every library, and says more than a linker would.
    "-Wl,--allow-shlib-undefined",
)


def _hardening(others: Sequence[Word]) -> tuple[str, ...]:
    """Fortifying is left out where other flags set its level, or turn off the optimiser that it needs."""
    texts = [flag for flag in others if isinstance(flag, str)]
    unoptimised = [flag for flag in texts if flag.startswith("-O")][-1:] == ["-O0"]
    decided = unoptimised or any("_FORTIFY_SOURCE" in flag for flag in texts)
    return ("-fstack-protector-strong", *(() if decided else _FORTIFY))


@dataclass(frozen=True)
class Recipe:
    """A compiler, and how it is to be used."""

    compiler: Compiler
    variant: str

    def __post_init__(self) -> None:
        if self.variant == "asan" and self.compiler.asan_link_flags is None:
            fix = "use a board with a GCC, Clang or NDK toolchain that has it, such as 'toolchain: gcc-arm64'"
            raise UserError(f"the toolchain {self.compiler.name} has no AddressSanitizer", fix)

    @property
    def compile_flags(self) -> tuple[Word, ...]:
        return self.compile_flags_before(())

    def compile_flags_before(self, later: Sequence[Word]) -> tuple[Word, ...]:
        """Return the flags for a command in which a user's own flags, `later`, follow them."""
        own = self.compiler.compile_flags
        hardening = _hardening([*own, *later]) if self.variant == "release" else ()
        return (*_COMPILE[self.variant], *hardening, *_ALWAYS_COMPILE, *own)

    @property
    def link_flags(self) -> tuple[Word, ...]:
        asan = (
            ("-fsanitize=address", *(self.compiler.asan_link_flags or ())) if self.variant == "asan" else ()
        )
        return (*_ALWAYS_LINK, *asan, *self.compiler.link_flags)

    def link_command(self, name: str, words: Sequence[Word], cxx: bool = False) -> list[Word]:
        """Return the command for a program, or for a library if the name ends in .so."""
        kind = ("-shared", "-Xlinker", "-soname", "-Xlinker", name) if name.endswith(".so") else ("-pie",)
        driver = self.compiler.cxx if cxx else self.compiler.cc
        libraries = ("-Wl,--as-needed", *self.compiler.libraries)
        return [*driver, *kind, "-o", f"./{name}", *words, *self.link_flags, *libraries]


def unit_words(
    recipe: Recipe, source: os.PathLike[str], flags: Sequence[Word], last: Sequence[Word] = ()
) -> list[Word]:
    """`last` are flags, such as the user's, that win over the variant's."""
    standard = "-std=gnu11" if Path(source).suffix == ".c" else "-std=gnu++20"
    return [standard, *flags, *recipe.compile_flags_before(last), "-c", source, "-o", "unit.o", *last]


def unit_arguments(compiler: Compiler, source: Path, words: list[Word], launcher: str) -> dict[str, object]:
    return {
        "driver": compiler.cc if source.suffix == ".c" else compiler.cxx,
        "words": words,
        "env": compiler.env,
        "launch": Launch((launcher, str(compiler.unit_wrapper(source))) if launcher else ()),
    }


def compile_step(
    recipe: Recipe,
    folder: Path,
    subject: str,
    source: Path,
    flags: Sequence[Word],
    headers: Sequence[Path],
    launcher: str,
    after: tuple[Step, ...],
    last: Sequence[Word] = (),
) -> Built:
    """`headers` are those that can change. Pinned ones count through the flags that name their folders."""
    words = unit_words(recipe, source, flags, last)
    arguments = unit_arguments(recipe.compiler, source, words, launcher) | {"headers": headers}
    function = "crossdeploy.native.commands:compile_unit"
    step = Step(
        verb="compile", subject=subject, folder=folder, function=function, arguments=arguments, after=after
    )
    return step / "unit.o"


def link_step(
    recipe: Recipe,
    folder: Path,
    name: str,
    where: str,
    words: Sequence[Word],
    cxx: bool,
    after: tuple[Step, ...],
) -> Built:
    arguments = {"argv": recipe.link_command(name, words, cxx), "env": recipe.compiler.env}
    subject = f"{name} ({where})"
    step = Step(
        verb="link", subject=subject, folder=folder, function=RUN_COMPILER, arguments=arguments, after=after
    )
    return step / name
