"""From an `apt` source to pinned packages, their files, and a root made of them."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from crossdeploy.config.source import Apt, Source
from crossdeploy.core import process, terminal
from crossdeploy.core.digests import data_digest, file_digest
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import read_json_or_none, replacing, write_json
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Pinned
from crossdeploy.provision.download import is_whole
from crossdeploy.provision.store import Store

if TYPE_CHECKING:
    from crossdeploy.provision.apt import PackageFile
    from crossdeploy.provision.apt_sources import Archive

ARCHITECTURES = {"aarch64": "arm64", "armv7": "armhf", "riscv64": "riscv64", "x86_64": "amd64"}
_LAYOUT = 1  # of a root; a new number has roots unpacked again
_APT_HELPER = "/usr/lib/apt/apt-helper"
_PIN_KEYS = ("name", "version", "file", "sha256")


@dataclasses.dataclass
class Packages:
    """apt runs only when neither the lock nor an earlier answer says which files are meant."""

    store: Store
    apt: Apt
    architecture: str  # Debian's name for it
    what: str
    place: object = None
    for_building: bool = True
    _archives: list[Archive] = dataclasses.field(default_factory=list)

    def root(self) -> Pinned:
        files = self.pins()
        identity = data_digest([_LAYOUT, [file["sha256"] for file in files]])
        folder = self.store.home / "apt" / identity[:16]
        if not folder.exists():
            from crossdeploy.provision.debian_root import make_root

            debs = list(map(self.download, files))
            self.store.once(folder, "unpack", self.what, lambda fresh: make_root(debs, fresh, self.place))
        return Pinned(folder, identity)

    def pins(self) -> list[PackageFile]:
        apt, lock, label = self.apt, self.store.lock, f"{self.what} (apt)"
        # The address is no part of this, so that a lock holds for any mirror or snapshot.
        asked = {
            "architecture": self.architecture,
            "suites": list(apt.suites),
            "components": list(apt.components),
            "names": sorted(apt.packages),
        }
        known = [pin for pin in (lock.used.get(label), lock.locked.get(label)) if pin]
        if known and known[0].get("asked") == asked:
            files = self._checked(known[0].get("packages"))
        else:
            if label in lock.locked:
                lock.check(label, lock.locked[label] | {"asked": asked})
            files = self._resolved(asked)
        lock.check(label, {"asked": asked, "packages": files})
        return files

    def _checked(self, files: Any) -> list[PackageFile]:
        def sound(file: Any) -> bool:
            texts = isinstance(file, dict) and all(isinstance(file.get(key), str) for key in _PIN_KEYS)
            return texts and bool(re.fullmatch("[0-9a-f]{64}", file["sha256"]))

        if not (isinstance(files, list) and files and all(map(sound, files))):
            cause = f"the lock's packages for the {self.what} are damaged"
            raise UserError(cause, "run 'scons lock' to write it again", shown(self.store.lock.path))
        return files

    def _resolved(self, asked: object) -> list[PackageFile]:
        store, apt = self.store, self.apt
        key = data_digest([asked, self.for_building, apt.url, apt.keyring and file_digest(apt.keyring)])
        note = store.home / "apt" / f"{key[:16]}.json"
        # A new lock takes today's versions, which is how security updates come in.
        files = None if store.lock.recording and not store.offline else read_json_or_none(note)
        if not files:
            from crossdeploy.provision.apt import resolve

            store.need_network(self.what, self.place)
            mirrored = [
                dataclasses.replace(archive, url=store.address(f"{archive.url}/"))
                for archive in self.archives()
            ]
            terminal.announce("resolve", self.what)
            with terminal.Progress(f"resolve {self.what}"):
                files = resolve(apt, mirrored, self.architecture, self.for_building, self.place)
            write_json(note, files)
        return files

    def archives(self) -> list[Archive]:
        from crossdeploy.provision.apt_sources import find_archives

        self._archives = self._archives or find_archives(self.apt, self.architecture, self.place)
        return self._archives

    def download(self, file: PackageFile) -> Path:
        """A pin names no archive, so each is asked in turn."""
        path = self.store.home / "downloads" / file["sha256"] / Path(file["file"]).name
        if is_whole(path, file["sha256"]):
            return path
        failures = []
        for base in dict.fromkeys(archive.url for archive in self.archives()):
            url = f"{base}/{quote(file['file'].removeprefix('./'))}"
            try:
                if self.apt.url or self.store.address(url) != url:
                    return self.store.download(
                        Source(url=url, sha256=file["sha256"], place=self.place), self.what
                    )
                return self._download_by_apt(url, file["sha256"], path)
            except Unavailable as failure:
                if self.store.offline:
                    raise
                failures.append(failure.cause)
        cause = "\n    ".join([f"cannot get {file['name']} {file['version']} for the {self.what}", *failures])
        fix = (
            "check the network; if the archive has dropped this version, run 'scons lock' for today's,\n"
            f"or give a snapshot of the archive as 'url', or save the file as\n{path}"
        )
        raise Unavailable(cause, fix, self.place)

    def _download_by_apt(self, url: str, sha256: str, path: Path) -> Path:
        """This machine's own sources may need apt's proxies, logins and lists of mirrors."""
        from crossdeploy.provision.apt_sources import apt_environment

        self.store.need_network(self.what, self.place)
        with replacing(path) as fresh:
            # apt's method for file: would only link to it.
            argv = [_APT_HELPER, "-qq", "download-file", re.sub("^file:", "copy:", url)]
            result = process.run([*argv, fresh, f"SHA256:{sha256}"], env=apt_environment(), check=False)
            if result.returncode and "Hash Sum mismatch" in result.stderr:
                fix = "try another mirror: this file is damaged, or is not the one that was signed"
                raise UserError(f"checksum mismatch for {path.name}", fix, self.place)
            if result.returncode:
                errors = [line[3:] for line in result.stderr.splitlines() if line.startswith("E: ")]
                raise Unavailable(errors[0] if errors else "apt's download failed", "")
        terminal.announce("download", path.name)
        return path
