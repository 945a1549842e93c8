"""What turns a prepared ONNX file into object files. A back end is a module here that defines `BACKEND`."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from crossdeploy.config.board import Board
from crossdeploy.config.documents import Catalog
from crossdeploy.config.model import Model
from crossdeploy.config.request import BACKENDS, Request
from crossdeploy.core.errors import UserError
from crossdeploy.core.steps import Built
from crossdeploy.native.runtime import Runtime
from crossdeploy.native.toolchains import BoardTools
from crossdeploy.provision.store import Store


@dataclass(frozen=True, kw_only=True)
class Job:
    """One model for one board."""

    model: Model
    board: Board
    precision: str
    prepared: Built  # the float ONNX file
    inputs: Built  # JSON: the "inputs" of the description
    sample: Built  # a folder: the inputs that the bundle carries
    folder: Path  # the model's steps go under it
    request: Request
    catalog: Catalog
    store: Store

    def facts(self, backend: str) -> Mapping[str, object]:
        """Return the part of description.json that is known before anything is compiled."""
        return {
            "format": 1,
            "name": self.model.name,
            "backend": backend,
            "precision": self.precision,
            "notice": self.model.notice,
        }


@dataclass(frozen=True, kw_only=True)
class Site:
    """The bundle that a back end may add to."""

    board: Board
    tools: BoardTools
    runtime: Runtime
    request: Request
    store: Store


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What a back end adds to a bundle, whatever its models are."""

    libraries: tuple[Built, ...] = ()  # ours: shipped in lib/, and on each model's link line (as needed)
    prebuilt: tuple[Path, ...] = ()  # a vendor's: shipped in lib/ with all that they need
    copies: tuple[tuple[object, str], ...] = ()  # (file or folder, its name in the bundle)
    facts: Mapping[str, object] = field(default_factory=dict)  # more keys for the manifest


class Shell(Protocol):
    """A real board, as much of a transport as a back end needs."""

    name: str

    def shell(self, script: str) -> str: ...


@dataclass(frozen=True)
class Observation:
    """One line of `scons doctor`."""

    level: Literal["ok", "absent", "problem"]  # absent: only this back end needs it
    text: str
    fix: str = ""


class Backend(Protocol):
    """It may also have:

    - `parts(site: Site) -> Parts`
    - `reduce`, in place of `plan_precision`
    - `examine(board: Board, device: Shell) -> Iterable[Observation]`
    """

    precisions: tuple[str, ...]  # the first is the default

    def survey(self, job: Job) -> Built:
        """Plan a JSON list of `operators.Verdict`, one for each node of the prepared graph."""

    def compile(self, job: Job, graph: Built, checked: Built) -> Built:
        """Plan the folder of object files and description.json, from the ONNX file at the job's precision."""


def parts_of(name: str, site: Site) -> Parts:
    plan = getattr(find_backend(name), "parts", None)
    return plan(site) if plan else Parts()


def observations_of(name: str, board: Board, device: Shell) -> list[Observation]:
    examine = getattr(find_backend(name), "examine", None)
    return list(examine(board, device)) if examine else []


def find_backend(name: str) -> Backend:
    if name not in BACKENDS:
        return importlib.import_module(f"{__name__}.outside").OutsideBackend(name)
    try:
        return importlib.import_module(f"{__name__}.{name}").BACKEND
    except ModuleNotFoundError as error:
        if error.name != f"{__name__}.{name}":
            raise
        raise UserError(f"this version has no {name} back end", "use backend=cpu") from None
