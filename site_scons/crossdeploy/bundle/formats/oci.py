"""formats=oci: a container image of the bundle and the board's libraries that it loads, in one tar file."""

from __future__ import annotations

import datetime
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from crossdeploy.bundle.archive import ZLIB_VERSION, Entry, entries_of, write_tar, write_tar_gz
from crossdeploy.bundle.board_libraries import BoardLibraries
from crossdeploy.bundle.formats import Release, Unsuitable
from crossdeploy.bundle.image_root import image_root
from crossdeploy.bundle.installing import install_folder, package_name, service_command
from crossdeploy.config.architectures import Architecture
from crossdeploy.core.digests import file_digest
from crossdeploy.core.steps import Built, Step

JOINS_BOARDS = False
_IMAGE = "image.tar"
_MEDIA = "application/vnd.oci.image"
_PLATFORMS = {
    "aarch64": {"architecture": "arm64"},
    "armv7": {"architecture": "arm", "variant": "v7"},
    "riscv64": {"architecture": "riscv64"},
    "x86_64": {"architecture": "amd64"},
}


def check(release: Release) -> None:
    if release.board.libc.kind == "bionic":
        cause = f"{release.board.name} needs Android's own libraries, which an image cannot hold"
        raise Unsuitable(cause, "use formats=tar")


def plan(releases: Sequence[Release]) -> dict[str, Built]:
    (release,) = releases
    board, spec = release.board, release.spec
    labels = {"title": spec.name or release.name, "version": spec.version}
    labels |= {"description": spec.description, "authors": spec.maintainer}
    step = Step(
        verb="pack",
        subject=f"{release.stem}.oci.tar",
        folder=release.work / "oci",
        function="crossdeploy.bundle.formats.oci:pack_image",
        arguments={
            "bundle": release.staged,
            "package": package_name(release),
            "tag": _reference(spec.version) or "latest",
            "labels": {f"org.opencontainers.image.{key}": text for key, text in labels.items() if text},
            "service": spec.service,
            "arch": board.arch,
            "libraries": BoardLibraries.fetch(release.store, board),
            "library_dirs": board.library_dirs,
            "epoch": release.epoch,
            "zlib_version": ZLIB_VERSION,
        },
    )
    return {f"{release.stem}.oci.tar": step / _IMAGE}


def _reference(text: str) -> str:
    """Return a name or tag that both the image format and registries take."""
    words = re.sub(r"[^A-Za-z0-9._-]", "_", text)
    return re.sub(r"([._-])[._-]+", r"\1", words).strip("._-")


def pack_image(
    out: Path,
    *,
    bundle: Path,
    package: str,
    tag: str,
    labels: Mapping[str, str],
    service: Sequence[str],
    arch: Architecture,
    libraries: BoardLibraries,
    library_dirs: Sequence[Path],
    epoch: int,
    zlib_version: str,
) -> None:
    folder, blobs = f"/{install_folder(package)}", _Blobs(out, epoch)
    command = {"Entrypoint": service_command(bundle, package, service)} if service else {}
    # The board's libraries seldom change, so as a layer of their own they are seldom sent again.
    contents = (image_root(bundle, arch, libraries, library_dirs), entries_of(bundle, folder[1:]))
    layers, plain_digests = zip(*map(blobs.layer, contents), strict=True)
    platform = {"os": "linux", **_PLATFORMS[arch.name]}
    created = datetime.datetime.fromtimestamp(epoch, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    settings = {
        "Env": [f"PATH={folder}/bin:/usr/bin:/bin"],
        "WorkingDir": folder,
        "Labels": labels,
        **command,
    }
    config = blobs.document(
        "config",
        {
            **platform,
            "created": created,
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": plain_digests},
            "history": [{"created": created, "comment": text} for text in ("board's libraries", "bundle")],
        },
    )
    manifest = blobs.document("manifest", _listing("manifest", config=config, layers=layers))
    reference = f"{_reference(package)}:{tag}"
    names = {"org.opencontainers.image.ref.name": tag, "io.containerd.image.name": f"localhost/{reference}"}
    index = _listing("index", manifests=[manifest | {"platform": platform, "annotations": names}])
    # Docker reads this file in place of the index, unless it stores its images with containerd.
    docker = {
        "Config": _place(config),
        "RepoTags": [f"localhost/{reference}"],
        "Layers": list(map(_place, layers)),
    }
    documents = {
        "oci-layout": {"imageLayoutVersion": "1.0.0"},
        "index.json": index,
        "manifest.json": [docker],
    }
    with (out / _IMAGE).open("wb") as file:
        write_tar(file, [*blobs.entries(), *(Entry(name, _json(d)) for name, d in documents.items())], epoch)
    for blob in blobs.files.values():
        blob.unlink()


def _json(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def _listing(kind: str, **fields: object) -> dict[str, object]:
    return {"schemaVersion": 2, "mediaType": f"{_MEDIA}.{kind}.v1+json", **fields}


def _place(descriptor: Mapping[str, Any]) -> str:
    return "blobs/" + descriptor["digest"].replace(":", "/")


class _Blobs:
    """Each method writes one blob, and returns the descriptor by which others refer to it."""

    def __init__(self, folder: Path, epoch: int) -> None:
        self._folder, self._epoch = folder, epoch
        self.files: dict[str, Path] = {}

    def layer(self, entries: Iterable[Entry]) -> tuple[dict[str, Any], str]:
        """Also return the digest of the layer before it was compressed."""
        file, plain = self._folder / str(len(self.files)), hashlib.sha256()
        write_tar_gz(file, entries, self._epoch, tee=plain)
        return self._add(file, "layer.v1.tar+gzip"), f"sha256:{plain.hexdigest()}"

    def document(self, kind: str, document: object) -> dict[str, Any]:
        file = self._folder / kind
        file.write_bytes(_json(document))
        return self._add(file, f"{kind}.v1+json")

    def _add(self, file: Path, media: str) -> dict[str, Any]:
        digest = f"sha256:{file_digest(file)}"
        descriptor = {"mediaType": f"{_MEDIA}.{media}", "digest": digest, "size": os.path.getsize(file)}
        self.files[_place(descriptor)] = file
        return descriptor

    def entries(self) -> Iterator[Entry]:
        return (Entry(name, file) for name, file in self.files.items())
