"""Zig: Clang, lld, libc++ and glibc's interface for every version, in one folder."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from crossdeploy.config.board import version_tuple
from crossdeploy.core.digests import file_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import home
from crossdeploy.core.steps import Pinned
from crossdeploy.native.commands import SCRATCH, Word
from crossdeploy.native.compiler import Aim, Compiler, ask
from crossdeploy.provision.store import Store

_NEON = {"armv7": ("-mcpu=generic+v7a+neon",)}
# runtime/libcxx/ names source files of this version. Any other builds its whole C++ library instead.
_KNOWN_VERSION = "0.17.1"
_LIBCXX_FLAGS = (
    "-std=gnu++23",
    "-D_LIBCPP_BUILDING_LIBRARY",
    "-D_LIBCXXABI_BUILDING_LIBRARY",
    "-D_LIBCPP_DISABLE_VISIBILITY_ANNOTATIONS",
    "-D_LIBCXXABI_DISABLE_VISIBILITY_ANNOTATIONS",
    "-DLIBCXX_BUILDING_LIBCXXABI",
    "-DHAVE___CXA_THREAD_ATEXIT_IMPL",
)
_LICENSES = {
    "zig": "LICENSE",
    "libcxx": "lib/libcxx/LICENSE.TXT",
    "libcxxabi": "lib/libcxxabi/LICENSE.TXT",
    "libunwind": "lib/libunwind/LICENSE.TXT",
    "glibc-startup-code": "lib/libc/glibc/LICENSES",
}


def in_one_place(folder: Pinned, store: Store) -> Pinned:
    """Zig builds libc++ again whenever it is run from another path, such as another project's .venv."""
    if folder.path.is_relative_to(store.home):
        return folder
    return store.twin(folder, store.home / "zig" / "copies", "toolchain zig")


def _folder(aim: Aim) -> Pinned:
    for folder in (aim.root / "ziglang", aim.root):
        if Path(folder / "zig").is_file():
            if isinstance(folder, Pinned):
                return in_one_place(folder, aim.store)
            return Pinned(folder, file_digest(folder / "zig"))
    raise UserError(f"there is no 'zig' in {Path(aim.root)}", "check 'source'", aim.toolchain.place)


def describe(aim: Aim) -> Compiler:
    board = aim.board
    if board.libc.kind != "glibc":
        fix = "use an NDK toolchain, or ship glibc with 'libc: {kind: glibc, version: 2.28, bundled: true}'"
        raise UserError("Zig cannot build for bionic", fix, board.document["libc"].place)
    glibc = board.libc.version
    if aim.for_runtime:
        glibc = min(glibc, board.arch.oldest_glibc, key=version_tuple)
    compile_flags: list[Word] = []
    link_flags: list[Word] = []
    if aim.sysroot and not aim.for_runtime:
        # After Zig's own headers, which must win over the sysroot's copy of glibc's.
        compile_flags += [word for folder in aim.sysroot.include_folders for word in ("-idirafter", folder)]
        link_flags += [("-L", folder) for folder in aim.sysroot.library_folders]
    target = f"{board.arch.gnu_triple}.{glibc}"
    compiler = _compiler(aim, target, _LICENSES, tuple(compile_flags), tuple(link_flags))
    if compiler.version != _KNOWN_VERSION:
        return compiler
    return dataclasses.replace(compiler, libcxx_flags=_libcxx_flags(_folder(aim)))


def _libcxx_flags(folder: Pinned) -> tuple[Word, ...]:
    sources = [("-I", folder / f"lib/{name}/src") for name in ("libcxx", "libcxxabi")]
    return (*_LIBCXX_FLAGS, *sources, ("-ffile-prefix-map=", folder, "=zig"))


def describe_static(aim: Aim) -> Compiler:
    """Return a compiler of static programs that use no library, so that Zig has none to build first."""
    bare = ("-ffreestanding", "-nostdlib", "-rtlib=none", "-fno-stack-protector", "-fno-sanitize=undefined")
    compiler = _compiler(aim, aim.board.arch.gnu_triple.replace("gnu", "musl"), {}, (), ())
    return dataclasses.replace(compiler, link_flags=bare, static_parts=())


def _compiler(
    aim: Aim,
    target: str,
    licenses: dict[str, str],
    compile_flags: tuple[Word, ...],
    link_flags: tuple[Word, ...],
) -> Compiler:
    folder = _folder(aim)
    zig = folder / "zig"
    aimed = ("-target", target, *_NEON.get(aim.board.arch.name, ()))
    return Compiler(
        name=aim.toolchain.name,
        kind="zig",
        version=ask(zig, "version"),
        cc=(zig, "cc", *aimed),
        cxx=(zig, "c++", *aimed),
        ar=(zig, "ar"),
        # Zig keeps every object in its local cache: ours is thrown away, and only its libraries are kept.
        env={"ZIG_GLOBAL_CACHE_DIR": Pinned(home() / "zig", ""), "ZIG_LOCAL_CACHE_DIR": f"{SCRATCH}/zig"},
        compile_flags=("-fno-sanitize=undefined", *compile_flags),
        # Zig builds its libraries anew for each optimisation level that a link names.
        link_flags=("-O2", *link_flags),
        static_parts=("libc++", "libc++abi", "libunwind", "compiler-rt"),
        license="MIT AND Apache-2.0 WITH LLVM-exception",
        license_files={f"{name}.txt": folder / file for name, file in licenses.items()},
        builds_own_library=True,
    )
