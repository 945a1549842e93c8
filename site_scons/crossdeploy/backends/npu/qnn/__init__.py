"""Qualcomm's Hexagon NPUs, through Qualcomm's provider for ONNX Runtime."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from crossdeploy.backends.npu.backend import COMMON_FORMS, NpuBackend
from crossdeploy.backends.npu.engine import Engine, plan_library
from crossdeploy.backends.npu.qnn import libraries
from crossdeploy.backends.npu.sdk import Sdk, TimeLimit, settings_of
from crossdeploy.backends.protocol import Observation, Parts, Shell, Site
from crossdeploy.config.board import Board, version_tuple
from crossdeploy.core import process
from crossdeploy.core.errors import Unavailable
from crossdeploy.core.locations import installed_version
from crossdeploy.core.steps import Built, Pinned, Step, variant_name
from crossdeploy.model.job import Job
from crossdeploy.provision.store import Store

# The compiler goes by the chip's number, and with none ignores the Hexagon's version. These are the SM7325,
# and the Snapdragon 8 Gen 1, Gen 2, Gen 3, Elite and Elite Gen 5.
_SOC_MODELS = {68: 35, 69: 36, 73: 43, 75: 57, 79: 69, 81: 87}
_FIRST_WITH_HALF = 69
_SURVEY_SECONDS = 3600


class QnnBackend(NpuBackend):
    name = "qnn"
    precisions = ("int8", "fp16", "mixed")
    left_whole = COMMON_FORMS | {"plain LpNormalization", "mirroring Pad"}
    simulator = "Qualcomm's emulator"
    surveyor = "crossdeploy.backends.npu.qnn.operators:survey"
    converter = "crossdeploy.backends.npu.qnn.converter:convert"
    engine = Engine(headers=(), library="libonnxruntime.so", origin="", shared=("onnxruntime",))
    input_types = output_types = ()
    has_half = True
    probe = """[ -e /dev/fastrpc-cdsp ] || [ -e /dev/fastrpc-cdsp-secure ] || [ -e /dev/adsprpc-smd ] &&
        ls /usr/lib/libcdsprpc.so /usr/lib/*/libcdsprpc.so /vendor/lib64/libcdsprpc.so | grep -q . &&
        echo present"""
    without_driver = "boot an image with the FastRPC driver, the Hexagon's firmware and libcdsprpc.so"

    def find_sdk(self, board: Board, store: Store) -> Sdk:
        folder = libraries.compiler(store, settings_of(board, self.name).place)
        env = process.tool_environment(QNN_LIBRARIES=str(folder.path), ORT_DISABLE_TELEMETRY="1")
        return Sdk(
            name=libraries.WHEEL,
            version=libraries.VERSION,
            hash=libraries.COMPILER_SHA256,
            argv=(sys.executable, "-P", "-u"),
            env=env,
        )

    def options(self, job: Job) -> Mapping[str, object]:
        settings, calibration = settings_of(job.board, self.name), job.model.calibration
        version = settings.get("htp_arch")
        if job.precision == "fp16" and version < _FIRST_WITH_HALF:
            raise settings["htp_arch"].error(f"a Hexagon v{version} has no fp16", "use int8 or mixed")
        return {
            "worker": Path(__file__).with_name("worker.py"),
            "onnxruntime": installed_version("onnxruntime"),
            "provider": {
                "htp_arch": str(version),
                "soc_model": str(settings.get("soc_model", _SOC_MODELS[version])),
            },
            "method": calibration.method,
            "percentile": calibration.percentile,
            "per_channel": calibration.per_channel,
        }

    def survey(self, job: Job) -> Built:
        """Qualcomm's compiler is asked. Without it, `inspect` can still say what no NPU takes."""
        options, sdk = self.options(job), None
        with contextlib.suppress(Unavailable):
            sdk = self.find_sdk(job.board, job.store)
        folder = job.folder / f"survey-{self.name}-{job.precision}-{variant_name(sdk, options)}"
        step = Step(
            verb="survey",
            subject=f"{job.model.name} for {self.name} at {job.precision}",
            folder=folder,
            function=self.surveyor,
            arguments={
                "subject": self.subject(job),
                "sdk": sdk,
                "options": options,
                "quantises": job.precision != "fp16",
                "log": Pinned(folder.with_name(f"{folder.name}.log"), ""),
                "limit": TimeLimit(settings_of(job.board, self.name).get("time_limit", _SURVEY_SECONDS)),
            },
            in_child=True,
        )
        return step / "operators.json"

    def as_needed(self, board: Board) -> Board:
        if board.libc.kind != "glibc" or board.libc.bundled:
            return dataclasses.replace(board, system_libraries=(*board.system_libraries, libraries.DRIVER))
        libc = board.libc
        if board.cpu.name == "native" and version_tuple(libc.version) < version_tuple(libraries.GLIBC):
            libc = dataclasses.replace(libc, version=libraries.GLIBC)  # or its compiler would not run here
        names = dict.fromkeys((*board.system_libraries, *libraries.ON_THE_BOARD))
        return dataclasses.replace(board, libc=libc, system_libraries=tuple(names))

    def parts(self, site: Site) -> Parts:
        sdk, settings = self._pinned_sdk(site.board, site.store), settings_of(site.board, self.name)
        facts = {"npu": {"compiler": {"name": sdk.name, **sdk.pin()}, "htp_arch": settings.get("htp_arch")}}
        if missing := libraries.missing(site.board, settings):
            return Parts(facts=facts | {"model_only": missing})
        runtime, parts = libraries.for_board(site.board, settings, site.store)
        headers = libraries.plan_headers(site.store, site.request.build_dir)
        engine = plan_library(self.name, self.engine, settings, site, [headers], runtime)
        return dataclasses.replace(parts, libraries=(engine,), facts=facts)

    def examine(self, board: Board, device: Shell) -> Iterator[Observation]:
        if missing := libraries.missing(board, settings_of(board, self.name)):
            yield Observation("absent", "its bundles would be model-only", missing)
        if board.arch.name == "x86_64":
            yield Observation("ok", "its bundles run in Qualcomm's emulator, which needs no driver")
        elif device.shell(f"exec 2>/dev/null\n{self.probe}\ntrue").startswith("present"):
            yield Observation("ok", f"{device.name} has the NPU's driver")
        else:
            yield Observation("absent", f"{device.name} has no driver for this NPU", self.without_driver)


BACKEND = QnnBackend()
