"""Builds one package with its own build system, into a staging folder, and notes what it is."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossdeploy.core.errors import UserError
from crossdeploy.core.files import remove, write_json
from crossdeploy.native import autotools, cmake, meson, pkg_config
from crossdeploy.native.package_job import PackageJob
from crossdeploy.native.static_links import STATIC_LINKS, output_of, static_libraries

LICENSES = "licenses"
ABOUT = "about.json"  # the version, licence and origin, for the SBOM
_LICENSE_NAMES = ("license", "licence", "copying", "copyright", "notice")
_SYSTEMS = {
    "cmake": (cmake.build, "add install(TARGETS ...) to its CMakeLists.txt"),
    "meson": (meson.build, "add 'install: true' to its targets in meson.build"),
    "autotools": (autotools.build, "check what 'make install' does in it"),
}


def build_package(out: Path, system: str, about: Mapping[str, str], epoch: int, **settings: Any) -> None:
    """`settings` are the job's. `about` is what the board file says, which wins over the package's word."""
    job = PackageJob(out=out, **settings)
    remove(job.work)
    with autotools.in_plain_folders(job) if system == "autotools" else contextlib.nullcontext(job) as placed:
        _build(placed, system, about, epoch)


def _build(job: PackageJob, system: str, about: Mapping[str, str], epoch: int) -> None:
    out = job.out
    (job.work / "crossdeploy").mkdir(parents=True)
    job.env.update(pkg_config.environment(job.work / "crossdeploy/pkgconfig", job.dependencies, job.sysroot))
    job.env.update(SOURCE_DATE_EPOCH=str(epoch))
    build, how_to_install = _SYSTEMS[system]
    declared = build(job)
    if not any(out.iterdir()):
        raise UserError(f"the package {job.name} installs nothing", how_to_install)
    for name in (LICENSES, "include"):  # a .pc file names include/ even where there is no header
        (out / name).mkdir(exist_ok=True)
    for entry in job.source.iterdir():
        if entry.name.lower().startswith(_LICENSE_NAMES):
            for file in filter(Path.is_file, entry.iterdir() if entry.is_dir() else [entry]):
                shutil.copyfile(file, out / LICENSES / file.name)
    found = {"version": declared.version or _pkg_config_version(out), "license": declared.license}
    write_json(out / ABOUT, found | {key: value for key, value in about.items() if value})
    write_json(out / STATIC_LINKS, _static_links(job))


def _pkg_config_version(out: Path) -> str:
    texts = (
        file.read_text(errors="replace") for file in sorted(out.glob("*/pkgconfig/*.pc")) if file.is_file()
    )
    found = re.search(r"^Version:\s*(\d\S*)", "\n".join(texts), re.MULTILINE)
    return found[1] if found else ""


def _static_links(job: PackageJob) -> dict[str, list[str]]:
    """Archives in the build tree are the package's own parts."""
    own = job.work.resolve()
    links: dict[str, set[str]] = {}
    for folder, words in job.links():
        output = output_of(words)
        archives = [_past_links(job, file) for file in static_libraries(words, folder, output)]
        links.setdefault(output, set()).update(
            str(file) for file in archives if own not in file.resolve().parents
        )
    return {output: sorted(archives) for output, archives in links.items() if archives}


def _past_links(job: PackageJob, file: Path) -> Path:
    """A dependency may have been given by a temporary link."""
    link = next((each for each in job.dependencies if each.is_symlink() and each in file.parents), None)
    return link.readlink() / file.relative_to(link) if link else file
