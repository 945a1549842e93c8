"""Fetches a model's files, and plans whatever turns them into ONNX."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from crossdeploy.config.model import Model
from crossdeploy.config.source import Source
from crossdeploy.core.digests import data_digest, file_digest, path_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Pinned, Reading, Step
from crossdeploy.model.sources.frameworks import BY_SUFFIX, PYTORCH, TENSORFLOW, Framework
from crossdeploy.provision.store import Store

_CALL = "crossdeploy.model.sources.frameworks:call"
_IMPORTS_TORCH = re.compile(rb"^\s*(import|from)\s+(torch|timm|torchvision)\b", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class OriginalPlan:
    onnx: Path | Pinned | Built
    side_files: Mapping[str, Path | Pinned]
    origin: dict[str, Any]
    export: Step | None = None  # for a model from another framework


def fetch(source: Source, what: str, store: Store) -> Path | Pinned:
    path = store.file(source, what)
    return path if source.path else Pinned(path, f"{source.sha256}/{path.name}")


def plan_original(model: Model, folder: Path, store: Store) -> OriginalPlan:
    what, source = f"model {model.name}", model.source
    file = source and (_saved_model(source, what, store) or fetch(source, what, store))
    side_files = {name: fetch(side, f"{what} file {name}", store) for name, side in model.side_files.items()}
    origin = _facts(source) if source else {}
    if model.recipe:
        digest = file_digest(model.recipe)
        origin = {"sha256": digest, **origin, "recipe": model.recipe.name, "recipe_sha256": digest}
    if framework := _framework(model, Path(file) if file else None):
        pins = framework.requirements(model.requirements)
        label = f"{framework.name} exporter" + (f" of {what}" if model.requirements else "")
        python = Pinned(store.tool_environment(pins, label, source and source.place), data_digest(pins))
        export = Step(
            verb="export",
            subject=f"{model.name} from {framework.name}",
            folder=folder / "original",
            function=_CALL,
            arguments={
                "framework": framework,
                "python": python,
                "action": "export",
                "file": file,
                "recipe": model.recipe,
            },
        )
        origin["framework"] = framework.name
        return OriginalPlan(onnx=export / "model.onnx", side_files=side_files, origin=origin, export=export)
    if model.requirements:
        fix = "remove it; a recipe that does not import torch runs with ONNX, NumPy and safetensors"
        raise UserError("'source.requirements' is for PyTorch and TensorFlow models", fix, shown(model.file))
    if not model.recipe:
        assert file
        return OriginalPlan(onnx=file, side_files=side_files, origin=origin)
    step = Step(
        verb="recipe",
        subject=model.name,
        folder=folder / "original",
        function="crossdeploy.model.sources.recipe:run_recipe",
        arguments={"recipe": model.recipe, "file": file},
        in_child=True,
    )
    return OriginalPlan(onnx=step / "model.onnx", side_files=side_files, origin=origin)


def plan_own_answer(model: Model, export: Step, sample: Built, inputs: Built, checked: Step) -> Step | None:
    """Plan the framework's own outputs for the sample, unless the model file changes inputs or outputs."""
    signature = model.signature
    changed = signature.outputs or signature.state or signature.last_position
    if changed or any(item.value is not None for item in signature.inputs.values()):
        return None
    return Step(
        verb="reference",
        subject=export.subject,
        folder=export.folder.with_name("reference"),
        function="crossdeploy.model.accuracy.reference_step:ask_framework",
        arguments={**export.arguments, "action": "run", "sample": sample, "inputs": inputs},
        after=(checked,),
    )


def _saved_model(source: Source, what: str, store: Store) -> Path | Pinned | None:
    if not (source.path and source.path.is_dir()):
        return None
    if not (source.path / "saved_model.pb").is_file():
        cause = f"{shown(source.path)} is a folder, and has no saved_model.pb"
        raise UserError(cause, "name the model's file, or a SavedModel's folder", source.place)
    store.lock.check(what, {"file": source.path.name, "sha256": path_digest(source.path)})
    return source.path


def _framework(model: Model, file: Path | None) -> Framework | None:
    if model.recipe:
        return PYTORCH if _IMPORTS_TORCH.search(model.recipe.read_bytes()) else None
    assert file
    return TENSORFLOW if file.is_dir() else BY_SUFFIX.get(file.suffix.lower())


def _facts(source: Source) -> dict[str, Any]:
    if source.path:
        return {"file": source.path.name, "sha256": Reading(source.path, path_digest)}
    if source.url:
        # The manifest is public: no password, signed query or folder of this machine goes into it.
        url = urlsplit(source.url)
        if url.scheme == "file":
            return {"file": Path(url.path).name, "sha256": source.sha256}
        return {"url": f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}", "sha256": source.sha256}
    return {
        "huggingface": source.huggingface,
        "file": source.file,
        "revision": source.revision,
        "sha256": source.sha256,
    }
