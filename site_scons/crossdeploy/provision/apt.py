"""Has apt check an archive's signature and choose packages, for a system with nothing installed.

It works in a temporary folder, so it needs no root and leaves this machine's own lists alone.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from crossdeploy.config.source import Apt
from crossdeploy.core import process
from crossdeploy.core.errors import Unavailable, UserError, suggest
from crossdeploy.provision.apt_sources import Archive, apt_environment, need_apt
from crossdeploy.provision.stanzas import read_stanzas

# This machine's hooks would act on its own caches, and its defaults would change what is chosen.
_CLEARED = (
    "APT::Architectures",
    "APT::Default-Release",
    "APT::Update::Pre-Invoke",
    "APT::Update::Post-Invoke",
    "APT::Update::Post-Invoke-Success",
    "APT::Update::Post-Invoke-Stats",
    "AptCli::Hooks",
)
_SETTINGS = {
    "Acquire::AllowInsecureRepositories": "false",
    "Acquire::AllowWeakRepositories": "false",
    "Acquire::GzipIndexes": "false",
    "APT::Cmd::Pattern-Only": "true",  # or a misspelt name would be tried as a regular expression
    "APT::Install-Recommends": "false",
    "APT::Install-Suggests": "false",
    "APT::Update::Error-Mode": "any",
    "Debug::NoLocking": "true",
}
_BAD_SIGNATURE = re.compile("not signed|GPG error|signature|NO_PUBKEY|Hash Sum mismatch|unexpected size")


class PackageFile(TypedDict):
    name: str
    version: str
    file: str  # within its archive
    sha256: str


def resolve(
    apt: Apt, archives: Sequence[Archive], architecture: str, for_building: bool, place: object
) -> list[PackageFile]:
    """Return the packages and all that they need. `for_building` adds the C and C++ libraries' headers."""
    need_apt("choosing packages", place)
    with tempfile.TemporaryDirectory(prefix="crossdeploy-apt-") as folder:
        session = _Session(Path(folder), archives, architecture, apt.keyring, place)
        session.update()
        return session.choose([*apt.packages, *(session.basics(apt.packages) if for_building else ())])


