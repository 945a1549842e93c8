"""Finds a kernel's headers among unpacked packages, whose links and paths are those of the board."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.kernel import Kernel
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Pinned
from crossdeploy.native.sysroot import resolve_inside

Folder = Pinned | Path
_RELEASE = "include/generated/utsrelease.h"
_USUAL_PLACES = ("", "*/", "usr/src/*/", "usr/lib/modules/*/build/", "lib/modules/*/build/")
# The option that marks each architecture: our name for it, and the kernel's.
_ARCHITECTURES = {
    "ARM64": ("aarch64", "arm64"),
    "ARM": ("armv7", "arm"),
    "RISCV": ("riscv64", "riscv"),
    "X86_64": ("x86_64", "x86"),
}


@dataclass(frozen=True, kw_only=True)
class Headers:
    release: str
    arch: str
    kernel_arch: str
    config: Mapping[str, str]  # without CONFIG_ and quotes
    # What makes a whole tree: "build", perhaps "source", and what their scripts and tools link to.
    folders: Mapping[str, Folder]

    def helper(self, name: str) -> Path:
        return Path(self.folders.get("build/scripts") or self.folders["build"] / "scripts", name)


@dataclass(frozen=True)
class _Spot:
    """A folder, by its name on the board."""

    root: Folder
    name: str

    @property
    def folder(self) -> Folder:
        inside = resolve_inside(Path(self.root), self.name).relative_to(self.root)
        return self.root / str(inside) if inside.parts else self.root


def find_headers(roots: Sequence[Folder], kernel: Kernel) -> Headers:
    given = kernel.node["headers"]
    found = _by_release(roots)
    if not found:
        fix = "give the board's linux-headers package, or the folder that its /lib/modules/*/build leads to"
        raise given.error(f"these are not configured kernel headers: they have no {_RELEASE}", fix)
    releases = " and ".join(found)
    if kernel.release and kernel.release not in found:
        cause = f"the headers are for {releases}, and the board runs {kernel.release}"
        raise kernel.node["release"].error(cause, f"give the headers of {kernel.release}")
    if len(found) > 1 and not kernel.release:
        raise given.error(f"there are headers for {releases}", "choose one with 'kernel.release'")
    release = kernel.release or next(iter(found))
    build = found[release]
    roots = [build.root, *roots]

    def locate(name: str, what: str) -> _Spot:
        beside = posixpath.join(build.name, "..", posixpath.basename(name))
        spots = [*(_Spot(root, name) for root in roots), *([_Spot(build.root, beside)] * (what == "source"))]
        for spot in spots:
            if Path(spot.folder).is_dir():
                return spot
        package = posixpath.basename(name if what == "source" else posixpath.dirname(name))
        fix = f"list the package that has it too; on Debian that is {package}"
        raise given.error(f"the headers of {release} need {name}, which is not among them", fix)

    trees = {"build": build}
    if included := re.search(
        r"^include (/.*)/Makefile$", _text(Path(build.folder, "Makefile")), re.MULTILINE
    ):
        trees["source"] = locate(included[1], "source")
    folders = {part: spot.folder for part, spot in trees.items()}
    for part, spot in trees.items():
        for link in (Path(spot.folder, name) for name in ("scripts", "tools")):
            if link.is_symlink():
                target = posixpath.normpath(posixpath.join("/", spot.name, link.readlink()))
                folders[f"{part}/{link.name}"] = locate(target, link.name).folder
    settings = _text(Path(build.folder, "include/config/auto.conf"))
    config = dict(re.findall(r'^CONFIG_(\w+)="?(.*?)"?$', settings, re.MULTILINE))
    if not (arch := next((names for option, names in _ARCHITECTURES.items() if option in config), None)):
        raise given.error(
            f"the headers of {release} are for no known architecture",
            "give the headers of the kernel that the board runs",
        )
    if not _text(Path(build.folder, "Module.symvers")):
        fix = "take it from the build of the board's kernel; 'make modules_prepare' does not write it"
        raise given.error(
            f"{shown(build.folder)} has no Module.symvers, the list of the kernel's symbols", fix
        )
    return Headers(release=release, arch=arch[0], kernel_arch=arch[1], config=config, folders=folders)


def _by_release(roots: Sequence[Folder]) -> dict[str, _Spot]:
    found: dict[str, _Spot] = {}
    for root in roots:
        for file in (file for place in _USUAL_PLACES for file in sorted(Path(root).glob(place + _RELEASE))):
            # An absolute link would lead to this machine's own headers.
            folder = file.parents[2]
            release = re.search(r'UTS_RELEASE "([A-Za-z0-9._+~-]+)"', _text(file))
            if release and not (folder != Path(root) and folder.is_symlink()):
                spot = _Spot(root, folder.relative_to(root).as_posix())
                if isinstance(root, Path) and folder.parts[-3:-1] == ("usr", "src"):
                    spot = _Spot(folder.parents[2], f"usr/src/{folder.name}")
                elif isinstance(root, Path):
                    spot = _Spot(folder.resolve().parent, folder.resolve().name)
                found.setdefault(release[1], spot)
    return found


def _text(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""
