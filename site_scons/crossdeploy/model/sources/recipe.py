"""The step that runs a recipe which needs nothing but ONNX and NumPy."""

from __future__ import annotations

from pathlib import Path

import onnx

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.model.user_code import blamed_on, load_function, local_imports


def run_recipe(out: Path, *, recipe: Path, file: Path | None) -> list[Path]:
    build = load_function(recipe, "build")
    with blamed_on(recipe):
        model = build(file) if file else build()
    if not isinstance(model, onnx.ModelProto):
        fix = "return an onnx.ModelProto, or import torch and return a module and its example inputs"
        raise UserError(f"build() returned {type(model).__name__}", fix, shown(recipe))
    (out / "model.onnx").write_bytes(model.SerializeToString(deterministic=True))
    return local_imports()
