"""Recognises a symbol that is missing only because its user and its library have different C++ libraries.

GCC's libstdc++ and LLVM's libc++ lay out std::string and other types differently, and so give different
names to a function that takes or returns one.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.core.errors import UserError

_GNU = "GCC's libstdc++"
_OLD_GNU = "libstdc++'s old ABI"
_OLD_ABI_FLAG = "-D_GLIBCXX_USE_CXX11_ABI=0"
_LLVM = "LLVM's libc++"
_NDK = "the NDK's libc++"
# What each leaves in a name, mangled or not.
_MARKS = {
    _GNU: r"St7__cxx11|B5cxx11|std::__cxx11::|\[abi:cxx11\]",
    _LLVM: r"St3__1|std::__1::",
    _NDK: r"St6__ndk1|std::__ndk1::",
}
_NAMES_SHOWN = 4
_UNDEFINED = re.compile(r"undefined (?:hidden )?(?:symbol: |reference to [`'])(.+?)'?$", re.MULTILINE)
_NAME_START = re.compile(r"_ZN?[rVK]*[RO]?")


@dataclass(frozen=True)
class Mismatch:
    symbols: tuple[str, ...]
    ours: str  # the C++ library of the symbols' user; empty if their names do not tell
    theirs: str

    def cause(self, user: str, library: str) -> str:
        names = list(dict.fromkeys("::".join(_path(symbol)) for symbol in self.symbols))
        listed = ", ".join(names[:_NAMES_SHOWN]) + (" and more" if len(names) > _NAMES_SHOWN else "")
        return (
            f"{user} and {library} have different C++ libraries: {library} defines {listed} "
            f"for {self.theirs}, but {user} is compiled for {self.ours or 'another'}"
        )

    def fix(self, library: str) -> str:
        again = f"or build {library} with the same toolchain, as one of the board's 'packages'"
        gcc = "use a gcc toolchain, such as 'toolchain: gcc-arm64' in the board file"
        if self.theirs == _GNU:
            return f"{f'compile it without {_OLD_ABI_FLAG}' if self.ours == _OLD_GNU else gcc}; {again}"
        if self.theirs == _OLD_GNU:
            return f"{gcc}, and compile with {_OLD_ABI_FLAG}; {again}"
        return f"use {'an NDK toolchain' if self.theirs == _NDK else 'the zig toolchain'}; {again}"


def find_mismatch(wanted: Iterable[str], defined: Collection[str]) -> Mismatch | None:
    """Match undefined symbols, mangled or not, with the mangled ones that a library defines."""
    paths = {symbol: path for symbol in sorted(wanted) if (path := _path(symbol))}
    namesakes: dict[tuple[str, ...], list[str]] = {path: [] for path in paths.values()}
    last_parts = {path[-1] for path in namesakes}
    for name in defined:
        if any(part in name for part in last_parts) and (path := _path(name)) in namesakes:
            namesakes[path].append(name)
    found: dict[str, tuple[str, str]] = {}
    for symbol, path in paths.items():
        ours, theirs = _library_of([symbol]), _library_of(namesakes[path])
        if not ours and "Ss" in symbol.partition(path[-1])[2]:
            ours = _OLD_GNU
        if namesakes[path] and ours and not theirs:
            # Containers have no mark in libstdc++, and only its old std::string is spelt Ss.
            if any("Ss" in name.partition(path[-1])[2] for name in namesakes[path]):
                theirs = _OLD_GNU
            elif ours in (_LLVM, _NDK) and any(
                "St" in name.partition(path[-1])[2] for name in namesakes[path]
            ):
                theirs = _GNU
        if theirs and theirs != ours and (ours or _lacks_only_the_tag(symbol, namesakes[path])):
            found[symbol] = ours, theirs
    return Mismatch(tuple(found), *next(iter(found.values()))) if found else None


def _lacks_only_the_tag(symbol: str, namesakes: Sequence[str]) -> bool:
    """A result's type is not in a name, so libstdc++ tags those that return its types."""
    return any("B5cxx11" in name for name in namesakes) or bool(re.search(r"St\d|Ss|std::", symbol))


def _library_of(names: Sequence[str]) -> str:
    return next((library for library, mark in _MARKS.items() if re.search(mark, " ".join(names))), "")


def _path(symbol: str) -> tuple[str, ...]:
    """Return the namespaces, class and name of a symbol. A constructor has only those of its class."""
    if not (start := _NAME_START.match(symbol)):
        qualified = re.split(r"[(<\[]", symbol)[0].rpartition(" ")[2].split("::")
        repeated = len(qualified) > 1 and qualified[-1].lstrip("~") == qualified[-2]
        return tuple(part for part in qualified[: -1 if repeated else None] if part.isidentifier())
    parts, rest = [], symbol[start.end() :]
    while digits := re.match(r"\d+", rest):
        end = digits.end() + int(digits[0])
        parts.append(rest[digits.end() : end])
        rest = rest[end:] if "N" in start[0] else ""
    return tuple(parts)


@contextlib.contextmanager
def explaining_cxx_mismatch(words: Sequence[str]) -> Iterator[None]:
    """Reword a failed link if that is its cause. `words` name libraries, or folders of them after -L."""
    try:
        yield
    except UserError as error:
        wanted = _UNDEFINED.findall(error.cause)
        for library in _libraries([*words, *error.cause.split()]) if wanted else ():
            if mismatch := find_mismatch(wanted, _mangled_names(library)):
                cause = mismatch.cause("this code", library.name)
                raise UserError(cause, mismatch.fix(library.name), error.place) from None
        raise


def _libraries(words: Sequence[str]) -> list[Path]:
    folders = [word[2:] for word in words if word.startswith("-L")]
    names = [f"lib{word[2:]}{suffix}" for word in words if word.startswith("-l") for suffix in (".so", ".a")]
    files = [word for word in words if re.search(r"\.(a|so[.\d]*)$", word)]
    files += [os.path.join(folder, name) for name in names for folder in folders]
    return [Path(file) for file in dict.fromkeys(files) if os.path.isfile(file) and os.path.getsize(file)]


def _mangled_names(library: Path) -> set[str]:
    """Both shared and static libraries hold their symbols as plain strings."""
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {name.decode() for name in re.findall(rb"_Z\w+(?=\0)", content)}
