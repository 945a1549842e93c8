"""Where a package or an image puts a bundle, and how it starts the bundle's service."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from crossdeploy.bundle.archive import can_run
from crossdeploy.bundle.formats import Release
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.files import files_under


def package_name(release: Release) -> str:
    """Return the bundle's name as Debian and image registries allow it."""
    return re.sub(r"[^a-z0-9.+-]", "-", (release.spec.name or release.name).lower())


def install_folder(package: str) -> str:
    return f"opt/{package}"


def service_command(bundle: Path, package: str, service: Sequence[str]) -> list[str]:
    program = bundle / service[0]
    if not (program.is_file() and can_run(program)):
        programs = [name for name in files_under(bundle) if name.startswith("bin/")]
        cause = f"the service '{service[0]}' is not a program of the bundle"
        fix = "make the file executable with chmod +x" if program.is_file() else suggest(service[0], programs)
        raise UserError(cause, fix)
    return [f"/{install_folder(package)}/{service[0]}", *service[1:]]


def systemd_unit(package: str, description: str, command: Sequence[str]) -> str:
    words = [_unit_word(command[0]), *(_unit_word(word.replace("$", "$$")) for word in command[1:])]
    return f"""\
[Unit]
Description={description.replace("%", "%%").rstrip(chr(92))}
After=network.target

[Service]
ExecStart={" ".join(words)}
WorkingDirectory=/{install_folder(package)}
StateDirectory={package}
Restart=on-failure
RestartSec=2
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


def _unit_word(word: str) -> str:
    """Quote a word so that systemd passes it on as it is."""
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'[\\"\x00-\x1f\x7f]', lambda found: f"\\x{ord(found[0]):02x}", word)
    return f'"{escaped}"'
