"""The steps that compile a model for one GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm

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
from crossdeploy.model.onnx.values import Unsupported
from crossdeploy.model.user_code import local_imports


def _build(name: str, module: tvm.IRModule, gpu: Gpu, *more: Any, **options: Any) -> pipeline.GpuExecutable:
    try:
        return pipeline.build(module, gpu, *more, **options)
    except Exception as error:
        if terminal.verbose:
            raise
        fix = "cut the graph before that operator with 'outputs', or use backend=cpu; verbose=1 shows more"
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
    on_stage = stage_writer(out / "ir" if dump_ir else None)
    module, outputs = to_relax(model, converters, passes, on_stage)
    host, picks = llvm_target(cpu), Picks.recorded(tuning, Scope(gpu.scope, str(facts["precision"])))
    compiled = _build(str(facts["name"]), module, gpu, host, on_stage, choose=picks)
    (out / "objects").mkdir()
    compiled.export(out / "objects", tools)
    processor = {"name": str(host.attrs["mcpu"]), "features": cpu_features(host)}
    write_json(
        out / "objects/description.json",
        {**facts, "cpu": processor, "inputs": read_json(inputs), "outputs": outputs},
    )
    if dump_ir:
        for name, text in compiled.program.sources().items():
            (out / "ir" / name).write_text(text, encoding="ascii")
        terminal.announce("keep", f"the IR and the kernels' source in {shown(out.parent / dump_ir / 'ir')}")
    return local_imports() + picks.report()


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
    calls: list[KernelCall] = []
    (out / "objects").mkdir()
    _build(name, module, gpu, llvm_target(cpu), choose=picks, timed=calls).export(out / "objects", tools)
    write_timed(out, description, {"shape": [len(calls)], "dtype": "float64"}, calls, picks.offered)
