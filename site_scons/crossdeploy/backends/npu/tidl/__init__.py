"""TI's C7x accelerator, through TI's provider for ONNX Runtime."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from crossdeploy.backends.npu.backend import COMMON_FORMS, NpuBackend
from crossdeploy.backends.npu.engine import Engine
from crossdeploy.backends.npu.sdk import Sdk, same_line, settings_of
from crossdeploy.config.board import Board, version_tuple
from crossdeploy.config.nodes import YamlNode
from crossdeploy.core import process
from crossdeploy.core.digests import data_digest, file_digest
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.locations import shown
from crossdeploy.model.job import Job
from crossdeploy.provision.store import Store

_IMPORTER = "tidl_model_import_onnx.so"
_OLDEST = (9, 1)
_SETUP = (
    "clone TI's edgeai-tidl-tools at the tag for your board's SDK, and run its setup.sh;\n"
    "then set 'backends.tidl.sdk' to its tidl_tools folder, and 'backends.tidl.python' to the Python it used"
)


class TidlBackend(NpuBackend):
    name = "tidl"
    precisions = ("int8", "fp16", "mixed")
    left_whole = COMMON_FORMS
    simulator = "TI's emulation"
    surveyor = "crossdeploy.backends.npu.tidl.operators:survey"
    converter = "crossdeploy.backends.npu.tidl.converter:convert"
    engine = Engine(
        headers=("onnxruntime_c_api.h", "tidl_provider_factory.h"),
        library="libonnxruntime.so",
        origin="the board's file system has them in /usr/include/onnxruntime and /usr/lib",
        shared=("onnxruntime",),
    )
    input_types = output_types = ()
    probe = """ls /usr/lib/libvx_tidl_rt.so* >/dev/null && echo present
        ls /usr/lib/libtivision_apps.so.*.*"""
    without_driver = "boot TI's Edge AI image, which has the C7x firmware and libvx_tidl_rt.so"

    def find_sdk(self, board: Board, store: Store) -> Sdk:
        settings = settings_of(board, self.name)
        tools = _tools_folder(settings)
        version = settings.get("version") or _version_of(tools, settings)
        if version_tuple(version) < _OLDEST:
            cause = f"the TIDL tools are {version}, and their ONNX Runtime reads no opset after 12"
            raise UserError(cause, "use Processor SDK 9.1 or later, and its tools", settings.place)
        if "runtime_version" in settings and not same_line(
            version, firmware := settings.get("runtime_version")
        ):
            raise settings["runtime_version"].error(
                f"the TIDL tools are {version}, and the firmware {firmware} would refuse their models",
                "use tools whose first two numbers are the firmware's, or update the firmware",
            )
        programs = sorted(file for file in tools.iterdir() if file.suffix in (".so", ".out", ".cfg"))
        env = process.tool_environment(
            SOC=settings.get("chip", "am68pa"),
            TIDL_TOOLS_PATH=str(tools),
            LD_LIBRARY_PATH=os.pathsep.join(map(str, (tools, tools.parent.parent / "osrt_deps"))),
            TIDL_RT_ONNX_VARDIM="1",  # as on the board
            PYTHONUNBUFFERED="1",
        )
        return Sdk(
            name="TIDL",
            version=version,
            hash=data_digest([(file.name, file_digest(file)) for file in programs if file.is_file()]),
            argv=(_python(settings),),
            env=env,
        )

    def options(self, job: Job) -> Mapping[str, object]:
        settings = settings_of(job.board, self.name)
        firmware = settings.get("runtime_version", "")
        return {
            "worker": Path(__file__).with_name("worker.py"),
            "chip": settings.get("chip", "am68pa"),
            # A Processor SDK's version has dots. TI writes a firmware patch's with underscores.
            "patch": firmware if "_" in firmware else "",
            "deny_operators": job.model.tidl.deny_operators,
            "deny_layers": job.model.tidl.deny_layers,
        }

    def is_stated(self, found: str, stated: str) -> bool:
        return same_line(found, stated)


def _tools_folder(settings: YamlNode) -> Path:
    given = (
        settings["sdk"]
        if "sdk" in settings
        else YamlNode("${TIDL_TOOLS_PATH}", settings.place, settings.folder)
    )
    try:
        tools = given.path()
    except Unavailable as error:
        raise Unavailable(f"TI's TIDL tools are not set up: {error.cause}", _SETUP, given.place) from None
    if not (tools / _IMPORTER).is_file():
        raise given.error(f"there is no {_IMPORTER} in {shown(tools)}", _SETUP)
    if re.search(r"[^\w/.+@:,=-]", str(tools)):
        cause = f"TI's tools give their own path to a shell, which would misread {tools}"
        raise given.error(cause, "move them to a folder without spaces or such characters")
    return tools


def _version_of(tools: Path, settings: YamlNode) -> str:
    """The tools carry no version file, but the script that downloaded them names the release."""
    for root in tools.parents[:3]:
        for script in filter(Path.is_file, (root / "setup.sh", root / "scripts/setup/setup.sh")):
            if found := re.search(r"^\s*REL=\D*(\d+(?:_\d+){3})", script.read_text(errors="replace"), re.M):
                return found[1]
    fix = "set 'backends.tidl.version' to their release, such as 11_00_06_00"
    raise UserError(
        f"nothing beside {shown(tools)} tells the version of these TIDL tools", fix, settings.place
    )


def _python(settings: YamlNode) -> str:
    name = str(settings["python"].path()) if "python" in settings else "python3"
    if not (found := shutil.which(name)):
        raise UserError(f"there is no program {name}", _SETUP, settings.place)
    return found


BACKEND = TidlBackend()
