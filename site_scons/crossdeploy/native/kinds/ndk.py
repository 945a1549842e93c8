"""The Android NDK."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from crossdeploy.config.board import version_tuple
from crossdeploy.core.digests import data_digest, file_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.steps import Pinned
from crossdeploy.native.compiler import Aim, Compiler, license_files, pinned_folders

_HOST = "darwin-x86_64" if sys.platform == "darwin" else f"linux-{os.uname().machine}"
_USUAL_SDKS = ("~/Android/Sdk", "~/Library/Android/sdk")


def _for_cxx_links(*flags: str) -> tuple[str, ...]:
    """C programs are linked with the same flags, and Clang would warn that these went unused."""
    return ("--start-no-unused-arguments", *flags, "--end-no-unused-arguments")


# An app holds one libc++_shared.so, of whichever NDK wins. Our libraries export C only, so they keep a
# private copy instead. ASan must intercept the throwing of exceptions, which needs the shared one.
_PRIVATE_LIBCXX = _for_cxx_links("-static-libstdc++")
_SHARED_LIBCXX = _for_cxx_links("-nostdlib++", "-lc++_shared")


def usual_places() -> list[Path]:
    """Return the NDKs that Android Studio or sdkmanager installed, newest first."""
    sdks = filter(None, [os.environ.get("ANDROID_HOME"), os.environ.get("ANDROID_SDK_ROOT"), *_USUAL_SDKS])
    found = [file.parent for sdk in sdks for file in Path(sdk).expanduser().glob("ndk/*/source.properties")]
    return sorted(found, key=lambda folder: version_tuple(folder.name), reverse=True)


def describe(aim: Aim) -> Compiler:
    board, root = aim.board, Path(aim.root)
    if board.libc.kind != "bionic":
        raise UserError(
            "the NDK builds for bionic only", "use 'toolchain: zig'", board.document["libc"].place
        )
    llvm = root / "toolchains/llvm/prebuilt" / _HOST
    revision = _revision(aim, root, llvm)
    libraries = llvm / "sysroot/usr/lib" / board.arch.android_triple
    levels = sorted(int(folder.name) for folder in libraries.glob("[0-9]*"))
    if board.libc.api not in levels:
        cause = f"NDK {revision} has no API level {board.libc.api} for {board.arch.name}"
        fix = f"use one of {', '.join(map(str, levels))}, or another NDK" if levels else "use another NDK"
        raise UserError(cause, fix, board.document["libc"].place)
    deciding = [llvm / "bin/clang", *sorted(libraries.glob("libc++_s*"))]
    identity = data_digest([revision, [file_digest(file) for file in deciding]])
    tools = Pinned(llvm / "bin", identity)
    target = f"--target={board.cpu.triple}{board.libc.api}"
    clang_libraries = sorted(llvm.glob("lib*/clang/*/lib/linux"))
    by_arch = [folder / board.arch.qemu for folder in clang_libraries]
    return Compiler(
        name=f"ndk-{_release(revision)}",
        kind="ndk",
        version=revision,
        cc=(tools / "clang", target, *board.arch.compile_flags),
        cxx=(tools / "clang++", target, *board.arch.compile_flags),
        ar=(tools / "llvm-ar",),
        compile_flags=("-D__BIONIC_NO_PAGE_SIZE_MACRO",),
        # Without this, r27's linker ends the read-only part in the middle of a larger page.
        link_flags=(
            f"-Wl,-z,common-page-size={board.page_size}",
            *(_PRIVATE_LIBCXX if aim.for_runtime else ()),
        ),
        libraries=("-lm", "-ldl", "-llog"),
        asan_link_flags=_SHARED_LIBCXX if aim.for_runtime else (),
        runtime_dirs=pinned_folders([libraries, *by_arch, *clang_libraries], identity),
        stub_dirs=tuple((level, Pinned(libraries / str(level), identity)) for level in levels),
        static_parts=("libc++", "libc++abi", "libunwind", "compiler-rt"),
        license="Apache-2.0 WITH LLVM-exception",
        license_files=license_files((root, "NOTICE*"), identity=identity),
    )


def _release(revision: str) -> str:
    """Return the name that Google gives a revision: 27.0 is r27, and 27.3 is r27d."""
    major, minor, *_ = (*version_tuple(revision), 0, 0)
    return f"r{major}{chr(ord('a') + minor) if minor else ''}"


def _revision(aim: Aim, root: Path, llvm: Path) -> str:
    fix = "give the folder that holds source.properties and toolchains/, such as <sdk>/ndk/27.3.13750724"
    properties = root / "source.properties"
    text = properties.read_text(errors="replace") if properties.is_file() else ""
    if not (found := re.search(r"Pkg\.Revision\s*=\s*(\S+)", text)):
        raise UserError(f"{root} is not an Android NDK", fix, aim.toolchain.place)
    if not (llvm / "bin/clang").exists():
        cause = f"the NDK in {root} has no compiler for this machine ({_HOST})"
        raise UserError(cause, "install the NDK for this machine, or use another board", aim.toolchain.place)
    return found[1]
