"""What stored calibration ranges know a prepared model by."""

from __future__ import annotations

from pathlib import Path

import onnx

from crossdeploy.core.digests import file_digest

_KEY = "crossdeploy.identity"


def set_identity(model: onnx.ModelProto, digest: str) -> None:
    model.metadata_props.add(key=_KEY, value=digest)


def identity_of(model: onnx.ModelProto, file: Path) -> str:
    """It is the digest of the model's file, unless the model says otherwise."""
    return next((item.value for item in model.metadata_props if item.key == _KEY), "") or file_digest(file)
