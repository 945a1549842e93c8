"""A back end that another package provides. It turns ONNX into C, which we compile for the board."""

from __future__ import annotations

import inspect
from pathlib import Path

from crossdeploy.core import plugins
from crossdeploy.core.digests import file_digest
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Pinned, Step, variant_name
from crossdeploy.model.backends import Job
from crossdeploy.native.runtime import SOURCES
from crossdeploy.native.steps import Recipe
from crossdeploy.native.toolchains import find_tools


class OutsideBackend:
    def __init__(self, name: str) -> None:
        self._name = name
        self._plugin = plugins.load(plugins.BACKENDS, name, "generate")
        self.precisions = tuple(getattr(self._plugin, "PRECISIONS", ("fp32",)))

    def survey(self, job: Job) -> Built:
        operators = getattr(self._plugin, "OPERATORS", None)
        step = Step(
            verb="survey",
            subject=f"{job.model.name} for {self._name}",
            folder=job.folder / f"survey-{self._name}",
            function="crossdeploy.model.backends.outside.generation:survey",
            arguments={"model": job.prepared, "operators": None if operators is None else sorted(operators)},
            in_child=True,
        )
        return step / "operators.json"

    def compile(self, job: Job, graph: Built, checked: Built) -> Built:
        board, name = job.board, job.model.name
        folder = job.folder / f"{self._name}-{board.name}-{variant_name(graph.step.folder.name)}"
        generated = Step(
            verb="generate",
            subject=f"{name} with {self._name} at {job.precision}",
            folder=folder,
            function="crossdeploy.model.backends.outside.generation:generate",
            arguments={
                "backend": self._name,
                "version": [
                    plugins.provider(plugins.BACKENDS, self._name),
                    file_digest(inspect.getfile(self._plugin.generate)),
                ],
                "model": graph,
                "inputs": job.inputs,
                "board": board.facts() | {"backends": {self._name: board.backends[self._name]}},
                "facts": job.facts(self._name),
                "place": Pinned(Path(shown(job.model.file)), ""),
            },
            in_child=True,
            after=(checked.step,),
        )
        compiler = find_tools(job.catalog, job.store, board).user
        compiled = Step(
            verb="compile",
            subject=f"{name} ({board.arch.name}, {compiler.name})",
            folder=folder.with_name(f"{folder.name}-{job.request.variant}"),
            function="crossdeploy.model.backends.outside.objects:compile_sources",
            arguments={
                "generated": generated / "",
                "recipe": Recipe(compiler, job.request.variant),
                "ours": [
                    SOURCES / name
                    for name in ("outside/adapter.c", "npu/engine_table.h", "include/crossdeploy.h")
                ],
            },
        )
        return compiled / "objects"
