"""TI's ONNX Runtime takes every standard operator, and runs on Arm those that the accelerator lacks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossdeploy.backends.npu.survey import Survey


def survey(out: Path, *, subject: Mapping[str, Any]) -> None:
    Survey(subject).write(out)
