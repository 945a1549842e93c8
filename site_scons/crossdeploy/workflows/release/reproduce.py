"""Builds twice with no cache, in surroundings that differ as much as can be, and compares the archives."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from crossdeploy.bundle.archive import can_run
from crossdeploy.bundle.manifest import MANIFEST, SUMS
from crossdeploy.bundle.sbom import SBOM
from crossdeploy.bundle.signing import SUFFIX as SIGNATURE
from crossdeploy.core import process, terminal
from crossdeploy.core.descriptions import engine_files
from crossdeploy.core.digests import path_digest
from crossdeploy.core.elf import MAGIC
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import files_under
from crossdeploy.core.locations import home
from crossdeploy.workflows.build.publish import BUNDLE_ALIAS

_STRAY_FLAGS = ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")
_FIRST = {"TZ": "UTC", "LC_ALL": "C.UTF-8", "PYTHONHASHSEED": "1"}
_SECOND = {
    "TZ": "XXX-13:45",
    "LC_ALL": "POSIX",
    "LANGUAGE": "fr",
    "USER": "another",
    "LOGNAME": "another",
    "PYTHONHASHSEED": "2",
    **dict.fromkeys(_STRAY_FLAGS, "-O0 -DSTRAY"),
}
# What only some machines can vary: the command that does it, if it works here.
_DISGUISES = {
    # That is "nobody": ssh-keygen, which signs, refuses an id that has no name.
    "user id": ("unshare", "--user", "--map-user=65534", "--map-group=65534"),
    "date": ("faketime", "-f", "+400d"),
}
_NOT_COPIED = (".git", "__pycache__", ".sconsign.dblite")


def reproduce(project: Path, variables: Mapping[str, str], outputs: Collection[Path]) -> bool:
    """`outputs` are the project's own build and output folders, which are neither used nor copied."""
    variables = dict(variables)
    if bases := variables.get("update_from"):  # they may be in the output folder
        paths = [bases] if os.path.isfile(bases) else bases.split(",")
        variables["update_from"] = ",".join(os.path.abspath(os.path.expanduser(path)) for path in paths)
    words = [f"{name}={value}" for name, value in variables.items() if name not in ("launcher", "device")]
    cores = os.cpu_count() or 1
    disguises = {name: argv for name, argv in _DISGUISES.items() if _works([*argv, "true"])}
    varied = [
        "folder",
        "user name",
        "umask",
        "time zone",
        "locale",
        "time of day",
        "-j",
        "CFLAGS",
        *disguises,
    ]
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        first, second = Path(scratch, "first"), Path(scratch, "the second")
        terminal.announce("build", "1 of 2, with no cache")
        _build(project, first, [f"-j{cores}", *words], _FIRST, 0o022, [])
        terminal.announce("build", f"2 of 2, with another {', '.join(varied)}")
        moved = _copy_project(project, second / "copy", outputs)
        prefix = [word for argv in disguises.values() for word in argv]
        _build(moved, second, [f"-j{cores + 1}", *words], _SECOND, 0o077, prefix)
        names = sorted({name for root in (first, second) for name in _released(root / "dist")})
        return all([_report(first / "dist", second / "dist", name) for name in names])  # noqa: C419


def _bundles(dist: Path) -> list[str]:
    return [manifest.parent.name for manifest in dist.glob(f"*/{MANIFEST}")]


def _released(dist: Path) -> list[str]:
    """Return the archives, and the folder of a bundle that has none. Some keys never sign alike twice."""
    bundles = _bundles(dist)
    files = [name for name in files_under(dist) if name.partition("/")[0] not in bundles]
    archives = [name for name in files if not name.endswith((".debug.tar.gz", ".json", SIGNATURE))]
    packed = {_bundle_of(dist, name) for name in archives}
    return [*archives, *(name for name in bundles if name not in packed)]


def _bundle_of(dist: Path, archive: str) -> str:
    return max((name for name in _bundles(dist) if archive.startswith(name)), key=len, default="")


def _works(argv: list[str]) -> bool:
    return bool(shutil.which(argv[0])) and process.run(argv, check=False, timeout=20).returncode == 0


def _copy_project(project: Path, parent: Path, outputs: Collection[Path]) -> Path:
    def left_out(folder: str, names: list[str]) -> list[str]:
        inside = [Path(folder, name) for name in names]
        return [
            p.name for p in inside if p.name in _NOT_COPIED or p in outputs or (p / "pyvenv.cfg").exists()
        ]

    copy = parent / f"{project.name}-moved"
    shutil.copytree(project, copy, symlinks=True, ignore=left_out)
    # Relative paths that leave the project, such as ../vendor, must still lead somewhere.
    for neighbour in project.parent.iterdir() if os.access(project.parent, os.R_OK) else ():
        if neighbour.name != copy.name:
            (parent / neighbour.name).symlink_to(neighbour)
    return copy


def _build(
    project: Path, root: Path, words: list[str], changes: Mapping[str, str], umask: int, prefix: list[str]
) -> None:
    own = ["cache=none", f"build_dir={root / 'build'}", f"out={root / 'dist'}"]
    env = {name: value for name, value in os.environ.items() if name not in (*_STRAY_FLAGS, "SCONSFLAGS")}
    env |= {**changes, "CROSSDEPLOY_HOME": str(home())}
    argv = [*prefix, sys.executable, "-m", "SCons", "-Q", BUNDLE_ALIAS, *words, *own]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        terminal.Progress("build"),
        process.start(argv, env=env, cwd=project, umask=umask, **streams) as build,
    ):
        log = build.communicate()[0].decode(errors="replace")
    if build.returncode:
        raise UserError(
            f"the build {process.ending(build.returncode)}\n{process.tail(log)}",
            "get the same command to build without 'reproduce' first",
        )
    for line in log.splitlines():
        if line.startswith("fallback:") and changes is _FIRST:
            terminal.say(line)
            break


