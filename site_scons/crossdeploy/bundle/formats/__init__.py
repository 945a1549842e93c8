"""The files that a bundle is released as. Each format is the module of its name here, and is a `Format`."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from crossdeploy.config.board import Board
from crossdeploy.config.bundle import BundleSpec
from crossdeploy.core.errors import UserError
from crossdeploy.core.steps import Built
from crossdeploy.native.toolchains import BoardTools
from crossdeploy.provision.store import Store


@dataclass(frozen=True, kw_only=True)
class Release:
    """One board's audited bundle, and all that a format may know of it."""

    name: str  # of its folder, here and on a device
    spec: BundleSpec
    board: Board
    tools: BoardTools
    staged: Built  # the folder
    work: Path  # holds the folders of the formats' steps
    out_dir: Path
    epoch: int
    store: Store

    @property
    def stem(self) -> str:
        """The start of its archives' names."""
        return "-".join(filter(None, (self.name, self.spec.version)))


class Unsuitable(UserError):
    """The format does not exist for this kind of board."""


class Format(Protocol):
    JOINS_BOARDS: bool  # it makes one archive of all the boards of a run; else `plan` gets one release

    def check(self, release: Release) -> None:
        """Raise `Unsuitable` if the board cannot have this format."""

    def plan(self, releases: Sequence[Release]) -> dict[str, Built]:
        """Return each file to publish, by its name in the output folder."""


def load_format(name: str) -> Format:
    return cast(Format, importlib.import_module(f"{__package__}.{name}"))
