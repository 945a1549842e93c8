"""What precisions and back ends are told of the model that they plan for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.board import Board
from crossdeploy.config.documents import Catalog
from crossdeploy.config.model import Model
from crossdeploy.config.request import Request
from crossdeploy.core.steps import Built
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
    splits: tuple[Built, ...] = ()  # on an accelerator: for each size, a folder with the model's parts
    size_trials: Built | None = None  # a folder: the inputs at other sizes than the sample's

    def facts(self, backend: str) -> Mapping[str, object]:
        """Return the part of description.json that is known before anything is compiled."""
        return {
            "format": 1,
            "name": self.model.name,
            "backend": backend,
            "precision": self.precision,
            "notice": self.model.notice,
        }
