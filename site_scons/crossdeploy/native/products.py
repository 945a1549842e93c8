"""The steps that build the programs and libraries which an SConstruct declares."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.board import Board
from crossdeploy.config.request import Request
from crossdeploy.core.elf import follow_flattened_links
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Pinned, Step, variant_name
from crossdeploy.native.commands import Word
from crossdeploy.native.compiler import Compiler
from crossdeploy.native.pkg_config import COMPILE_FLAGS, LINK_FLAGS
from crossdeploy.native.runtime import RUN_PATH, SOURCES, Runtime
from crossdeploy.native.steps import Recipe, unit_arguments, unit_words
from crossdeploy.native.sysroot import Sysroot

SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
COMPILE_OWN_UNIT = "crossdeploy.native.own_units:compile_own_unit"
_SYSTEM_HEADERS = ("/usr/include", "/usr/local/include")


@dataclass(frozen=True, eq=False, kw_only=True)
class Product:
    """A user's program or shared library, for whichever board is asked for."""

    file: str  # "camera" or "libfilter.so"
    sources: tuple[Path, ...]
    include_dirs: tuple[Path, ...]
    library_dirs: tuple[Path, ...]
    libraries: tuple[str | Path | Product, ...]  # a name for -l, a prebuilt file, or another of these
    c_flags: tuple[str, ...]
    cxx_flags: tuple[str, ...]
    link_flags: tuple[str, ...]
    pkg_config: tuple[str, ...] = ()  # modules, whose flags are added
    namesakes: int = 0  # how many of this name other environments declared before it

    @property
    def folder(self) -> str:
        return "lib" if self.file.endswith(".so") else "bin"

    @property
    def has_cxx(self) -> bool:
        return any(source.suffix != ".c" for source in self.sources)

    @property
    def prebuilt_dirs(self) -> list[Path]:
        """Where the libraries that it was linked to are found, for shipping."""
        return [*self.library_dirs, *(file.parent for file in self.libraries if isinstance(file, Path))]

    def with_its_libraries(self) -> Iterator[Product]:
        for library in self.libraries:
            if isinstance(library, Product):
                yield from library.with_its_libraries()
        yield self


