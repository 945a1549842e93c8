"""What an SConstruct and the command line say about a bundle, beyond its programs and models."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from crossdeploy.core.errors import UserError, raise_all, suggest

OMISSIBLE = ("tvm_rpc", "model_run", "samples", "sdk")
FORMATS = ("tar", "deb", "oci", "aar", "update", "none")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,99}")
_VERSION = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+~-]{0,63}")


@dataclass(frozen=True, kw_only=True)
class BundleSpec:
    name: str = ""  # empty: it is named after its board and models
    version: str = ""
    files: tuple[tuple[str, Path], ...] = ()  # (place in the bundle, file or folder here)
    omit: frozenset[str] = frozenset()
    tests: tuple[tuple[str, ...], ...] = ()  # commands, each starting with a program's place in the bundle
    service: tuple[str, ...] = ()  # one such command
    formats: tuple[str, ...] = ("tar",)
    sign: Path | None = None  # a private key
    update_from: tuple[Path, ...] = ()  # earlier releases, each of which gets an update file
    description: str = ""  # this and the maintainer are for packages and images
    maintainer: str = ""
    place: str = field(default="", compare=False)  # of the `Bundle` call, for messages

    def __post_init__(self) -> None:
        errors = []
        if self.name and not _NAME.fullmatch(self.name):
            fix = "use up to 100 letters, digits and . _ + -, starting with a letter or digit"
            errors.append((f"'{self.name}' cannot be a bundle's name", fix))
        if self.version and not _VERSION.fullmatch(self.version):
            fix = "use up to 64 letters, digits and . _ + ~ -, such as 1.4.0"
            errors.append((f"'{self.version}' cannot be a bundle's version", fix))
        if not self.maintainer.isprintable():
            errors.append(("a bundle's maintainer must be one line", "write it as 'Team <team@example.com>'"))
        for part in sorted(self.omit - set(OMISSIBLE)):
            errors.append((f"'{part}' cannot be omitted", suggest(part, OMISSIBLE)))
        for name in self.formats:
            if name not in FORMATS:
                errors.append((f"there is no format '{name}'", suggest(name, FORMATS)))
        raise_all([UserError(cause, fix, self.place) for cause, fix in errors])