class _Session:
    def __init__(
        self,
        folder: Path,
        archives: Sequence[Archive],
        architecture: str,
        keyring: Path | None,
        place: object,
    ) -> None:
        self.place = place
        self.where = f"{', '.join(dict.fromkeys(archive.suite for archive in archives))} for {architecture}"
        # As root, apt downloads and checks signatures as another user, who must be able to read these.
        folder.chmod(0o755)
        for name in ("lists/partial", "archives/partial", "sources", "empty"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        key = str(_copy_keyring(keyring, folder)) if keyring else ""
        sources = folder / "sources/sysroot.sources"
        sources.touch(0o600)  # an address may hold a password
        sources.write_text("\n".join(_stanza(archive, key) for archive in archives), encoding="utf-8")
        (folder / "apt.conf").write_text("".join(f"#clear {name};\n" for name in _CLEARED))
        places = {
            **dict.fromkeys(("Dir::State", "Dir::Cache", "Dir::Log"), ""),
            "Dir::State::Lists": "lists",
            "Dir::State::status": "status",
            "Dir::Cache::Archives": "archives",
            "Dir::Cache::pkgcache": "packages.bin",
            "Dir::Cache::srcpkgcache": "sources.bin",
            "Dir::Etc::SourceList": "none.list",
            "Dir::Etc::SourceParts": "sources",
            "Dir::Etc::Preferences": "none",
            "Dir::Etc::PreferencesParts": "empty",
        }
        settings = {name: str(folder / inside) for name, inside in places.items()} | _SETTINGS
        settings |= dict.fromkeys(("APT::Architecture", "APT::Architectures"), architecture)
        self.options = [
            "-c",
            str(folder / "apt.conf"),
            *(f"-o{key}={value}" for key, value in settings.items()),
        ]

    def _run(self, program: str, *words: str) -> subprocess.CompletedProcess[str]:
        return process.run([program, *self.options, *words], env=apt_environment(), check=False)

    def update(self) -> None:
        result = self._run("apt-get", "-qq", "update")
        said = process.tail(result.stderr)
        if result.returncode and _BAD_SIGNATURE.search(said):
            fix = "give the archive's public key as 'keyring'; if that is right, do not trust the archive"
            raise UserError(
                f"cannot verify the archive's signature for {self.where}\n{said}", fix, self.place
            )
        if result.returncode:
            fix = "check the network, 'url' and 'suite'; Ubuntu keeps Arm's packages at another 'url'"
            raise Unavailable(f"cannot get the package lists of {self.where}\n{said}", fix, self.place)

    def _show(self, *packages: str) -> list[dict[str, str]]:
        return list(read_stanzas(self._run("apt-cache", "show", *packages).stdout))

    def basics(self, listed: Sequence[str]) -> list[str]:
        """Return what any build needs, as far as the archive has it. base-files names the distribution."""
        found = {fields["package"]: fields for fields in self._show("base-files", "libc6-dev", "g++")}
        compiler = re.search(r"g\+\+-(\d+)", found.pop("g++", {}).get("depends", ""))
        chosen = any(re.match(r"libstdc\+\+-\d+-dev", name) for name in listed)
        names = [*found, *([f"libstdc++-{compiler[1]}-dev"] if compiler and not chosen else [])]
        return [name for name in names if name not in map(_bare_name, listed)]

    def choose(self, packages: Sequence[str]) -> list[PackageFile]:
        result = self._run("apt-get", "--simulate", "install", *packages)
        if result.returncode:
            raise self._refusal(result)
        chosen = re.findall(r"^Inst (\S+) \((\S+) ", result.stdout, re.MULTILINE)
        files = {}
        for fields in self._show(*(f"{name}={version}" for name, version in chosen)):
            name = fields["package"]
            if "sha256" not in fields:
                raise UserError(
                    f"the archive gives no SHA-256 for {name}",
                    "write the archive's index again, with SHA256 fields",
                    self.place,
                )
            files[name] = PackageFile(
                name=name, version=fields["version"], file=fields["filename"], sha256=fields["sha256"]
            )
        return [files[name] for name in sorted(files)]

    def _refusal(self, result: subprocess.CompletedProcess[str]) -> UserError:
        if unknown := re.search(r"Unable to locate package (\S+)", result.stderr):
            known = self._run("apt-cache", "pkgnames", unknown[1][:2]).stdout.split()
            nearest = suggest(unknown[1], known)
            fix = nearest if nearest.startswith("did") else "check the name, 'suite' and 'components'"
            return UserError(f"no package is called '{unknown[1]}' in {self.where}", fix, self.place)
        progress = ("Reading ", "Building ", "NOTE: ", "      ")
        lines = [
            line for line in (result.stdout + result.stderr).splitlines() if not line.startswith(progress)
        ]
        said = process.tail("\n".join(lines))
        fix = "change 'packages', or add the suite or component that has what they need"
        return UserError(f"apt cannot install these packages of {self.where}\n{said}", fix, self.place)


def _copy_keyring(keyring: Path, folder: Path) -> Path:
    """apt knows a key's form by the name's ending, and takes no BOM or CRLF in an armoured one."""
    content, copy = keyring.read_bytes(), folder / "keyring.gpg"
    if (start := content.find(b"-----BEGIN PGP")) >= 0:
        content, copy = content[start:].replace(b"\r\n", b"\n"), folder / "keyring.asc"
    copy.write_bytes(content)
    copy.chmod(0o644)
    return copy


def _bare_name(package: str) -> str:
    return re.split("[=/]", package)[0]


def _stanza(archive: Archive, key: str) -> str:
    fields = {
        "Types": "deb",
        "URIs": archive.url.replace(" ", "%20"),
        "Suites": archive.suite,
        "Components": "" if archive.suite.endswith("/") else " ".join(archive.components),
        "Targets": "Packages",
        "Signed-By": key or archive.signed_by,
    }
    return "".join(f"{name}: {value}\n" for name, value in fields.items() if value)