@dataclass(frozen=True, kw_only=True)
class Workshop:
    """All that building a product for one board takes."""

    board: Board
    compiler: Compiler
    runtime: Runtime
    packages: Mapping[str, Step]
    request: Request
    project: Path

    @property
    def sysroot(self) -> Sysroot | None:
        return self.compiler.sysroot

    def plan(self, product: Product) -> Built:
        recipe = Recipe(self.compiler, self.request.variant)
        packages = [step.folder.name for step in self.packages.values()]
        variant = variant_name(recipe, self.board.name, packages, product.namesakes)
        folder = self.request.build_dir / "products" / f"{product.file}-{variant}"
        where = f"{self.board.arch.name}, {self.compiler.name}"
        modules = self._pkg_config(product, folder, where)
        objects = [self._unit(product, source, recipe, folder, where, modules) for source in product.sources]
        prebuilt = [*self.board.library_dirs, *(path.parent for path in self.board.libraries)]
        searched: list[Path | Built] = [
            *product.library_dirs,
            *(step / "lib" for step in self.packages.values()),
            *prebuilt,
        ]
        words: list[Word] = [*objects, *(("-L", _unsigned(path)) for path in dict.fromkeys(searched))]
        words += [self._library(library, [*product.library_dirs, *prebuilt]) for library in product.libraries]
        words += [("@", modules / LINK_FLAGS)] if modules else []
        words += self.runtime.stack_guard
        words += [self.runtime.library, RUN_PATH, *self._flags(product.link_flags)]
        arguments = {
            "argv": recipe.link_command(product.file, words, product.has_cxx),
            "env": self.compiler.env,
            "warning": self._warning(product),
        }
        needs_cxx_library = product.has_cxx and self.compiler.builds_own_library
        step = Step(
            verb="link",
            subject=f"{product.file} ({where})",
            folder=folder / "linked",
            function="crossdeploy.native.static_links:link_product",
            arguments=arguments,
            cacheable=False,  # like its objects
            after=(self.runtime.cxx_probe if needs_cxx_library else self.runtime.probe,),
        )
        return step / product.file

    def _pkg_config(self, product: Product, folder: Path, where: str) -> Step | None:
        if not product.pkg_config:
            return None
        return Step(
            verb="query",
            subject=f"pkg-config for {product.file} ({where})",
            folder=folder / "pkg-config",
            function="crossdeploy.native.pkg_config:write_flags",
            arguments={
                "modules": product.pkg_config,
                "packages": [step / "" for step in self.packages.values()],
                "sysroot": self.sysroot,
                "user": product.file,
            },
            cacheable=False,  # it holds paths
        )

    def _boards_folder(self, folder: Path) -> Path | Pinned:
        """A folder such as /usr/include/opencv4 is the board's if the sysroot has it."""
        if self.sysroot and str(folder).startswith(_SYSTEM_HEADERS):
            return self.sysroot.folder(str(folder)) or folder
        return folder

    def _flags(self, flags: Sequence[str]) -> list[Word]:
        return list(map(self.sysroot.flag, flags) if self.sysroot else flags)

    def _warning(self, product: Product) -> str:
        with_cxx = [each.file for each in product.with_its_libraries() if each.has_cxx]
        if not (self.compiler.builds_own_library and product.has_cxx and len(with_cxx) > 1):
            return ""
        return (
            f"{self.compiler.name} gives {product.file} and {with_cxx[0]} a C++ library each, so one cannot "
            "catch the other's std:: exceptions; if it must, make them one file, or use gcc or clang"
        )

    def _library(self, library: str | Path | Product, folders: Sequence[Path]) -> Word:
        if isinstance(library, Product):
            return self.plan(library)
        if isinstance(library, Path):
            return follow_flattened_links(library)
        # By its path where we can tell it, so that a change to the file is noticed.
        files = (folder / f"lib{library}{suffix}" for folder in folders for suffix in (".so", ".a"))
        return next(map(follow_flattened_links, filter(Path.is_file, files)), f"-l{library}")

    def _unit(
        self, product: Product, source: Path, recipe: Recipe, folder: Path, where: str, modules: Step | None
    ) -> Built:
        searched = self.sysroot.include_folders if self.sysroot else ()
        # With -I, a folder that the compiler searches anyway would come before its own headers.
        include_dirs = [
            path for path in map(self._boards_folder, product.include_dirs) if path not in searched
        ]
        headers: list[Path | Pinned | Built] = [
            *include_dirs,
            SOURCES / "include",
            *(s / "include" for s in self.packages.values()),
        ]
        outside = [
            path
            for path in (source.parent, *include_dirs)
            if isinstance(path, Path) and self.project not in path.parents
        ]
        hidden = {path: path.name for path in outside} | {self.project: ".", SOURCES: "runtime"}
        hidden |= {step.folder: name for name, step in self.packages.items()}
        flags: list[Word] = [("-I", _unsigned(path)) for path in headers]
        flags += [("-ffile-prefix-map=", _unsigned(path), f"={name}") for path, name in hidden.items()]
        flags += [("@", modules / COMPILE_FLAGS)] if modules else []
        own_flags = self._flags(product.c_flags if source.suffix == ".c" else product.cxx_flags)
        words = unit_words(recipe, _unsigned(source), flags, own_flags)
        step = Step(
            verb="compile",
            subject=f"{shown(source)} ({where})",
            folder=folder / f"{source.name}-{variant_name(str(source))}",
            function=COMPILE_OWN_UNIT,
            arguments=unit_arguments(self.compiler, source, words, self.request.launcher),
            after=(self.runtime.probe,),
        )
        return step / "unit.o"


def _unsigned(path: Path | Pinned | Built) -> Pinned | Built:
    """Count a path by where it is. The files that are really read there are watched one by one."""
    return Pinned(path, str(path)) if isinstance(path, Path) else path
