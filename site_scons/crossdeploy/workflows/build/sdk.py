"""The part of a bundle that applications are built against: headers, package files and the Python module."""

from __future__ import annotations

from crossdeploy.config.request import Request
from crossdeploy.core.steps import Step
from crossdeploy.core.version import VERSION
from crossdeploy.native.runtime import SOURCES


def sdk_copies(request: Request) -> list[tuple[object, str]]:
    """Return (file or folder, name in the bundle)."""
    package_files = Step(
        verb="write",
        subject="the CMake and pkg-config files",
        folder=request.build_dir / "sdk",
        function="crossdeploy.bundle.sdk:write_package_files",
        arguments={"templates": SOURCES / "cmake", "version": VERSION},
    )
    # File by file, because pip leaves this machine's bytecode beside them.
    python = sorted(file for file in SOURCES.glob("python/*/*") if file.suffix in (".py", ".typed"))
    return [
        *((SOURCES / name, name) for name in ("include", "example")),
        *((file, file.relative_to(SOURCES).as_posix()) for file in python),
        (package_files / "lib", "lib"),
    ]
