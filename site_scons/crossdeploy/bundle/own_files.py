"""Adds the files that an SConstruct lists to a bundle, and takes out the parts that it omits."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from crossdeploy.bundle.archive import can_run
from crossdeploy.bundle.manifest import MANIFEST, SUMS
from crossdeploy.bundle.sbom import SBOM
from crossdeploy.core.elf import is_elf
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import files_under, remove
from crossdeploy.core.locations import shown

_NOT_SHIPPED = {".git", "__pycache__"}


@dataclass(frozen=True, kw_only=True)
class OwnFiles:
    files: tuple[tuple[str, Path], ...] = ()  # (place in the bundle, file or folder)
    programs: tuple[str, ...] = ()  # the places that tests and the service start
    omit: frozenset[str] = frozenset()
    place: str = field(default="", compare=False)

    def each(self) -> Iterator[tuple[str, Path]]:
        for place, source in self.files:
            if not source.exists():
                raise UserError(
                    f"there is no file {shown(source)}", "check what its builder writes", self.place
                )
            for name in files_under(source) if source.is_dir() else [""]:
                if _NOT_SHIPPED.isdisjoint(name.split("/")):
                    self._check(source / name, name)
                    yield str(PurePosixPath(place, name)), source / name

    def _check(self, file: Path, name: str) -> None:
        if not file.is_file():
            cause = f"{shown(file)} is a link that does not lead to a file"
            raise UserError(cause, "list the link's target under files instead", self.place)
        if "\n" in name or "\\" in name:
            cause = f"the name of {shown(file)!r} holds a line break or a backslash"
            raise UserError(cause, "rename it", self.place)

    def linked(self) -> list[tuple[Path, str, str]]:
        """Return the prebuilt programs and libraries, which are audited and shipped with what they need."""
        found = [(PurePosixPath(place), file) for place, file in self.each() if _is_linked(place, file)]
        for place, file in found:
            if place.name != file.name:
                cause = f"{shown(file)} is a program or library, and cannot be renamed to {place.name}"
                raise UserError(cause, f"ship it as {place.with_name(file.name)}", self.place)
        return [(file, str(place.parent), "prebuilt") for place, file in found]

    def add_to(self, bundle: Path) -> None:
        if "samples" in self.omit:
            for sample in list(bundle.glob("models/*.sample")):
                remove(sample)
        for place, file in self.each():
            if not _is_linked(place, file):
                self._copy(file, bundle, place)
        for program in self.programs:
            if not (bundle / program).is_file() or not can_run(bundle / program):
                names = ", ".join(f"bin/{file.name}" for file in sorted(bundle.glob("bin/*"))) or "none"
                fix = f"add it to programs, or make it executable and add it to files; the bundle has {names}"
                raise UserError(f"the bundle has no program {program} to start", fix, self.place)

    def _copy(self, file: Path, bundle: Path, place: str) -> None:
        target = bundle / place
        taken = place.partition("/")[0] in (MANIFEST, SUMS, SBOM) or target.exists()
        if taken or any(folder.is_file() for folder in target.parents):
            cause = f"{shown(file)} cannot go to {place}, since the bundle has something else there"
            raise UserError(cause, "choose another place under files", self.place)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
        target.chmod(0o755 if can_run(file) else 0o644)


def _is_linked(place: str, file: Path) -> bool:
    return str(PurePosixPath(place).parent) in ("bin", "lib") and not place.endswith(".o") and is_elf(file)


def without(omit: Collection[str], files: Sequence[tuple[Path, str, str]]) -> list[tuple[Path, str, str]]:
    """Return (path, folder, origin) for the files that are not among our own omitted programs."""
    return [file for file in files if not (file[2] == "runtime" and file[0].name in omit)]
