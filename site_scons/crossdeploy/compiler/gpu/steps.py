"""The steps that compile a model for one GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm

from crossdeploy.compiler.codegen.data_object import MOST_IN_A_LIBRARY
from crossdeploy.compiler.codegen.library import KernelCall
from crossdeploy.compiler.codegen.llvm import cpu_features, llvm_target
from crossdeploy.compiler.codegen.timing import write_timed
from crossdeploy.compiler.frontend.loading import stage_writer, to_relax
from crossdeploy.compiler.gpu import pipeline
from crossdeploy.compiler.gpu.kernels.index import Untranslatable
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.compiler.tuning.records import Picks, Scope
from crossdeploy.config.architectures import Cpu
from crossdeploy.config.model import Function
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.core.locations import shown
from crossdeploy.model.onnx.reading import refuse_more_weights
from crossdeploy.model.onnx.values import Unsupported
from crossdeploy.model.user_code import local_imports


def build(
    name: str, modules: Sequence[tvm.IRModule], gpu: Gpu, *more: Any, **options: Any
) -> pipeline.GpuExecutable:
    try:
        return pipeline.build(modules, gpu, *more, **options)
    except Exception as error:
        if terminal.verbose:
            raise
        fix = "name that layer in 'keep_on_cpu', or use backend=cpu; verbose=1 shows more"
        detail = f": {error}" if isinstance(error, Unsupported | Untranslatable) else ""
        cause = f"the {gpu.api} back end cannot compile the model{detail}"
        raise UserError(cause, fix, f"model {name}") from None


def compile_model(
    out: Path,
    *,
    model: Path,
    inputs: Path,
    facts: Mapping[str, object],
    cpu: Cpu,
    gpu: Gpu,
    tools: Path | None,
    converters: Mapping[str, Function],
    passes: Sequence[Function],
    dump_ir: str,
    tuning: Path | None,
) -> list[Path]:
    """`dump_ir` is empty, or the name that the step's folder will have."""
    refuse_more_weights(model, MOST_IN_A_LIBRARY, "a GPU", "use a lower precision, or backend=cpu")
    on_stage = stage_writer(out / "ir" if dump_ir else None)
    module, outputs = to_relax(model, converters, passes, on_stage)
    host, picks = llvm_target(cpu), Picks.recorded(tuning, Scope(gpu.scope, str(facts["precision"])))
    compiled = build(str(facts["name"]), [module], gpu, host, on_stage, choose=picks)
    (out / "objects").mkdir()
    compiled.export(out / "objects", tools)
    processor = {"name": str(host.attrs["mcpu"]), "features": cpu_features(host)}
    write_json(
        out / "objects/description.json",
        {**facts, "cpu": processor, "inputs": read_json(inputs), "outputs": outputs},
    )
    keep_sources(out, compiled, dump_ir)
    return local_imports() + picks.report()


def keep_sources(out: Path, compiled: pipeline.GpuExecutable, dump_ir: str) -> None:
    if dump_ir:
        for name, text in compiled.program.sources().items():
            (out / "ir" / name).write_text(text, encoding="ascii")
        terminal.announce("keep", f"the IR and the kernels' source in {shown(out.parent / dump_ir / 'ir')}")


def compile_timed(
    out: Path,
    *,
    model: Path,
    description: Path,
    cpu: Cpu,
    gpu: Gpu,
    tools: Path | None,
    converters: Mapping[str, Function],
    passes: Sequence[Function],
    tilings: Mapping[str, str],
) -> None:
    """The same model, with one more output: the GPU's own time for each call."""
    module, _ = to_relax(model, converters, passes, stage_writer(None))
    picks, name = Picks(tilings), read_json(description)["name"]
    timed: list[list[KernelCall]] = []
    (out / "objects").mkdir()
    build(name, [module], gpu, llvm_target(cpu), choose=picks, timed=timed).export(out / "objects", tools)
    (calls,) = timed
    write_timed(
        out, read_json(description), {"shape": [len(calls)], "dtype": "float64"}, calls, picks.offered
    )
