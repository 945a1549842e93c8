"""Tries a toolchain on a few lines of C or C++20, so that a wrong one is explained before the long build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from crossdeploy.core.elf import read_elf
from crossdeploy.core.errors import UserError
from crossdeploy.native.commands import Word, run_compiler

OUTPUT = "probe"
_C_PROGRAM = "int main(void) { return 0; }\n"
_CXX_PROGRAM = """
#if __cplusplus < 202002L
#error "C++20 is needed"
#endif
#include <concepts>
#include <stdexcept>
#include <string>
template <std::integral T> void fail(T n) { throw std::runtime_error(std::to_string(n)); }
int main(int count, char**) {
  try { fail(count); } catch (const std::exception& e) { return std::string(e.what()).starts_with("0"); }
}
"""
_TOO_OLD = ("++20", "concepts", "starts_with")


def probe(
    out: Path, argv: Sequence[Word], env: Mapping[str, Word], toolchain: str, arch: str, float_abi: str
) -> None:
    try:
        run_compiler(out, argv, env, {"probe.c": _C_PROGRAM, "probe.cc": _CXX_PROGRAM})
    except UserError as error:
        # Only the errors count: the trail of includes before any warning may name <concepts> too.
        errors = [line for line in error.cause.splitlines() if "error" in line]
        if any(word in line for line in errors for word in _TOO_OLD):
            cause = f"the toolchain {toolchain} is too old: TVM's runtime needs C++20"
            fix = "use GCC 11, Clang 14 or NDK r27 or later; or 'toolchain: zig' with the same sysroot"
        else:
            cause = f"the toolchain {toolchain} cannot build a small program for {arch}"
            fix = "check that it and the sysroot are for this board, with the C and C++ development files"
        raise UserError(f"{cause}\n    {error.cause}", fix) from None
    made = read_elf(out / OUTPUT)
    (out / OUTPUT).unlink()
    if made.arch != arch or made.float_abi not in ("", float_abi):
        found = f"{made.arch} {made.float_abi}".strip()
        cause = f"the toolchain {toolchain} builds for {found}, but the board is {arch} {float_abi}".strip()
        raise UserError(cause, "choose a cross toolchain for the board, or set its 'prefix'")
