"""The copies of one bundle on a device, and the link that says which of them is deployed.

    <folder>/<name>                            a link to the deployed version
    <folder>/.versions/<name>/<id>/            a version, never changed once it is whole
    <folder>/.versions/<name>/<id>.previous    names the version that it replaced

One rename of that link is the only step that users of the bundle can see.
"""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import files_under
from crossdeploy.device.transport import QUICK_SECONDS, Transport, transfer_seconds

# These describe the archive, and change with any file. The manifest has every hash.
_LEFT_AT_HOME = ("SHA256SUMS", "sbom.cdx.json")
_TRIAL = "trial "  # with a space, so that verifying on a device also tries an awkward path
_HASHING_SECONDS = 10 * QUICK_SECONDS
_ELSEWHERE = "set 'device_dir' in the board file to another folder"
# Android 7 may have no sha256sum.
_CHOOSE_HASH = "for hash in sha256 sha1 md5; do command -v ${hash}sum >/dev/null && break; done"


@dataclass(frozen=True, kw_only=True)
class Placed:
    path: str  # of the bundle on the device
    sent: tuple[str, ...] = ()
    sent_bytes: int = 0
    changed: bool = False  # whether the deployed version is now another


def check_folder(transport: Transport, folder: str) -> str:
    """Make the device's folder for bundles, check that programs can run from it, and return its full path."""
    folder = (folder or transport.default_folder).removeprefix("~/")
    folder = quote(folder if folder.startswith("/") else f"./{folder}")
    printed = transport.shell(
        f"""set -e; mkdir -p {folder}; cd {folder}; pwd; echo exit >.probe$$; chmod +x .probe$$
        if ./.probe$$ 2>/dev/null; then echo runs; else echo noexec; fi; rm -f .probe$$"""
    )
    root, *_, runs = printed.splitlines()
    if runs != "runs":
        raise UserError(
            f"programs cannot run from {root} on {transport.name}: it is mounted noexec", _ELSEWHERE
        )
    if "=" in root:
        raise UserError(f"env would take the path {root} for a variable, since it has '='", _ELSEWHERE)
    return root


