"""The files with which CMake and pkg-config find the runtime in an unpacked bundle."""

from __future__ import annotations

from pathlib import Path

from crossdeploy.core.files import write_text

_PLACES = {".cmake": "lib/cmake/crossdeploy", ".pc": "lib/pkgconfig"}


def write_package_files(out: Path, templates: Path, version: str) -> None:
    for template in templates.iterdir():
        if place := _PLACES.get(template.suffix):
            text = template.read_text(encoding="utf-8").replace("@VERSION@", version)
            write_text(out / place / template.name, text)
