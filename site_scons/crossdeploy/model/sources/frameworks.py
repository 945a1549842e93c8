"""Other frameworks: the pinned environment of each one's exporter, and the steps that call into it."""

from __future__ import annotations

import json
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.architectures import this_machine
from crossdeploy.core import process
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json_or_none
from crossdeploy.core.locations import PACKAGE, shown
from crossdeploy.model.onnx.file_kinds import refuse_wrong_kind

_ONNX = (
    "ml_dtypes==0.7.0 numpy==2.4.6 onnx==1.24.0 packaging==26.4 protobuf==7.37.1 typing_extensions==4.16.0"
)
_TORCH = """torch==2.13.0 onnxscript==0.7.2 onnx_ir==1.2.0 filelock==4.7.0 fsspec==2026.9.0 jinja2==3.1.6
    markupsafe==3.0.4 mpmath==1.3.0 networkx==3.6.1 sympy==1.14.0"""
_TENSORFLOW = """tf2onnx==1.17.0 keras==3.16.0 absl-py==2.5.1 astunparse==1.6.3 flatbuffers==26.12.11
    gast==0.7.0 google_pasta==0.2.0 grpcio==1.86.1 h5py==3.14.0 namex==0.1.0 opt_einsum==3.4.0
    optree==0.20.0 wrapt==2.5.2"""
_TENSORFLOW_WHEEL = (
    "tensorflow-cpu" if (sys.platform, this_machine()) == ("linux", "x86_64") else "tensorflow"
)


@dataclass(frozen=True)
class Framework:
    name: str
    module: str  # runs in the framework's environment; has export() and run()
    pins: tuple[str, ...]

    def requirements(self, others: Sequence[str]) -> list[str]:
        """Return our pins, with a model file's own in the place of those for the same wheel."""
        by_wheel = {
            re.sub(r"[-_.]", "", pin.partition("==")[0]).lower(): pin for pin in (*self.pins, *others)
        }
        return sorted(by_wheel.values())


PYTORCH = Framework("PyTorch", "crossdeploy.model.sources.from_pytorch", tuple(f"{_TORCH} {_ONNX}".split()))
TENSORFLOW = Framework(
    "TensorFlow",
    "crossdeploy.model.sources.from_tensorflow",
    tuple(f"{_TENSORFLOW_WHEEL}==2.22.0 {_TENSORFLOW} {_ONNX}".split()),
)
BY_SUFFIX = {".pt2": PYTORCH, ".tflite": TENSORFLOW, ".keras": TENSORFLOW, ".h5": TENSORFLOW}


def call(
    out: Path,
    *,
    framework: Framework,
    python: Path,
    action: str,
    file: Path | None,
    recipe: Path | None,
    **paths: Path,
) -> list[Path]:
    """The step that has a framework export a model, or run it on the sample."""
    if file and file.is_file() and not recipe:
        refuse_wrong_kind(file, f"a {framework.name} model")
    env = process.tool_environment(
        PYTHONPATH=str(PACKAGE.parent),
        PYTHONHASHSEED="0",
        PYTHONUTF8="1",
        KERAS_BACKEND="tensorflow",
        TF_CPP_MIN_LOG_LEVEL="3",
        TF_ENABLE_ONEDNN_OPTS="0",
    )
    place = shown(recipe or file or "")
    fix = f"check that {framework.name} can load and export it; 'source.requirements' picks other versions"
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        arguments = {"out": out, "file": file, "recipe": recipe, **paths}
        request = json.dumps([framework.module, action, arguments, f"{scratch}/answer"], default=str)
        argv = [str(python), "-P", "-m", "crossdeploy.model.sources.worker", request]
        result = process.run(argv, env=env, check=False)
        answer = read_json_or_none(Path(scratch, "answer"))
    if not answer:
        raise UserError(
            f"{framework.name} {process.ending(result.returncode)}\n{process.tail(result.stderr)}", fix, place
        )
    if "cause" in answer:
        raise UserError(answer["cause"], answer.get("fix", fix), answer.get("place", place))
    return list(map(Path, answer["also_read"]))