class Versions:
    """Looks at the device once, and is good for one operation."""

    def __init__(self, transport: Transport, folder: str, name: str) -> None:
        self._transport = transport
        self._name = name
        root = check_folder(transport, folder)
        self.link = posixpath.join(root, name)
        self._store = posixpath.join(root, ".versions", name)
        link, store = quote(self.link), quote(self._store)
        printed = transport.shell(
            f"""set -e; mkdir -p {store}; cd {store}
            current=$(readlink {link}) || [ ! -e {link} ] || current=foreign
            current=${{current##*/}}; echo "$current"
            echo "$(cat "./$current.previous" 2>/dev/null)"
            {_CHOOSE_HASH}; echo $hash
            find . -type f -exec ${{hash}}sum {{}} + 2>/dev/null || true""",
            timeout=_HASHING_SECONDS,
        )
        self._current, self._previous, self._hash, *sums = printed.splitlines()
        if self._current == "foreign":
            cause = f"{self.link} on {transport.name} was not put there by deploy"
            raise UserError(cause, f"move it away, or {_ELSEWHERE}")
        self._copies: dict[str, dict[str, str]] = {}
        for path, digest in _read_sums(sums).items():
            version, _, file = path.partition("/")
            if file:
                self._copies.setdefault(version, {})[file] = digest

    def deploy(self, bundle: Path) -> Placed:
        wanted = self._digests(bundle)
        if self._holds(self._current, wanted):
            return Placed(path=self.link)
        version = os.urandom(4).hex()
        placed = self._assemble(bundle, wanted, version)
        self._switch(version)
        return Placed(path=self.link, sent=placed.sent, sent_bytes=placed.sent_bytes, changed=True)

    def trial(self, bundle: Path) -> Placed:
        """Have a copy on the device, and leave the deployed version as it is."""
        wanted = self._digests(bundle)
        for version in self._copies:
            if self._holds(version, wanted) and (version == self._current or version.startswith(_TRIAL)):
                return Placed(path=f"{self._store}/{version}")
        version = _TRIAL + os.urandom(4).hex()
        placed = self._assemble(bundle, wanted, version)
        self._transport.shell(self._tidying(version, self._current, self._previous))
        return placed

    def roll_back(self) -> Placed:
        if self._previous not in self._copies:
            state = "has only been deployed once" if self._current else "is not deployed"
            fix = "rollback needs two deployed versions; check target=, model= and device="
            raise UserError(f"{self._name} {state} on {self._transport.name}", fix)
        self._switch(self._previous)
        return Placed(path=self.link, changed=True)

    def _digests(self, bundle: Path) -> dict[str, str]:
        digests = {}
        for name in files_under(bundle):
            if name not in _LEFT_AT_HOME:
                with (bundle / name).open("rb") as file:
                    digests[name] = hashlib.file_digest(file, self._hash).hexdigest()
        return digests

    def _holds(self, version: str, wanted: dict[str, str]) -> bool:
        # Files that programs wrote there since do not count. The manifest differs if the list of files does.
        return wanted.items() <= self._copies.get(version, {}).items()

    def _assemble(self, bundle: Path, wanted: dict[str, str], version: str) -> Placed:
        """Make a whole, checked version from what the device has already, and send the rest."""
        path = f"{self._store}/{version}"
        there = {
            (name, digest): f"../{other}/{name}"
            for other, files in self._copies.items()
            for name, digest in files.items()
        }
        sent = tuple(name for name in wanted if (name, wanted[name]) not in there)
        size = sum((bundle / name).stat().st_size for name in sent)
        folders = {posixpath.dirname(f"./{name}") for name in wanted}
        programs = [f"./{name}" for name in wanted if os.access(bundle / name, os.X_OK)]
        enter = f"set -e; mkdir -p {quote(path)}; cd {quote(path)}"
        # Android forbids hard links.
        script = [enter, f"mkdir -p {_words(folders)}", 'reuse() { ln "$@" 2>/dev/null || cp "$@"; }']
        script += [
            f"reuse {_words([there[item], f'./{item[0]}'])}" for item in wanted.items() if item in there
        ]
        try:
            self._transport.shell("\n".join(script), timeout=_HASHING_SECONDS)
            if sent:
                subject = f"{len(sent)} of {len(wanted)} files, {terminal.size_text(size)}"
                terminal.announce("send", f"{subject}, to {self._transport.name}")
                with terminal.Progress("send"):
                    self._transport.push(bundle, sent, path)
            sums = self._transport.shell(
                f"{enter}; chmod 755 . {_words(programs)}; sync; find . -type f -exec {self._hash}sum {{}} +",
                timeout=_HASHING_SECONDS + transfer_seconds(size),
            )
            found = _read_sums(sums.splitlines())
            if damaged := [name for name in wanted if found.get(name) != wanted[name]]:
                cause = f"{', '.join(damaged)} arrived damaged on {self._transport.name}"
                raise UserError(cause, "try again; if it recurs, check the board's storage")
        except UserError:
            with suppress(UserError):
                self._transport.shell(f"rm -rf {quote(path)}")
            raise
        return Placed(path=path, sent=sent, sent_bytes=size)

    def _switch(self, version: str) -> None:
        name, root = quote(self._name), quote(posixpath.dirname(self.link))
        # Not every mv has -T. Moving a link of the same name into the folder is the same single rename.
        self._transport.shell(
            f"""set -e; cd {quote(self._store)}; [ -f {quote(version)}/manifest.json ]
            echo {quote(self._current)} >{quote(version)}.previous
            rm -rf .next; mkdir .next; ln -s {quote(f".versions/{self._name}/{version}")} .next/{name}
            mv -f .next/{name} {root}/; rmdir .next; sync
            {self._tidying(version, self._current)}""",
            timeout=_HASHING_SECONDS,
        )

    def _tidying(self, *kept: str) -> str:
        spared = "|".join(f"{quote(version)}|{quote(version)}.previous" for version in kept if version)
        remove_others = f'for entry in *; do case "$entry" in {spared}) ;; *) rm -rf "./$entry";; esac; done'
        return f"cd {quote(self._store)} && {remove_others}"


def _words(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def _read_sums(lines: Iterable[str]) -> dict[str, str]:
    # GNU's tools double the backslashes in a name, and then start the line with one.
    plain = (line[1:].replace("\\\\", "\\") if line.startswith("\\") else line for line in lines)
    return {path: digest for digest, _, path in (line.partition("  ./") for line in plain)}
