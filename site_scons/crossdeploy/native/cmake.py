"""Builds a CMake project through a generated toolchain file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from crossdeploy.native.install_tree import gather
from crossdeploy.native.package_job import PREFIX, DeclaredPackage, PackageJob, command_line

_BUILD_TYPES = {"release": "Release", "debug": "Debug", "asan": "RelWithDebInfo"}


def build(job: PackageJob) -> DeclaredPackage:
    cmake, work = job.tools["cmake"], job.work
    (work / "toolchain.cmake").write_text(_toolchain_file(job), encoding="utf-8")
    defaults = {
        "CMAKE_TOOLCHAIN_FILE": work / "toolchain.cmake",
        "CMAKE_MAKE_PROGRAM": job.tools["ninja"],
        "CMAKE_BUILD_TYPE": _BUILD_TYPES[job.recipe.variant],
        "CMAKE_INSTALL_LIBDIR": "lib",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_EXPORT_NO_PACKAGE_REGISTRY": "ON",  # which is in the user's home
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 refuses older projects without it
        "BUILD_SHARED_LIBS": "ON",
    }
    definitions = [f"-D{key}={value}" for key, value in (defaults | dict(job.options)).items()]
    # A project may install parts while it builds, as ExternalProject does. Only its own trees stay in reach.
    job.env["DESTDIR"] = str(work / "crossdeploy/strays")
    for folder in (work, job.source):
        _let_through(work / "crossdeploy/strays", folder)
    job.run(cmake, "-S", job.source, "-B", work, "-G", "Ninja", "--no-warn-unused-cli", *definitions)
    job.build(cmake, "--build", work)
    text = (work / "CMakeCache.txt").read_text(encoding="utf-8", errors="replace")
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", text, re.MULTILINE))
    # --prefix moves relative destinations, and DESTDIR absolute ones. The link lets a project's own
    # install script, which may not know of DESTDIR, find its files under the prefix.
    staged = _let_through(job.destdir, job.out)
    job.run(cmake, "--install", work, "--prefix", job.out, DESTDIR=str(job.destdir))
    staged.unlink()
    gather(job.destdir, [cache.get("CMAKE_INSTALL_PREFIX", PREFIX), str(job.out)], job.out)
    return DeclaredPackage(version=cache.get("CMAKE_PROJECT_VERSION", ""))


def _let_through(destdir: Path, folder: Path) -> Path:
    """Make what is installed to a folder arrive there, in spite of DESTDIR. Return the link that does it."""
    link = destdir / folder.relative_to("/")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(folder)
    return link


def _quoted(text: object) -> str:
    return '"' + "".join("\\" + c if c in '\\"$' else c for c in str(text)) + '"'


def _toolchain_file(job: PackageJob) -> str:
    compiler = job.recipe.compiler
    compile_flags, link_flags = command_line(job.compile_flags), command_line(job.link_flags)
    settings: dict[str, Sequence[object]] = {
        # Naming Android here would make CMake look for an NDK by itself.
        "CMAKE_SYSTEM_NAME": ["Linux"],
        "CMAKE_SYSTEM_PROCESSOR": [job.arch.llvm_arch],
        "CMAKE_LIBRARY_ARCHITECTURE": [job.arch.gnu_triple],
        "CMAKE_C_COMPILER": [compiler.wrapper("cc")],
        "CMAKE_CXX_COMPILER": [compiler.wrapper("cxx")],
        "CMAKE_AR": [compiler.wrapper("ar")],
        "CMAKE_RANLIB": [compiler.wrapper("ranlib")],
        **{f"CMAKE_{language}_LINKER_LAUNCHER": [job.link_launcher()] for language in ("C", "CXX")},
        **{f"CMAKE_{language}_FLAGS_INIT": [compile_flags] for language in ("C", "CXX", "ASM")},
        **{f"CMAKE_{kind}_LINKER_FLAGS_INIT": [link_flags] for kind in ("EXE", "SHARED", "MODULE")},
        "CMAKE_FIND_ROOT_PATH": [*job.roots, *job.prebuilt_dirs] or ["/nonexistent"],
        "CMAKE_PREFIX_PATH": job.roots,
        "CMAKE_LIBRARY_PATH": job.prebuilt_dirs,
        "CMAKE_FIND_ROOT_PATH_MODE_PROGRAM": ["NEVER"],
        **{f"CMAKE_FIND_ROOT_PATH_MODE_{kind}": ["ONLY"] for kind in ("LIBRARY", "INCLUDE", "PACKAGE")},
        # Or it would read the sysroot's .pc files as they are, with the board's paths.
        "PKG_CONFIG_USE_CMAKE_PREFIX_PATH": ["OFF"],
        # Run paths are given when the bundle is put together.
        "CMAKE_SKIP_RPATH": ["ON"],
        "CMAKE_LINK_DEPENDS_USE_LINKER": ["OFF"],
        "CMAKE_CXX_SCAN_FOR_MODULES": ["OFF"],
        **({"ANDROID": ["ON"], "CMAKE_PLATFORM_NO_VERSIONED_SONAME": ["ON"]} if job.android else {}),
    }
    return "".join(f"set({name} {' '.join(map(_quoted, values))})\n" for name, values in settings.items())
