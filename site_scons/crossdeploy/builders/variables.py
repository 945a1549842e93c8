"""The `name=value` words of the command line."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.bundle import FORMATS
from crossdeploy.config.request import BACKENDS, PRECISIONS, VARIANTS, Request
from crossdeploy.core import plugins
from crossdeploy.core.errors import UserError, raise_all, suggest

DEFAULT_EPOCH = 946684800  # the year 2000, since tar warns of a time of zero
_SWITCH = {
    "1": True,
    "true": True,
    "yes": True,
    "on": True,
    "0": False,
    "false": False,
    "no": False,
    "off": False,
}


@dataclass(frozen=True)
class Variable:
    name: str
    help: str
    default: str = ""
    choices: tuple[str, ...] = ()
    switch: bool = False  # takes 1 or 0
    yields: bool = False  # came after the first release, so an SConstruct that uses the name keeps it


VARIABLES = (
    Variable("target", "A board under targets/, or a path to its file. Separate several with commas"),
    Variable(
        "model", "A model under models/, or a path to a YAML or .onnx file. Separate several with commas"
    ),
    Variable(
        "backend",
        "What runs the model. Default: the board's default_backend, else cpu",
        choices=(*BACKENDS, *plugins.provided(plugins.BACKENDS)),
    ),
    Variable(
        "precision", "The model's number format. Default: the model file's, else fp32", choices=PRECISIONS
    ),
    Variable("calibration", "A folder of calibration samples, in place of the model file's"),
    Variable("variant", "How the runtime and users' code are compiled", "release", VARIANTS),
    Variable(
        "device",
        "Where to run: local, qemu, adb[:SERIAL], ssh://[USER@]HOST[:PORT], rpc://HOST:PORT, tracker://HOST:PORT/KEY",
    ),
    Variable("bundle", "Which of the SConstruct's named bundles. Default: all", yields=True),
    Variable("bundle_version", "The bundle's version, in place of the SConstruct's", yields=True),
    Variable(
        "formats",
        f"What to pack: any of {', '.join(FORMATS)}. Default: the SConstruct's, else tar",
        yields=True,
    ),
    Variable("sign", "An OpenSSH private key to sign the archives with", yields=True),
    Variable(
        "update_from", "Earlier releases to make update files from. Separate several with commas", yields=True
    ),
    Variable("check", "Compare each compiled model with its reference", "1", switch=True, yields=True),
    Variable("out", "The folder for bundles", "dist"),
    Variable("build_dir", "The folder for intermediate files", "build"),
    Variable("cache", "The build cache: a folder, s3://BUCKET/PREFIX or none. Default: in $CROSSDEPLOY_HOME"),
    Variable("cache_size", "The most that a cache folder may hold", "10GB"),
    Variable("launcher", "A program to run compilers through", choices=("ccache", "sccache", "distcc")),
    Variable("mirror", "FROM=TO replaces FROM at the start of download URLs. Separate several with commas"),
    Variable("accept_licenses", "Licences that you accept, such as android-sdk. They are remembered"),
    Variable("strict", "Fail instead of building a fallback", switch=True),
    Variable("offline", "Use no network", switch=True),
    Variable("verbose", "Show whole command lines", switch=True),
    Variable("dump_ir", "Keep the model's IR after each stage, in the build folder", switch=True),
)


def _listed(value: object) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value]) if item is not None]


class Values:
    """The checked values. `given` holds those that were typed, and `defaults` the SConstruct's."""

    def __init__(
        self,
        given: Mapping[str, str],
        known: Sequence[Variable],
        others: Collection[str] = (),
        defaults: Mapping[str, object] | None = None,
    ) -> None:
        self.known = {variable.name: variable for variable in known}
        self.given = {name: value for name, value in given.items() if name in self.known}
        self.defaults = {name: _listed(value) for name, value in (defaults or {}).items()}
        errors = [
            UserError(f"unknown variable '{name}'", suggest(name, [*self.known, *others]))
            for name in (*given, *self.defaults)
            if name not in self.known
        ]
        for name, variable in self.known.items():
            value = self._text(name)
            choices = _SWITCH if variable.switch else variable.choices
            if choices and value and value.lower() not in choices:
                fix = "use 1 or 0" if variable.switch else suggest(value, choices)
                errors.append(UserError(f"{name} cannot be '{value}'", fix))
        raise_all(errors)

    def _text(self, name: str) -> str:
        return self.given.get(name, ",".join(self.defaults.get(name, ()))) or self.known[name].default

    def __getitem__(self, name: str) -> str:
        value = self._text(name)
        return value.lower() if self.known[name].choices else value

    def switch(self, name: str) -> bool:
        return _SWITCH.get(self[name].lower(), False)

    def items(self, name: str) -> list[str]:
        """Return a list that commas separate. The path of a file that exists may hold commas itself."""
        texts = [self[name]] if name in self.given else self.defaults.get(name, [self[name]])
        words = [word for text in texts for word in ([text] if os.path.isfile(text) else text.split(","))]
        return list(dict.fromkeys(filter(None, map(str.strip, words))))

    def path(self, name: str) -> Path | None:
        return Path(os.path.abspath(os.path.expanduser(self[name]))) if self[name] else None

    def integer(self, name: str, least: int = 0) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", self[name]) or int(self[name]) < least:
            raise UserError(f"{name} cannot be '{self[name]}'", f"give a whole number, {least} or more")
        return int(self[name])

    def size(self, name: str) -> int:
        if not (found := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([kmgt]?)b?", self[name].lower())):
            raise UserError(f"{name} cannot be '{self[name]}'", "give a size such as 500MB or 10GB")
        return int(float(found[1]) * 1000 ** " kmgt".index(found[2] or " "))

    def mirrors(self) -> dict[str, str]:
        pairs = [*os.environ.get("CROSSDEPLOY_MIRROR", "").split(","), *self.items("mirror")]
        for pair in filter(None, pairs):
            if not re.fullmatch(r"[^=]+=(https?|file)://.+", pair):
                fix = "write FROM=TO, such as mirror=https://dl.google.com/=file:///srv/mirror/"
                raise UserError(f"the mirror '{pair}' is not two addresses", fix)
        return dict(pair.split("=", 1) for pair in pairs if pair)

    def request(self) -> Request:
        build_dir, out_dir = self.path("build_dir"), self.path("out")
        assert build_dir and out_dir
        epoch = os.environ.get("SOURCE_DATE_EPOCH") or str(DEFAULT_EPOCH)
        if not re.fullmatch(r"[0-9]{1,10}", epoch):
            raise UserError(
                f"SOURCE_DATE_EPOCH cannot be '{epoch}'", "give whole seconds since 1970, or unset it"
            )
        if self["launcher"] and not shutil.which(self["launcher"]):
            raise UserError(f"{self['launcher']} is not on PATH", "install it, or drop launcher=")
        return Request(
            build_dir=build_dir,
            out_dir=out_dir,
            backend=self["backend"],
            precision=self["precision"],
            calibration=self.path("calibration"),
            variant=self["variant"],
            device=self["device"],
            check=self.switch("check"),
            strict=self.switch("strict"),
            dump_ir=self.switch("dump_ir"),
            epoch=int(epoch),
            launcher=self["launcher"],
        )
