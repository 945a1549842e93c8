"""A back end that another package provides. It turns ONNX into C, which we compile for the board."""

from __future__ import annotations

import inspect
from pathlib import Path

from crossdeploy.backends.protocol import Backend, Compiled
from crossdeploy.core import plugins
from crossdeploy.core.digests import file_digest
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Pinned, Step, variant_name
from crossdeploy.model.job import Job
from crossdeploy.native.runtime import SOURCES
from crossdeploy.native.steps import Recipe
from crossdeploy.native.toolchains import find_tools


class PluginBackend(Backend):
    needs_driver = True  # it may, and does not say

    def __init__(self, name: str) -> None:
        self.name = name
        self._plugin = plugins.load(plugins.BACKENDS, name, "generate")
        declared = dict(inspect.getmembers(self._plugin))
        self.precisions = tuple(declared.get("PRECISIONS", ("fp32",)))
        self.left_whole = frozenset([*declared.get("LEFT_WHOLE", ()), "float weights"])
        self._operators = declared.get("OPERATORS")

    def survey(self, job: Job) -> Built:
        operators = self._operators
        step = Step(
            verb="survey",
            subject=f"{job.model.name} for {self.name}",
            folder=job.folder / f"survey-{self.name}",
            function="crossdeploy.backends.plugin.generation:survey",
            arguments={"model": job.prepared, "operators": None if operators is None else sorted(operators)},
            in_child=True,
        )
        return step / "operators.json"

    def compile(self, job: Job, graph: Built, checked: Built) -> Compiled:
        board, name = job.board, job.model.name
        folder = job.folder / f"{self.name}-{board.name}-{variant_name(graph.step.folder.name)}"
        generated = Step(
            verb="generate",
            subject=f"{name} with {self.name} at {job.precision}",
            folder=folder,
            function="crossdeploy.backends.plugin.generation:generate",
            arguments={
                "backend": self.name,
                "version": [
                    plugins.provider(plugins.BACKENDS, self.name),
                    file_digest(inspect.getfile(self._plugin.generate)),
                ],
                "model": graph,
                "inputs": job.inputs,
                "board": board.facts() | {"backends": {self.name: board.backends[self.name]}},
                "facts": job.facts(self.name),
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
            function="crossdeploy.backends.plugin.objects:compile_sources",
            arguments={
                "generated": generated / "",
                "recipe": Recipe(compiler, job.request.variant),
                "ours": [
                    SOURCES / name
                    for name in ("plugin/adapter.c", "npu/engine_table.h", "include/crossdeploy.h")
                ],
            },
        )
        return Compiled(objects=compiled / "objects")
