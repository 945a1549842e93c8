"""One package's build, as each build system sees it: its folders, its compilers, and its commands."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crossdeploy.config.architectures import Architecture
from crossdeploy.core import process, terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import home
from crossdeploy.native.commands import Word, spell
from crossdeploy.native.cxx_libraries import explaining_cxx_mismatch
from crossdeploy.native.steps import Recipe
from crossdeploy.native.sysroot import Sysroot

PREFIX = "/usr/local"  # what a package is told; nothing is written there
# Each link's folder and words go to a file of their own, since links run side by side.
_RECORD_LINK = (
    """[ -z "$CROSSDEPLOY_LINKS" ] || printf '%s\\0' "$PWD" "$@" >"$(mktemp "$CROSSDEPLOY_LINKS/XXXXXX")"\n"""
)
_COMPILER = """links=yes
for word do
  shift
  case $word in
    -c | -E | -S | -M | -MM | --version | -dump* | -print-* | --print-*) links= ;;
    {dropped}) continue ;;
  esac
  set -- "$@" "$word"
done
case $* in "" | -v | -V) links= ;; esac
[ -n "$links" ] || exec {compile} "$@" {headers}
set -- "$@" {headers} {link}
{record}exec {compile} "$@"
"""


@dataclass(frozen=True, kw_only=True)
class DeclaredPackage:
    """What a package's build files say of it."""

    version: str = ""
    license: str = ""


@dataclass(frozen=True, kw_only=True)
class PackageJob:
    name: str
    source: Path
    options: Mapping[str, str]
    work: Path
    out: Path
    recipe: Recipe
    arch: Architecture
    android: bool
    dependencies: Sequence[Path]  # the folders of other packages
    sysroot: Sysroot | None
    prebuilt: Sequence[Path]  # libraries, and folders of them
    tools: Mapping[str, Path]
    env: dict[str, str] = field(default_factory=dict)

    @property
    def destdir(self) -> Path:
        return self.work / "crossdeploy/installed"

    @property
    def roots(self) -> list[Path]:
        return [*self.dependencies, *([self.sysroot.root.path] if self.sysroot else [])]

    @property
    def prebuilt_dirs(self) -> list[Path]:
        return list(dict.fromkeys(path if path.is_dir() else path.parent for path in self.prebuilt))

    @property
    def compile_flags(self) -> list[Word]:
        """They keep this machine's folders out of the result, also as a path from the build tree."""
        hidden: dict[object, str] = {home(): "tools", self.source: self.name, self.work: f"{self.name}-build"}
        hidden |= dict.fromkeys(self.roots, "staged")
        hidden[os.path.relpath(self.source.resolve(), self.work.resolve())] = self.name
        maps = [f"-ffile-prefix-map={folder}={name}" for folder, name in hidden.items()]
        return [*self.recipe.compile_flags_before(" ".join(self.options.values()).split()), *maps]

    @property
    def link_flags(self) -> list[Word]:
        return [*self.recipe.link_flags, *(("-L", folder) for folder in self.prebuilt_dirs)]

    def script(self, name: str, text: str) -> Path:
        path = self.work / "crossdeploy/bin" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(f"#!/bin/sh\n{text}"))
        path.chmod(0o755)
        return path

    def link_launcher(self) -> Path:
        """Return a script that notes a link command, and runs it."""
        return self.script("note-link", f'{_RECORD_LINK}exec "$@"\n')

    def toolchain(self, prefix: str) -> dict[str, Path]:
        """Return cc, cxx, ar and ranlib with our flags inside, where no makefile can lose or print them."""
        compiler = self.recipe.compiler
        headers = command_line(("-I", folder / "include") for folder in self.dependencies)
        link = command_line([*(("-L", folder / "lib") for folder in self.dependencies), *self.link_flags])
        # Run paths are given when the bundle is put together. These would name the build's folders.
        dropped = "-Wl,-rpath,* | -Wl,-rpath=*"
        # libtool links C++ with -nostdlib and the libraries that it saw GCC use, which it cannot see of Zig.
        dropped += " | -nostdlib" if compiler.kind == "zig" else ""
        scripts = {}
        for tool, name in {"cc": "cc", "cxx": "c++"}.items():
            command = command_line([compiler.wrapper(tool), *self.compile_flags])
            text = _COMPILER.format(
                compile=command, headers=headers, link=link, record=_RECORD_LINK, dropped=dropped
            )
            scripts[tool] = self.script(prefix + name, text)
        for tool in ("ar", "ranlib"):
            scripts[tool] = self.script(
                prefix + tool, f'exec {command_line([compiler.wrapper(tool)])} "$@"\n'
            )
        return scripts

    def run(self, *argv: str | Path, cwd: Path | None = None, **env: str) -> str:
        fix = f"correct the package's source or its 'options'; its build tree is {self.work}"
        try:
            with explaining_cxx_mismatch([]):
                result = process.run(
                    argv, env=process.tool_environment(**self.env | env), cwd=cwd or self.work, fix=fix
                )
        except UserError as error:
            raise UserError(f"the package {self.name} did not build: {error.cause}", error.fix) from None
        if terminal.verbose:
            terminal.say(result.stdout.rstrip())
        return result.stdout

    def build(self, *argv: str | Path, cwd: Path | None = None) -> None:
        """Run the command that compiles and links. Its links are noted, unlike those of feature tests."""
        (self.work / "crossdeploy/links").mkdir(parents=True, exist_ok=True)
        self.run(*argv, cwd=cwd, CROSSDEPLOY_LINKS=str(self.work / "crossdeploy/links"))

    def links(self) -> Iterator[tuple[Path, list[str]]]:
        """Yield the folder and the words of each link."""
        for file in (self.work / "crossdeploy/links").iterdir():
            folder, *words = os.fsdecode(file.read_bytes()).split("\0")[:-1]
            yield Path(folder), words


def command_line(words: Iterable[Word]) -> str:
    return shlex.join(map(spell, words))
