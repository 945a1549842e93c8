"""AXERA's NPUs, through Pulsar2 and, on the board, AXCL."""

from __future__ import annotations

import functools
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from crossdeploy.backends.npu.backend import COMMON_FORMS, NpuBackend
from crossdeploy.backends.npu.engine import Engine
from crossdeploy.backends.npu.sdk import Sdk, settings_of
from crossdeploy.config.board import Board, version_tuple
from crossdeploy.core import process
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.model.job import Job
from crossdeploy.provision.store import Store

_SETUP = (
    "unpack AXERA's Pulsar2 package, and set 'backends.pulsar2.command' to its bin/pulsar2;\n"
    "or set that key to the command that starts AXERA's container, as docs/npu.md shows"
)
_METHODS = {"minmax": "MinMax", "percentile": "Percentile", "entropy": "KL"}
_START_SECONDS = 300


class Pulsar2Backend(NpuBackend):
    name = "pulsar2"
    precisions = ("int8", "fp16", "mixed")
    left_whole = COMMON_FORMS | {"plain LSTM", "plain LpNormalization"}
    simulator = "AXERA's simulator"
    surveyor = "crossdeploy.backends.npu.pulsar2.operators:survey"
    converter = "crossdeploy.backends.npu.pulsar2.converter:convert"
    engine = Engine(
        headers=("axcl.h",),
        library="libaxcl_rt.so",
        origin="AXERA's axclhost package has them in /usr/include/axcl and /usr/lib/axcl",
    )
    input_types = ("float32", "uint8", "int8", "uint16", "int16", "int32")
    output_types = ("float32",)
    probe = """[ -e /dev/axcl_host ] && echo present
        PATH=$PATH:/usr/bin/axcl LD_LIBRARY_PATH=/usr/lib/axcl axcl-smi | grep AXCL-SMI"""
    without_driver = "install AXERA's axclhost package, and check that lspci lists the card"

    def find_sdk(self, board: Board, store: Store) -> Sdk:
        settings = settings_of(board, self.name)
        command = list(settings.get("command", ["pulsar2"]))
        if "/" in command[0]:
            command[0] = str(settings["command"][0].path())
        if not shutil.which(command[0]):
            if "command" in settings:
                raise settings["command"].error(f"there is no program {command[0]}", _SETUP)
            raise Unavailable("AXERA's Pulsar2 is not set up", _SETUP, settings.place)
        version, commit = _ask_version(tuple(command))
        newest = settings.get("newest_compiler", "")
        if version_tuple(version)[: len(version_tuple(newest))] > version_tuple(newest):
            raise settings["newest_compiler"].error(
                f"Pulsar2 is {version}, and the card's firmware takes models up to {newest}",
                "use that Pulsar2, or update the firmware and this key",
            )
        return Sdk(name="Pulsar2", version=version, hash=commit, argv=tuple(command))

    def options(self, job: Job) -> Mapping[str, object]:
        settings = settings_of(job.board, self.name)
        return {
            "chip": settings.get("chip", "AX650"),
            "cores": settings.get("cores", 1),
            "method": _METHODS[job.model.calibration.method],
        }


def in_folder(command: Sequence[str], folder: Path) -> list[str]:
    return [word.replace("{folder}", str(folder)) for word in command]


@functools.cache
def _ask_version(command: tuple[str, ...]) -> tuple[str, str]:
    """Asked on every run: an image's tag may come to mean another image."""
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        argv = [*in_folder(command, Path(scratch)), "version"]
        result = process.run(argv, env=os.environ, cwd=Path(scratch), timeout=_START_SECONDS, fix=_SETUP)
    found = dict(re.findall(r"^(version|commit): *(\S+)", result.stdout, re.MULTILINE))
    if len(found) < 2:
        printed = process.tail(result.stdout + result.stderr)
        raise UserError(f"'pulsar2 version' printed no version and commit\n{printed}".rstrip(), _SETUP)
    return found["version"], found["commit"]


BACKEND = Pulsar2Backend()
