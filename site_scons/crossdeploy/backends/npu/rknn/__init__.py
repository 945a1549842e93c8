"""Rockchip's NPUs, through rknn-toolkit2."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossdeploy.backends.npu.backend import COMMON_FORMS, NpuBackend
from crossdeploy.backends.npu.engine import Engine
from crossdeploy.backends.npu.sdk import Sdk, settings_of
from crossdeploy.config.board import Board, version_tuple
from crossdeploy.config.nodes import YamlNode
from crossdeploy.config.source import Source
from crossdeploy.core import process
from crossdeploy.model.job import Job
from crossdeploy.provision import licenses, wheels
from crossdeploy.provision.store import Store

_WHEEL = "rknn-toolkit2"
_VERSION = "2.5.0"
# The wheel is unpacked beside these and not installed, since it asks for an OpenCV that needs a screen's
# libraries, and for a PyTorch so old that this would be a second one to download.
_REQUIREMENTS = """fast-histogram==0.14 filelock==4.7.0 flatbuffers==26.12.11 fsspec==2026.9.0 jinja2==3.1.6
    markupsafe==3.0.4 mpmath==1.3.0 networkx==3.6.1 numpy==1.26.4 onnx==1.18.0 onnxruntime==1.26.0
    opencv-python-headless==4.11.0.86 packaging==26.4 protobuf==4.25.4 psutil==7.2.2 ruamel.yaml==0.19.1
    scipy==1.17.1 setuptools==80.10.2 sympy==1.14.0 torch==2.13.0 tqdm==4.70.2 typing_extensions==4.16.0"""


class RknnBackend(NpuBackend):
    name = "rknn"
    precisions = ("fp16", "int8", "mixed")
    left_whole = COMMON_FORMS | {"plain GRU", "plain LSTM", "plain LpNormalization", "mirroring Pad"}
    simulator = "Rockchip's simulator"
    surveyor = "crossdeploy.backends.npu.rknn.operators:survey"
    converter = "crossdeploy.backends.npu.rknn.converter:convert"
    engine = Engine(
        headers=("rknn_api.h",),
        library="librknnrt.so",
        origin="Rockchip's rknn-toolkit2 repository has them in rknpu2/runtime/Linux/librknn_api",
        numbers={"cores": 1},
    )
    input_types = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")
    output_types = ("float32",)
    has_half = True
    reproducible = False
    probe = """[ -e /sys/module/rknpu ] || [ -e /sys/bus/platform/drivers/RKNPU ] && echo present
        grep -ahos 'librknnrt version: [0-9.]*' /usr/lib/librknnrt.so /usr/lib/*/librknnrt.so"""
    without_driver = "boot Rockchip's own kernel, which has the rknpu driver"

    def find_sdk(self, board: Board, store: Store) -> Sdk:
        settings = settings_of(board, self.name)
        version = settings.get("version", _VERSION)
        _check_runtime(settings, version)
        licenses.require(store.home, "rknn", "RKNN toolkit", settings.place, not (store.dry or store.offline))
        wheel = store.folder(Source(pip=f"{_WHEEL}=={version}", place=settings.place), "RKNN toolkit")
        python = store.tool_environment(_REQUIREMENTS.split(), "RKNN toolkit's environment", settings.place)
        pin: Any = store.lock.used.get(f"wheel {_WHEEL}") or wheels.installed_pin(_WHEEL)
        (sha256,) = pin["sha256"].values()
        env = process.tool_environment(
            PYTHONPATH=str(Path(wheel)), PYTHONUTF8="1", PYTHONUNBUFFERED="1", PYTHONWARNINGS="ignore"
        )
        return Sdk(name=_WHEEL, version=version, hash=sha256, argv=(str(python), "-P"), env=env)

    def pin(self, sdk: Sdk) -> dict[str, str]:
        return {
            "version": sdk.version
        }  # the store locks the wheel's hash, which differs with Python's version

    def options(self, job: Job) -> Mapping[str, object]:
        calibration = job.model.calibration
        return {
            "worker": Path(__file__).with_name("worker.py"),
            "requirements": _REQUIREMENTS.split(),
            "config": {
                "target_platform": settings_of(job.board, self.name).get("chip", "rk3588"),
                "quantized_algorithm": "kl_divergence" if calibration.method == "entropy" else "normal",
                "quantized_method": "channel" if calibration.per_channel else "layer",
            },
        }


def _check_runtime(settings: YamlNode, toolkit: str) -> None:
    """A runtime refuses the models of a newer toolkit."""
    versions = {"runtime_version": settings.get("runtime_version", "")}
    if "library" in settings:
        versions["library"] = _version_in(settings["library"].path())
    for key, version in versions.items():
        found = version_tuple(version)
        if found and found < version_tuple(toolkit)[: len(found)]:
            raise settings[key].error(
                f"the runtime {version} is older than {_WHEEL} {toolkit}, and may refuse its models",
                f"use librknnrt.so {toolkit} or later, or set 'backends.rknn.version' to the runtime's",
            )


@functools.cache
def _version_in(library: Path) -> str:
    found = library.is_file() and re.search(rb"librknnrt version: (\d+(?:\.\d+)+)", library.read_bytes())
    return found[1].decode() if found else ""


BACKEND = RknnBackend()
