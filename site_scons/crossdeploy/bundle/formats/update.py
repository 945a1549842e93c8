"""formats=update: what a device in the field lacks of a release, with the script that installs it."""

from __future__ import annotations

import hashlib
import json
import shlex
import tarfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.bundle.archive import ARCHIVE, ZLIB_VERSION, Entry, can_run, write_tar_gz
from crossdeploy.bundle.formats import Release
from crossdeploy.bundle.manifest import MANIFEST, SUMS, file_hashes
from crossdeploy.bundle.signing import sign
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Step

JOINS_BOARDS = False
NAMESPACE = "crossdeploy-update"  # so that no other signature by the same key passes for an update's
SCRIPT = Path(__file__).with_name("update.sh")
CONTENTS = "CONTENTS"
_MAX_MANIFEST_BYTES = 64 << 20
# `deploy` does not send these, so a device may lack them.
_ALWAYS_SENT = (SUMS, "sbom.cdx.json")


@dataclass(frozen=True)
class Base:
    """The release that a device has."""

    name: str
    version: str
    digest: str  # of its manifest, which holds every other file's
    files: Mapping[str, str]


def check(release: Release) -> None:
    """Every board has a shell."""


def plan(releases: Sequence[Release]) -> dict[str, Built]:
    (release,) = releases
    bases = _bases(release)
    if not bases:
        return _planned(release, "update", None)
    versions = [release.spec.version, *(base.version for base in bases)]
    outputs: dict[str, Built] = {}
    for base in bases:
        label = base.version if base.version and versions.count(base.version) == 1 else base.digest[:12]
        outputs |= _planned(release, f"update-from-{label}", base)
    return outputs


def _planned(release: Release, kind: str, base: Base | None) -> dict[str, Built]:
    stem = f"{release.stem}.{kind}"
    step = Step(
        verb="pack",
        subject=f"{stem}.tar.gz",
        folder=release.work / kind,
        function="crossdeploy.bundle.formats.update:pack_update",
        arguments={
            "bundle": release.staged,
            "name": release.name,
            "version": release.spec.version,
            "unpacks_to": stem,
            "base": base,
            "script": SCRIPT,
            "key": release.spec.sign,
            "epoch": release.epoch,
            "zlib_version": ZLIB_VERSION,
        },
        cacheable=not release.spec.sign,
    )
    return {f"{stem}.tar.gz": step / ARCHIVE}


def _bases(release: Release) -> list[Base]:
    """Of the releases that were given, which may be several boards', return this bundle's."""
    paths = release.spec.update_from
    own = (release.out_dir / release.name, release.out_dir / f"{release.stem}.tar.gz")
    for path in paths:
        if any(map(path.is_relative_to, own)):
            fix = "copy the earlier release elsewhere, or give this one a new version"
            raise UserError("this build would overwrite the release that it updates from", fix, shown(path))
    bases = list(map(read_base, paths))
    if bases and not any(base.name == release.name for base in bases):
        others = ", ".join(dict.fromkeys(base.name for base in bases))
        fix = f"add an earlier release of {release.name} to update_from"
        raise UserError(f"update_from has no release of {release.name}, only of {others}", fix)
    return list({base.digest: base for base in bases if base.name == release.name}.values())


def read_base(path: Path) -> Base:
    fix = f"give an earlier release's .tar.gz, its folder or its {MANIFEST}, unchanged"
    if not path.exists():
        raise UserError(f"there is no {shown(path)} to update from", fix)
    try:
        text = _manifest_bytes(path)
        manifest = json.loads(text)
        files = {str(name): str(digest) for name, digest in manifest["files"].items()}
        version = "".join(c if c.isalnum() or c in "._+~-" else "_" for c in manifest.get("version", ""))
        base = Base(str(manifest["name"]), version[:64], hashlib.sha256(text).hexdigest(), files)
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UserError("this is not a release of a bundle", fix, shown(path)) from None
    except (tarfile.TarError, zlib.error):
        raise UserError("this archive is cut short or damaged", fix, shown(path)) from None
    if b"\r" in text or not text.startswith(b"{"):
        cause = "this manifest was saved with other line ends or a byte order mark, so no device has it"
        raise UserError(cause, fix, shown(path))
    return base


def _manifest_bytes(path: Path) -> bytes:
    with (path / MANIFEST if path.is_dir() else path).open("rb") as file:
        if file.peek(2)[:2] != b"\x1f\x8b":
            return file.read(_MAX_MANIFEST_BYTES)
        with tarfile.open(fileobj=file, mode="r|gz") as archive:
            for member in archive:  # it comes before the models
                if member.name.partition("/")[2] == MANIFEST and (content := archive.extractfile(member)):
                    return content.read(_MAX_MANIFEST_BYTES)
    raise LookupError(MANIFEST)


def pack_update(
    out: Path,
    *,
    bundle: Path,
    name: str,
    version: str,
    unpacks_to: str,
    base: Base | None,
    script: Path,
    key: Path | None,
    epoch: int,
    zlib_version: str,
) -> None:
    hashes = file_hashes(bundle)
    if odd := [file for file in hashes if "\n" in file]:
        raise UserError(f"an update cannot hold {odd[0]!r}, whose name has a line break", "rename the file")
    has = base.files if base else {}
    sent = {file for file, digest in hashes.items() if has.get(file) != digest or file in _ALWAYS_SENT}
    installer = script.read_text().replace("@NAME@", shlex.quote(name)).replace("@NAMESPACE@", NAMESPACE)
    lines = [
        "format 1",
        f"name {name}",
        f"release {hashes[MANIFEST]} {version or hashes[MANIFEST][:12]}",
        f"base {base.digest} {base.version or base.digest[:12]}" if base else "base any",
        f"script {hashlib.sha256(installer.encode()).hexdigest()}",
        *(
            f"{'sent' if file in sent else 'kept'} {digest} {755 if can_run(bundle / file) else 644} {file}"
            for file, digest in hashes.items()
        ),
    ]
    contents = out / CONTENTS
    contents.write_text("\n".join([*lines, ""]), encoding="utf-8", errors="surrogateescape")
    lists = [contents, *([sign(contents, key, NAMESPACE)] if key else [])]
    entries = [
        Entry(f"{unpacks_to}/{script.name}", installer.encode(), 0o755),
        *(Entry(f"{unpacks_to}/{file.name}", file) for file in lists),
        *(Entry(f"{unpacks_to}/files/{file}", bundle / file) for file in sent),
    ]
    write_tar_gz(out / ARCHIVE, entries, epoch)
    for file in lists:
        file.unlink()
