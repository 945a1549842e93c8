"""The board's CPU, through TVM and LLVM."""

from __future__ import annotations

from pathlib import Path

from crossdeploy.backends.protocol import Backend, Compiled
from crossdeploy.compiler.tuning.records import records_file
from crossdeploy.core.steps import Built, Step, variant_name
from crossdeploy.model.job import Job


def tvm_arguments(job: Job, backend: str, graph: Built, folder: Path) -> dict[str, object]:
    """Return what every step that compiles through TVM takes. `folder` is the step's own."""
    records = records_file(job.model.file)
    return {
        "model": graph,
        "inputs": job.inputs,
        "facts": job.facts(backend),
        "cpu": job.board.cpu,
        "converters": job.model.converters,
        "passes": job.model.passes,
        "dump_ir": folder.name if job.request.dump_ir else "",
        "tuning": records if records.is_file() else None,
    }


def plan_tvm_survey(job: Job, folder: str, function: str) -> Built:
    """Plan the verdicts of a back end that imports the model through TVM."""
    step = Step(
        verb="convert",
        subject=job.model.name,
        folder=job.folder / folder,
        function=function,
        arguments={"model": job.prepared, "converters": job.model.converters, "passes": job.model.passes},
        in_child=True,
    )
    return step / "operators.json"


class CpuBackend(Backend):
    name = "cpu"
    precisions = ("fp32", "fp16", "int8", "mixed", "int8-weights", "int4-weights")
    takes_open_dimensions = True
    stand_in = "the same kernels"
    timed_step = "crossdeploy.compiler.cpu.timed:compile_timed"

    def survey(self, job: Job) -> Built:
        return plan_tvm_survey(job, "survey-tvm", "crossdeploy.compiler.frontend.loading:survey")

    def compile(self, job: Job, graph: Built, checked: Built) -> Compiled:
        cpu, dump_ir = job.board.cpu, job.request.dump_ir
        variant = variant_name(cpu, graph.step.folder.name, dump_ir)
        folder = job.folder / f"cpu-{job.precision}-{cpu.name}-{variant}"
        step = Step(
            verb="compile",
            subject=f"{job.model.name} for {cpu.name} at {job.precision}",
            folder=folder,
            function="crossdeploy.backends.cpu.compiler:compile_model",
            arguments=tvm_arguments(job, "cpu", graph, folder),
            in_child=True,
            cacheable=not dump_ir,  # only a step that runs says where the IR is
            after=(checked.step,),
        )
        return Compiled(objects=step / "objects", shipped=step / "shipped")


BACKEND = CpuBackend()
