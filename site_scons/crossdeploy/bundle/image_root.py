"""The least root file system that a bundle runs in: the board's libraries that it loads, and little else."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from crossdeploy.bundle.archive import Entry
from crossdeploy.bundle.board_libraries import NAME_SERVICES, BoardLibraries
from crossdeploy.bundle.manifest import MANIFEST
from crossdeploy.config.architectures import Architecture
from crossdeploy.core import terminal
from crossdeploy.core.elf import Elf, follow_flattened_links, is_elf, read_elf
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.native.dpkg import owner_of
from crossdeploy.native.glibc import glibc_license_texts
from crossdeploy.provision.roots import resolve_inside

# glibc opens these while a program runs: the unwinder, to cancel a thread.
_OPENED_BY_GLIBC = (*NAME_SERVICES, "libgcc_s.so.1")
_TEXTS = {
    "etc/passwd": b"root:x:0:0:root:/root:/sbin/nologin\nnobody:x:65534:65534:nobody:/:/sbin/nologin\n",
    "etc/group": b"root:x:0:\nnogroup:x:65534:\n",
    "etc/nsswitch.conf": b"passwd: files\ngroup: files\nhosts: files dns\n",
}


def image_root(
    bundle: Path, arch: Architecture, libraries: BoardLibraries, library_dirs: Sequence[Path]
) -> Iterator[Entry]:
    yield from (Entry(name, text) for name, text in _TEXTS.items())
    yield from (Entry("tmp", mode=0o1777), Entry("root", mode=0o700), Entry("usr/lib"))
    # Each build of glibc searches other folders, so they are all one.
    aliases = {"lib": "usr/lib", "lib64": "usr/lib", "usr/lib64": "lib"}
    aliases |= {f"usr/lib/{name}": "." for name in (arch.gnu_triple, "lp64d")}
    yield from (Entry(name, link=target) for name, target in aliases.items())
    manifest = read_json(bundle / MANIFEST)
    shipped = {entry["file"] for entry in manifest["libraries"] if entry["state"] == "shipped"}
    wanted = manifest["system_libraries"]
    offered = libraries.by_name()
    always = [name for name in (arch.loader, *_OPENED_BY_GLIBC) if name in offered]
    loaded = _with_needs([*wanted, *always], offered, library_dirs, arch)
    for file in sorted(shipped):
        _check_versions(file, read_elf(bundle / file), loaded)
    yield from (Entry(f"usr/lib/{name}", elf.path, 0o755) for name, elf in loaded.items())
    yield from _provenance([elf.path for elf in loaded.values()], libraries)


def _with_needs(
    names: Iterable[str], offered: Mapping[str, Path], library_dirs: Sequence[Path], arch: Architecture
) -> dict[str, Elf]:
    """Return these libraries and all that they need, by name. Private ones join the rest."""
    loaded: dict[str, Elf] = {}
    absent: dict[str, None] = {}
    pending: list[tuple[str, tuple[str, ...]]] = [(name, ()) for name in names]
    while pending:
        name, run_path = pending.pop()
        if name in loaded:
            continue
        copies = [offered[name]] if name in offered else []
        copies += [folder / name for folder in (*_private_folders(run_path, offered), *library_dirs)]
        for path in map(follow_flattened_links, copies):
            if is_elf(path) and (elf := read_elf(path)).arch == arch.name:
                loaded[name] = elf
                pending += [(needed, elf.runpath or (*elf.rpath, *run_path)) for needed in elf.needed]
                break
        else:
            absent[name] = None
    if missing := [name for name in absent if name not in loaded]:
        terminal.warn(
            f"the image lacks the board's {', '.join(sorted(missing))}; put a copy in the sysroot or "
            "'library_dirs', or mount the board's under /usr/lib"
        )
    return loaded


def _private_folders(run_path: Iterable[str], offered: Mapping[str, Path]) -> Iterator[Path]:
    names = (posixpath.basename(entry.rstrip("/")) for entry in run_path)
    return (offered[name] for name in names if name in offered)


def _check_versions(file: str, elf: Elf, loaded: Mapping[str, Elf]) -> None:
    """The audit went by the board file, which may state a newer glibc than any that is packaged."""
    for library, versions in elf.needed_versions.items():
        copy = loaded.get(library)
        if copy and copy.defined_versions and (lacking := sorted(set(versions) - copy.defined_versions)):
            cause = f"{file} needs {lacking[-1]}, which the image's copy of {library} lacks"
            raise UserError(cause, "give the board a 'sysroot' with its own C library")


def _provenance(files: Sequence[Path], libraries: BoardLibraries) -> Iterator[Entry]:
    """Yield the libraries' licences, and their packages' versions where scanners look for them."""
    if libraries.glibc:
        for text in glibc_license_texts(Path(libraries.glibc)):
            yield Entry(f"usr/share/licenses/glibc/{text.name}", text, 0o644)
    if not (sysroot := libraries.sysroot):
        return
    if (release := resolve_inside(sysroot.original.path, "etc/os-release")).is_file():
        yield Entry("etc/os-release", release, 0o644)
    for package in filter(None, (owner_of(sysroot, file) for file in files)):
        status = (
            f"Package: {package.name}\nVersion: {package.version}\nArchitecture: {package.architecture}\n"
        )
        yield Entry(f"var/lib/dpkg/status.d/{package.name}", status.encode())
        if package.copyright:
            yield Entry(f"usr/share/doc/{package.name}/copyright", package.copyright, 0o644)
