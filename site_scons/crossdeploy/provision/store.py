"""Turns a source into a local file or folder, once for each machine."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from crossdeploy.config.source import Source
from crossdeploy.core import generated, terminal
from crossdeploy.core.digests import data_digest, file_digest
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import locked, read_json_or_none, remove_leftovers, replacing, write_json
from crossdeploy.core.locations import find_distribution, installed_version, shown
from crossdeploy.core.steps import Pinned
from crossdeploy.provision import conda, huggingface, licenses, wheels
from crossdeploy.provision.download import checksum_mismatch, download, is_whole
from crossdeploy.provision.lock import Lock


class NotFetched(Exception):
    """A dry run met something that it would have had to download."""


@dataclass(frozen=True, kw_only=True)
class Store:
    """`what` names a thing for messages and for the lock, as in "toolchain zig" or "model resnet18".

    A store can be passed to a step, and leaves no mark on its signature.
    """

    home: Path = field(compare=False)
    lock: Lock = field(compare=False)
    offline: bool = field(default=False, compare=False)
    dry: bool = field(default=False, compare=False)
    mirrors: Mapping[str, str] = field(
        default_factory=dict, compare=False
    )  # start of an address: its stand-in

    def file(self, source: Source, what: str) -> Path:
        """Return a single checked file."""
        if source.unconfigured:
            raise source.unconfigured
        if source.path:
            if generated.is_generated(source.path) and not source.sha256:
                return source.path  # its sources are the project's own, so there is nothing to lock
            generated.require_file(source.path, source.place)
            found = file_digest(source.path)
            if source.sha256 and found != source.sha256:
                raise checksum_mismatch(shown(source.path), source.sha256, found, source.place)
            self.lock.check(what, {"file": source.path.name, "sha256": found})
            return source.path
        if not (source.url or source.huggingface):
            raise UserError(f"the {what} must be a file", "use 'path', 'url' or 'huggingface'", source.place)
        self.lock.check(what, {"file": _file_name(source), "sha256": source.sha256})
        return self.download(source, what)

    def folder(self, source: Source, what: str) -> Pinned | Path:
        """Return a folder: `Pinned` when we unpacked it, a `Path` when it is the user's own."""
        root: Pinned | Path
        if source.unconfigured:
            raise source.unconfigured
        if source.conda:
            root = self._conda(source, what)
        elif source.pip:
            root = self._wheel(source, what)
        elif source.path and not source.path.is_file():
            root = source.path
        else:
            root = self._archive(source, what)
        root = root / source.folder if source.folder else root
        if not os.path.isdir(root):
            raise UserError(
                f"there is no folder {shown(root)} for the {what}", "check the path", source.place
            )
        return root

    def conda_archive(self, file: str, sha256: str, what: str) -> Path:
        """Return one conda-forge file, SUBDIR/NAME.conda, without the packages that it depends on."""
        path = self.home / "downloads" / sha256 / Path(file).name
        self.lock.check(what, {"file": path.name, "sha256": sha256})
        if is_whole(path, sha256):  # asking for the channel's address would slow every build
            return path
        return self.download(Source(url=conda.channel_address() + file, sha256=sha256), what)

    def wheel_for(self, spec: str, platform: str, sha256: str, what: str, place: object) -> Pinned:
        """Return the unpacked wheel of another platform, whose libraries are wanted."""
        self.lock.check(what, {"wheel": spec, "sha256": sha256})

        def fetch(fresh: Path) -> None:
            self.need_network(what, place)
            wheels.download_wheel(spec, fresh, place, platform)
            (wheel,) = fresh.iterdir()
            if (found := file_digest(wheel)) != sha256:
                raise checksum_mismatch(wheel.name, sha256, found, place)

        folder = self.home / "wheels" / f"{spec.replace('==', '-')}-{platform}"
        return self._unpacked(
            lambda: next(self.once(folder, "download", what, fetch).iterdir()), sha256, what, place
        )

    def tool_environment(self, requirements: Sequence[str], what: str, place: object = None) -> Path:
        """Return the Python of a virtual environment that holds these pinned requirements."""
        self.lock.check(what, {"requirements": list(requirements)})
        folder = self.home / "environments" / data_digest([sys.version, sys.base_prefix, *requirements])[:16]

        def make(fresh: Path) -> None:
            self.need_network(what, place)
            wheels.make_environment(requirements, fresh, place)

        return self.once(folder, "install", what, make) / "bin/python"

    def twin(self, original: Pinned, place: Path, what: str) -> Pinned:
        """Return the same files under `place`, as hard links where they can be. A dry run makes none."""
        folder = place / data_digest(original.identity)[:16]
        if self.dry and not folder.exists():
            return original

        def fill(fresh: Path) -> None:
            shutil.copytree(original, fresh, copy_function=_link_or_copy)

        self.once(folder, "set up", what, fill)
        return Pinned(folder.resolve(), original.identity)

    def check_installed(self, wheel: str) -> None:
        """Check an installed wheel against the lock."""
        what = f"wheel {wheel}"
        if what not in self.lock.used and (what in self.lock.locked or self.lock.recording):
            self.lock.check(what, wheels.installed_pin(wheel))

    def address(self, url: str) -> str:
        start = max((start for start in self.mirrors if url.startswith(start)), key=len, default="")
        return self.mirrors.get(start, "") + url[len(start) :]

    def need_network(self, what: str, place: object) -> None:
        if self.dry:
            raise NotFetched(what)
        if self.offline:
            fix = "run 'scons fetch' with the same variables while online, or drop offline=1"
            raise Unavailable(f"the {what} is not downloaded, and offline=1 is set", fix, place)

    def once(self, folder: Path, verb: str, what: str, make: Callable[[Path], None]) -> Path:
        if folder.exists():
            return folder
        if self.dry:
            raise NotFetched(what)
        with locked(folder.with_name(folder.name + ".lock"), f"another build to {verb} the {what}"):
            if not folder.exists():
                remove_leftovers(folder)
                terminal.announce(verb, what)
                with terminal.Progress(f"{verb} {what}"), replacing(folder) as fresh:
                    make(fresh)
        return folder

    def download(self, source: Source, what: str) -> Path:
        path = self.home / "downloads" / source.sha256 / _file_name(source)
        if is_whole(path, source.sha256):
            return path
        url = huggingface.file_address(source) if source.huggingface else source.url
        if source.license:
            may_ask = not (self.dry or self.offline)
            licenses.require(self.home, source.license, what, source.place, may_ask)
        if self.dry or not self.address(url).startswith("file://"):
            self.need_network(what, source.place)
        from_hub = source.huggingface and self.address(url) == url  # a mirror is not given the token
        headers = huggingface.login_headers() if from_hub else {}
        advice = huggingface.advice(source) if from_hub else {}
        download(self.address(url), source.sha256, path, source.place, headers, advice)
        return path

    def _unpacked(self, archive: Callable[[], Path], sha256: str, what: str, place: object) -> Pinned:
        folder = self.home / "unpacked" / sha256[:16]
        if not folder.exists():
            from crossdeploy.core.archives import unpack

            file = archive()
            self.once(folder, "unpack", what, lambda fresh: unpack(file, fresh, place))
        return Pinned(folder, sha256)

    def _archive(self, source: Source, what: str) -> Pinned:
        sha256 = file_digest(self.file(source, what)) if source.path else source.sha256
        self.lock.check(what, {"file": _file_name(source), "sha256": sha256})
        root = self._unpacked(lambda: self.file(source, what), sha256, what, source.place)
        entries = os.listdir(root)
        # Most archives wrap everything in one folder, but a root that holds only usr/ or lib/ is not wrapped.
        wrapped = len(entries) == 1 and entries[0] not in ("usr", "lib", "bin") and not source.folder
        return root / entries[0] if wrapped and os.path.isdir(root / entries[0]) else root

    def _wheel(self, source: Source, what: str) -> Pinned:
        name, _, version = source.pip.partition("==")
        if (info := find_distribution(name)) and installed_version(name) == version:
            self.check_installed(name)
            return Pinned(info.parent, source.pip)

        def fetch(fresh: Path) -> None:
            self.need_network(what, source.place)
            wheels.download_wheel(source.pip, fresh, source.place)

        folder = self.home / "wheels" / f"{name}-{version}-{sys.implementation.cache_tag}"
        (wheel,) = self.once(folder, "download", what, fetch).iterdir()
        sha256 = file_digest(wheel)
        self.lock.check(f"wheel {name}", {"version": version, "sha256": {wheel.name: sha256}})
        return Pinned(self._unpacked(lambda: wheel, sha256, what, source.place).path, source.pip)

    def _conda(self, source: Source, what: str) -> Pinned:
        label, specs = f"{what} (conda {conda.platform()})", list(source.conda)
        pin = self.lock.locked.get(label, {})
        solution = self.home / "conda" / f"{data_digest([conda.platform(), specs])[:16]}.json"
        files = pin.get("packages") if pin.get("specs") == specs else read_json_or_none(solution)
        if not files:
            self.need_network(what, source.place)
            channel = self.address(conda.channel_address())
            files = conda.solve(specs, channel, self.home / "conda" / "index", source.place)
            write_json(solution, files)
        self.lock.check(label, {"specs": specs, "packages": files})
        identity = data_digest([file["sha256"] for file in files])
        prefix = self.home / "conda" / identity[:16]
        if not prefix.exists():
            channel = conda.channel_address()
            parts = [Source(url=channel + f["file"], sha256=f["sha256"], place=source.place) for f in files]
            archives = [self.download(part, what) for part in parts]
            self.once(prefix, "install", what, lambda fresh: conda.install(archives, fresh, prefix))
        return Pinned(prefix, identity)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _file_name(source: Source) -> str:
    name = Path(source.path or source.file or unquote(urlsplit(source.url).path)).name
    return name if name.strip(".") else "download"
