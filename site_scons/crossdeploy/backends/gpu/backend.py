"""What the OpenCL and Vulkan back ends share: the steps that they plan."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from crossdeploy.backends.cpu import plan_tvm_survey, tvm_arguments
from crossdeploy.backends.protocol import Backend, Boundary, Compiled, Observation, Parts, Shell, Site
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.config.board import Board
from crossdeploy.config.source import Source
from crossdeploy.core.errors import UserError
from crossdeploy.core.steps import Built, Pinned, Step, variant_name
from crossdeploy.model.job import Job
from crossdeploy.native.runtime import SOURCES, plan_accelerator
from crossdeploy.provision.store import Store

# Shell patterns.
_LIBRARY_FOLDERS = (
    "/usr/lib/*-linux-gnu*",
    "/usr/lib64",
    "/usr/lib",
    "/usr/local/lib",
    "/vendor/lib64",
    "/system/lib64",
    "/vendor/lib",
    "/system/lib",
)
_GPU_NODES = (
    "/dev/mali*",
    "/dev/kgsl-3d0",
    "/dev/dri/renderD*",
    "/dev/nvidiactl",
    "/dev/galcore",
    "/dev/dxg",
)


@dataclass(frozen=True, kw_only=True)
class GpuBackend(Backend):
    name: str
    title: str
    headers: str  # a conda package
    default_libraries: tuple[str, ...]
    registered: tuple[str, ...]  # shell patterns for the files that tell a loader of drivers
    tools: tuple[str, ...] = ()  # conda packages that compile its kernels
    precisions: tuple[str, ...] = ("fp32", "fp16")

    emulable = False
    needs_driver = True
    stand_in = "CPU kernels"
    timed_step = "crossdeploy.backends.gpu.compiler:compile_timed"

    def survey(self, job: Job) -> Built:
        return plan_tvm_survey(job, "survey-gpu", "crossdeploy.backends.gpu.survey:survey")

    def boundary(self) -> Boundary:
        return Boundary(open_outputs=True)

    def compile(self, job: Job, graph: Built, checked: Built) -> Compiled:
        self._refuse_bundled_libc(job.board)
        gpu, cpu, dump_ir = Gpu.of(job.board, self.name), job.board.cpu, job.request.dump_ir
        variant = variant_name(gpu, cpu, graph.step.folder.name, dump_ir)
        folder = job.folder / f"{self.name}-{job.precision}-{variant}"
        step = Step(
            verb="compile",
            subject=f"{job.model.name} for {self.title} and {cpu.name} at {job.precision}",
            folder=folder,
            function="crossdeploy.backends.gpu.compiler:compile_model",
            arguments={
                **tvm_arguments(job, self.name, graph, folder),
                "splits": job.splits,
                "keep_float": job.model.keep_float,
                "gpu": gpu,
                "tools": _conda(job.store, self.tools, f"{self.title} compiler") if self.tools else None,
            },
            in_child=True,
            cacheable=not dump_ir,  # only a step that runs says where the IR is
            after=(checked.step,),
        )
        return Compiled(objects=step / "objects")

    def parts(self, site: Site) -> Parts:
        self._refuse_bundled_libc(site.board)
        gpu = Gpu.of(site.board, self.name)
        headers = _conda(site.store, [self.headers], f"{self.title} headers")
        names = b"".join(os.fsencode(name) + b"\0" for name in (*self.libraries(site.board), ""))
        settings = {
            "LIBRARIES": ",".join(map(str, names)),
            "WORK_GROUP_SIZE": gpu.work_group_size,
            "LOCAL_MEMORY": gpu.local_memory,
            "MEMORY_LIMIT_MB": site.board.backends[self.name].get("memory_limit_mb", 0),
        }
        library = plan_accelerator(
            site.runtime,
            self.name,
            ["gpu/*.c", "gpu/*.cc", f"{self.name}/*.cc"],
            ["-isystem", headers / "include", ("-ffile-prefix-map=", headers, "=khronos")],
            ["-Xlinker", "--version-script", "-Xlinker", SOURCES / "gpu/exports.map"],
            site.request.launcher,
            [f"-DCD_{name}={value}" for name, value in settings.items()],
        )
        return Parts(libraries=(library,))

    def examine(self, board: Board, device: Shell) -> Iterator[Observation]:
        """Only a built bundle can open a driver, so this looks for its files."""
        level: Literal["absent", "problem"] = "problem" if board.default_backend == self.name else "absent"
        names = self.libraries(board)
        paths = [
            path
            for name in map(shlex.quote, names)
            for path in ([name] if "/" in name else [f"{folder}/{name}" for folder in _LIBRARY_FOLDERS])
        ]

        def existing(patterns: Iterable[str]) -> list[str]:
            return device.shell(
                f'for f in {" ".join(patterns)}; do [ -e "$f" ] && echo "$f"; done; true'
            ).splitlines()

        if not (found := existing(paths)):
            fix = f"install its {self.title} driver, or add the path under backends.{self.name}.libraries"
            yield Observation(level, f"{device.name} has none of {', '.join(names)}", fix)
            return
        text = f"{device.name} has {found[0]}"
        if drivers := [path.rpartition("/")[2] for path in existing(self.registered)]:
            text += f", for {', '.join(drivers)}"
        if existing(_GPU_NODES):
            yield Observation("ok", f"{text}; a bundle's 'model_run --devices' shows the limits")
        else:
            fix = "check that the kernel's GPU driver is loaded; until then only a software renderer can run"
            yield Observation(level, f"{text}, but no GPU under /dev", fix)

    def libraries(self, board: Board) -> Sequence[str]:
        """The drivers that the board's bundles try, in order."""
        return board.backends[self.name].get("libraries", self.default_libraries)

    def _refuse_bundled_libc(self, board: Board) -> None:
        if board.libc.bundled:
            cause = f"{board.name} brings its own C library, into which no {self.title} driver can be loaded"
            raise UserError(cause, "use backend=cpu, or a board file without 'bundled: true'")


def _conda(store: Store, packages: Sequence[str], what: str) -> Pinned:
    folder = store.folder(Source(conda=tuple(packages)), what)
    assert isinstance(folder, Pinned)
    return folder
