"""Has Zig build C++ against a distribution's libstdc++, which that distribution's C++ libraries use."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from crossdeploy.config.board import version_tuple
from crossdeploy.native.compiler import Compiler
from crossdeploy.native.sysroot import Sysroot


def with_sysroots_libstdcxx(zig: Compiler, sysroot: Sysroot, multiarch: str) -> Compiler:
    root = sysroot.root
    versions = [folder.name for folder in Path(root).glob(f"usr/include/{multiarch}/c++/*")]
    libraries = [root / f"usr/lib/{multiarch}/{name}" for name in ("libstdc++.so.6", "libgcc_s.so.1")]
    if not versions or not all(Path(library).is_file() for library in libraries):
        return zig
    version = max(versions, key=version_tuple)
    headers = (f"c++/{version}", f"{multiarch}/c++/{version}", f"c++/{version}/backward")
    # These include the C library's headers with #include_next, and Zig puts those before any -isystem.
    includes = [("-I", root / f"usr/include/{folder}") for folder in headers]
    return dataclasses.replace(
        zig,
        cxx=(*zig.cxx, "-nostdlib++", *includes),
        link_flags=(*zig.link_flags, *libraries),  # by path: Zig takes -lstdc++ to mean its own libc++
        builds_own_library=False,
    )
