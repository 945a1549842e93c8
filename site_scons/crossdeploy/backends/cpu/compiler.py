"""The step that compiles a model for one CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm import te

from crossdeploy.compiler.codegen.data_object import MOST_IN_A_LIBRARY, export_with_weights
from crossdeploy.compiler.codegen.llvm import cpu_features, llvm_target
from crossdeploy.compiler.codegen.weights_file import WeightsFile
from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.frontend.loading import StageHook, stage_writer, to_relax
from crossdeploy.compiler.frontend.random_numbers import takes_seed
from crossdeploy.compiler.frontend.state import described_state
from crossdeploy.compiler.tuning.records import Picks, Scope
from crossdeploy.config.architectures import ARCHITECTURES, Cpu
from crossdeploy.config.model import Function
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.core.locations import shown
from crossdeploy.model.onnx.reading import refuse_more_weights
from crossdeploy.model.onnx.values import Unsupported
from crossdeploy.model.user_code import local_imports

_HALF_ARITHMETIC = "fullfp16"  # the CPU feature with which fp16 is computed, and not just stored


def build(
    name: str,
    module: tvm.IRModule,
    target: tvm.target.Target,
    on_stage: StageHook,
    picks: Picks | None = None,
    weights: WeightsFile | None = None,
) -> Any:
    try:
        executable = pipeline.build(module, target, on_stage, choose=picks, weights=weights)
        if any(part.kind == "llvm" for part in executable.mod.imports):
            return executable
        return pipeline.build(_with_a_kernel(module), target, weights=weights)
    except OSError:
        raise  # the weights are written meanwhile, and the disk may be full
    except Exception as error:
        if terminal.verbose:
            raise
        fix = "cut the graph with 'outputs' to find the operator, and please report it; verbose=1 shows more"
        detail = f": {error}" if isinstance(error, Unsupported) else ""
        raise UserError(f"TVM cannot compile the model{detail}", fix, f"model {name}") from None


def _with_a_kernel(module: tvm.IRModule) -> tvm.IRModule:
    """A model that only passes tensors on has no kernel, and a library without one does not load."""
    module = module.clone()
    unused = te.create_prim_func([te.compute([1], lambda index: index)])
    module["unused"] = unused.with_attr("global_symbol", "unused")
    return module


def compile_model(
    out: Path,
    *,
    model: Path,
    inputs: Path,
    facts: Mapping[str, object],
    cpu: Cpu,
    converters: Mapping[str, Function],
    passes: Sequence[Function],
    dump_ir: str,
    tuning: Path | None = None,
) -> list[Path]:
    """`dump_ir` is empty, or the name that the step's folder will have."""
    if ARCHITECTURES[cpu.arch].bits == 32:
        fix = "use a lower precision, or a 64-bit board"
        refuse_more_weights(model, MOST_IN_A_LIBRARY, "a 32-bit board", fix)
    on_stage = stage_writer(out / "ir" if dump_ir else None)
    module, outputs = to_relax(model, converters, passes, on_stage)
    facts = {**facts, "random": True} if takes_seed(module) else facts
    facts = {**facts, "state": state} if (state := described_state(module)) else facts
    target = llvm_target(cpu)
    picks = Picks.recorded(tuning, Scope(str(target.attrs["mcpu"]), str(facts["precision"])))
    objects, shipped = out / "objects", out / "shipped"
    objects.mkdir()
    shipped.mkdir()
    weights = WeightsFile(shipped / f"{facts['name']}.weights")
    executable = build(str(facts["name"]), module, target, on_stage, picks, weights)
    export_with_weights(executable, weights, objects)
    processor = {"name": str(target.attrs["mcpu"]), "features": cpu_features(target)}
    write_json(
        objects / "description.json",
        {**facts, "cpu": processor, "inputs": read_json(inputs), "outputs": outputs},
    )
    if facts["precision"] == "fp16" and _HALF_ARITHMETIC not in processor["features"]:
        gain = "the weights take half the space, and it computes in fp32, at about the same speed"
        terminal.announce("note", f"{processor['name']} has no fp16 arithmetic that we use: {gain}")
    if dump_ir:
        terminal.announce("keep", f"the IR of each stage in {shown(out.parent / dump_ir / 'ir')}")
    return local_imports() + picks.report()
