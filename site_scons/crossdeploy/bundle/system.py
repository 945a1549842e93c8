"""What a board provides by itself, and so what a bundle must not bring."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from crossdeploy.config.architectures import Architecture
from crossdeploy.config.board import Board, Libc, version_tuple
from crossdeploy.core.elf import Elf, is_elf
from crossdeploy.native.compiler import Compiler
from crossdeploy.native.sysroot import Sysroot
from crossdeploy.native.toolchains import BoardTools

GLIBC_LIBRARIES = (
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libresolv.so.2",
    "libutil.so.1",
    "libanl.so.1",
    "libmvec.so.1",
)
# Versions that mark a feature of the loader, and the release that brought each.
_GLIBC_FEATURES = {
    "GLIBC_ABI_DT_RELR": "GLIBC_2.36",
    "GLIBC_ABI_GNU2_TLS": "GLIBC_2.42",
    "GLIBC_ABI_DT_X86_64_PLT": "GLIBC_2.42",
}
_NUMBERED = re.compile(r"(.+?)_(\d+(?:\.\d+)*)")


@dataclass(frozen=True, kw_only=True)
class System:
    arch: Architecture
    float_abi: str  # as ELF headers state it
    libc: Libc
    page_size: int
    declared: tuple[str, ...]
    symbol_versions: Mapping[str, str]
    sysroot: Sysroot | None
    compiler: Compiler

    @classmethod
    def of(cls, board: Board, tools: BoardTools) -> System:
        return cls(
            arch=board.arch,
            float_abi=board.cpu.float_abi.replace("softfp", "soft"),
            libc=board.libc,
            page_size=board.page_size,
            declared=board.system_libraries,
            symbol_versions=board.symbol_versions,
            sysroot=tools.sysroot,
            compiler=tools.user,
        )

    def fits(self, elf: Elf) -> bool:
        return elf.arch == self.arch.name and elf.bits == self.arch.bits

    def is_glibc(self, name: str) -> bool:
        return self.libc.kind == "glibc" and name in (*GLIBC_LIBRARIES, self.arch.loader)

    def glibc_before(self, version: str) -> bool:
        return self.libc.kind == "glibc" and version_tuple(self.libc.version) < version_tuple(version)

    def stub(self, name: str, api: int = 0) -> Path | None:
        """Return the NDK's stand-in for one of Android's own libraries, which lists its symbols."""
        folder = dict(self.compiler.stub_dirs).get(api or self.libc.api)
        return Path(folder, name) if folder and is_elf(Path(folder, name)) else None

    def promise(self, name: str) -> str:
        """Return why the board is sure to have a library, or nothing."""
        if self.is_glibc(name) and not self.libc.bundled:
            return "part of the board's glibc"
        if self.stub(name):
            return f"part of Android since API {self.libc.api} or earlier"
        if any(fnmatchcase(name, pattern) for pattern in self.declared):
            return "under 'system_libraries'"
        return ""

    @property
    def sysroot_folders(self) -> list[Path]:
        return [Path(folder) for folder in self.sysroot.library_folders] if self.sysroot else []

    def newest(self, family: str) -> str:
        """Return the newest version of a family, such as GLIBCXX, that the board file states."""
        return self.libc.version if family == "GLIBC" else self.symbol_versions.get(family, "")

    def lacks_version(self, version: str, library: Elf | None, on_board: bool) -> str:
        """Return what is there instead, if a library lacks a symbol version; else nothing."""
        numbered = _NUMBERED.fullmatch(_GLIBC_FEATURES.get(version, version))
        family = numbered[1] if numbered else version
        stated = self.newest(family) if on_board else ""
        if numbered and stated and version_tuple(numbered[2]) > version_tuple(stated):
            return f"{family}_{stated}"
        if library is None or version in library.defined_versions:
            return ""
        kin = [other for other in library.defined_versions if re.match(re.escape(family) + r"_\d", other)]
        if not library.has_version_table and self.glibc_before("2.41"):
            return "no symbol versions at all"  # the loader warns, and then fails an assertion
        # A library that only uses others' versions satisfies the loader, with a warning.
        return max(kin, key=version_tuple, default="no such version" if library.defined_versions else "")
