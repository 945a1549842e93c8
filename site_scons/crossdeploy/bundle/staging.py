"""Puts a bundle together and audits it. Nothing reaches the output folder unless this succeeds."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from crossdeploy.bundle.audit import audit
from crossdeploy.bundle.closure import Closure, Root, find_closure
from crossdeploy.bundle.findings import apply_waivers
from crossdeploy.bundle.folders import BUNDLE, SYMBOLS, PrivateFolders
from crossdeploy.bundle.manifest import write_manifest
from crossdeploy.bundle.own_files import OwnFiles, without
from crossdeploy.bundle.placing import place_members
from crossdeploy.bundle.sbom import write_sbom
from crossdeploy.bundle.system import System
from crossdeploy.bundle.third_parties import ThirdParties, find_third_parties
from crossdeploy.bundle.tree import library_entries
from crossdeploy.config.board import Waiver
from crossdeploy.core import terminal
from crossdeploy.core.elf import is_elf
from crossdeploy.core.errors import raise_all
from crossdeploy.core.files import files_under, read_json, write_json
from crossdeploy.native.kernel.finish import INSTALLER


def gather_roots(
    files: Sequence[tuple[Path, str, str]], packages: Mapping[str, Path], system: System
) -> list[Root]:
    """`files` are (path, folder, origin). With glibc bundled, programs move aside for their launchers."""
    found = list(files)
    for name, staged in packages.items():
        for file in files_under(staged):
            folder, path = file.partition("/")[0], staged / file
            if (
                folder in ("lib", "bin")
                and not path.is_symlink()
                and not file.endswith(".o")
                and is_elf(path)
            ):
                found.append((path, folder, f"package {name}"))
    programs = "libexec" if system.libc.bundled else "bin"
    return [Root(path, programs if folder == "bin" else folder, origin) for path, folder, origin in found]


def stage_bundle(
    out: Path,
    *,
    files: Sequence[tuple[Path, str, str]],
    packages: Mapping[str, Path],
    library_dirs: Sequence[Path],
    launcher: Path | None,
    copies: Sequence[tuple[Path, str]],
    models: Sequence[tuple[Path, Mapping[str, Any]]],
    system: System,
    waivers: Sequence[Waiver],
    facts: Mapping[str, Any],
    private: PrivateFolders,
    kernel: Path | None = None,
    own: OwnFiles = OwnFiles(),  # noqa: B008
    run_bits: object = None,  # those of `own`, only for the step's signature
) -> list[Path]:
    """`copies` are (file or folder, name in the bundle); `models` are (description.json, more facts)."""
    bundle = out / BUNDLE
    files = [*without(own.omit, files), *own.linked()]
    closure = find_closure(gather_roots(files, packages, system), library_dirs, system)
    finished = place_members(closure, system, bundle, out / SYMBOLS)
    findings, waived = apply_waivers(audit(closure, finished, system, library_dirs, private.folders), waivers)
    raise_all([*closure.errors, *(finding.error() for finding in findings)])
    for member in closure.shipped():
        if launcher and member.folder == "libexec":
            _copy(launcher, bundle / "bin" / member.name)
            (bundle / "bin" / member.name).chmod(0o755)
    others = find_third_parties(closure, packages, system.sysroot)
    for source, name in (*copies, *others.license_copies()):
        _copy(source, bundle / name)
    _note_missing_licenses(closure, others, bundle)
    if "model_only" in facts:
        terminal.announce("note", f"{facts['name']} is model-only: {facts['model_only']}")
    manifest = {
        **facts,
        "models": [read_json(description) | dict(more) for description, more in models],
        "libraries": library_entries(closure),
        "system_libraries": _system_libraries(closure),
        "waivers": waived,
    }
    if kernel:
        _copy(kernel / "kernel", bundle / "kernel")
        (bundle / "kernel" / INSTALLER).chmod(0o755)
        manifest["kernel"] = read_json(kernel / "kernel.json")
    own.add_to(bundle)
    write_sbom(bundle, manifest, system.compiler, others)
    write_manifest(bundle, manifest)
    return sorted(closure.looked_at)


def trace_libraries(
    out: Path,
    files: Sequence[tuple[Path, str, str]],
    packages: Mapping[str, Path],
    library_dirs: Sequence[Path],
    system: System,
) -> list[Path]:
    """Write the closure alone, as tree.json."""
    closure = find_closure(gather_roots(files, packages, system), library_dirs, system)
    raise_all(closure.errors)
    write_json(out / "tree.json", library_entries(closure))
    return sorted(closure.looked_at)


def _copy(source: Path, target: Path) -> None:
    for name in files_under(source) if source.is_dir() else [""]:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def _system_libraries(closure: Closure) -> list[str]:
    asked = (other for member in closure.shipped() for other in closure.needs_of(member))
    return sorted({other.name for other in asked if other.state == "board"})


def _note_missing_licenses(closure: Closure, others: ThirdParties, bundle: Path) -> None:
    if (bundle / "licenses/prebuilt").exists():
        return
    lacking: dict[str, list[str]] = {}
    for member in closure.shipped():
        theirs = member.origin in ("prebuilt", "toolchain", "glibc") or member.origin.startswith("package ")
        party = others.shipped.get(member.file)
        folder = bundle / "licenses" / member.origin.removeprefix("package ")
        if theirs and not (party and party.texts) and not folder.exists():
            lacking.setdefault(member.origin, []).append(member.name)
    for archives in others.static.values():
        for name, party in archives.items():
            if not party.texts:
                lacking.setdefault("static", []).append(name)
    for names in (list(dict.fromkeys(names)) for names in lacking.values()):
        listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
        terminal.warn(f"no licence text is shipped for {listed}; list it under 'licenses' in the board file")