def _report(first: Path, second: Path, name: str) -> bool:
    bundle = _bundle_of(first, name)
    varying = _not_reproducible((first / bundle / MANIFEST).read_bytes()) if bundle else []
    if not (difference := _difference(first, second, name, bundle, bool(varying))):
        if varying:
            terminal.say(f"identical, apart from the files below and their hashes: {name}")
            for file in varying:
                terminal.say(
                    f"  not reproducible: {file}, which the vendor's compiler varies from run to run"
                )
        else:
            digest = f" (sha256 {path_digest(first / name)})" if (first / name).is_file() else ""
            terminal.say(f"identical: {name}{digest}")
        return True
    fix = "look there for a date, a path or an order that varies, such as __TIME__ or an absolute file name"
    terminal.complain(str(UserError(f"the two builds differ: {difference}", fix, name)))
    return False


def _difference(first: Path, second: Path, name: str, bundle: str, may_vary: bool) -> str:
    """Formats other than tar are not opened: the folder that they were made from tells where they differ."""
    one, two = first / name, second / name
    is_plain = name == bundle or (name.endswith(".tar.gz") and ".update" not in name.removeprefix(bundle))
    if is_plain or not (one.exists() and two.exists()):
        return first_difference(one, two)
    if path_digest(one) == path_digest(two):
        return ""
    if bundle and ((in_folder := first_difference(first / bundle, second / bundle)) or may_vary):
        return in_folder
    if name.endswith(".tar.gz"):
        return first_difference(one, two)
    return _where(one.read_bytes(), two.read_bytes())


def first_difference(first: Path, second: Path) -> str:
    """Return where two bundles, as folders or .tar.gz, first differ, or nothing."""
    if not (first.exists() and second.exists()):
        return "only one of them made this bundle"
    if path_digest(first) == path_digest(second):
        return ""
    one, two = _members(first), _members(second)
    varying = _not_reproducible(one.get(MANIFEST, b"{}"))
    one, two = _without(varying, one), _without(varying, two)
    # Files that only list the others come last.
    for name in sorted(one | two, key=lambda name: (name in (MANIFEST, SUMS, SBOM), name)):
        if name not in one or name not in two:
            return f"{name} is in only one"
        if one[name] != two[name]:
            return f"{name}, {_where(one[name], two[name])}"
    if varying and _headers(first) == _headers(second):
        return ""
    return "the files are the same, but not their times, modes or compression"


def _not_reproducible(manifest: bytes) -> list[str]:
    models = json.loads(manifest).get("models", ())
    return [
        f"models/{file}"
        for model in models
        if model.get("reproducible") is False
        for file in engine_files(model)
    ]


def _without(varying: Collection[str], files: dict[str, bytes]) -> dict[str, bytes]:
    """Blank these files, and each hash that follows from their bytes."""
    if not varying:
        return files
    hashes = [hashlib.sha256(files.get(name, b"")).hexdigest() for name in (*varying, SBOM, MANIFEST)]
    pattern = "|".join(hashes).encode()
    lists = {name: re.sub(pattern, b"", files[name]) for name in (MANIFEST, SUMS, SBOM) if name in files}
    return files | lists | {name: b"" for name in varying if name in files}


def _headers(archive: Path) -> list[tuple[object, ...]]:
    if archive.is_dir():
        return [(name, can_run(archive / name)) for name in files_under(archive)]
    with tarfile.open(archive) as opened:
        return [(m.name, m.mode, m.mtime, m.uid, m.gid, m.uname, m.gname) for m in opened]


def _members(archive: Path) -> dict[str, bytes]:
    if archive.is_dir():
        return {name: (archive / name).read_bytes() for name in files_under(archive)}
    with tarfile.open(archive) as opened:
        files = ((member.name.partition("/")[2], opened.extractfile(member)) for member in opened)
        return {name: file.read() for name, file in files if file}


def _where(one: bytes, two: bytes) -> str:
    section = ""
    if one.startswith(MAGIC) and two.startswith(MAGIC):
        first, second = _sections(one), _sections(two)
        differing = [name for name in first | second if first.get(name) != second.get(name)]
        # A section that changes size moves all that follows, and any change shows in the build id.
        resized = [name for name in differing if len(first.get(name, b"")) != len(second.get(name, b""))]
        if causes := resized or sorted(differing, key=lambda name: "build-id" in name):
            section, one, two = (
                f"section {causes[0]}, ",
                first.get(causes[0], b""),
                second.get(causes[0], b""),
            )
    offset = next(
        (n for n, (a, b) in enumerate(zip(one, two, strict=False)) if a != b), min(len(one), len(two))
    )
    near = slice(max(offset - 16, 0), offset + 24)
    return f"{section}byte {offset}\n    first:  {one[near]!r}\n    second: {two[near]!r}"


def _sections(image: bytes) -> dict[str, bytes]:
    from elftools.elf.elffile import ELFFile

    sections = ELFFile(io.BytesIO(image)).iter_sections()
    return {section.name: section.data() for section in sections if section["sh_type"] != "SHT_NOBITS"}
