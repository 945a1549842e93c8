"""From the importer's Relax module to an executable for one CPU."""

from typing import Any

import tvm
from tvm import relax, te, tirx

from crossdeploy.compiler.codegen.library import Chooser, KernelCall
from crossdeploy.compiler.codegen.loops import build_with_loops
from crossdeploy.compiler.codegen.pipeline import loop_pipeline, schedule_the_rest, use_kernels
from crossdeploy.compiler.codegen.reuse import reuse_objects
from crossdeploy.compiler.codegen.weights_file import WeightsFile
from crossdeploy.compiler.cpu import generic, stopwatch
from crossdeploy.compiler.cpu.lowering import CpuLibrary, CpuLowering
from crossdeploy.compiler.cpu.machine import Machine, describe
from crossdeploy.compiler.frontend.loading import StageHook
from crossdeploy.compiler.ir.tir_sizes import SizeVariables

_LOOP_PIPELINE = "crossdeploy"


def build(module: tvm.IRModule, target: tvm.target.Target, **options: Any) -> relax.VMExecutable:
    """Compile `module` for `target`. The options are those of `lower`."""
    return generate(lower(module, target, **options), target)


def lower(
    module: tvm.IRModule,
    target: tvm.target.Target,
    on_stage: StageHook | None = None,
    *,
    machine: Machine | None = None,
    choose: Chooser | None = None,
    timed: list[KernelCall] | None = None,
    weights: WeightsFile | None = None,
) -> tvm.IRModule:
    """Turn `module` into kernels and calls of them, showing `on_stage` the module after each main stage.

    `choose` overrides the default tilings. With `timed`, the model times its calls (see stopwatch.py),
    and what each of them does is added to that list. With `weights`, only our runtime can load it.
    """
    library = CpuLibrary(machine or describe(target), SizeVariables.of(module), choose)
    library.weights = weights

    def instrument(bodies: list[relax.SeqExpr]) -> list[relax.SeqExpr]:
        assert timed is not None
        bodies, calls = stopwatch.instrument(bodies, library)
        timed.extend(calls)
        return bodies

    instruments = (None, None) if timed is None else (lambda body: instrument([body])[0], instrument)
    stages = {
        "kernels": lambda module: use_kernels(
            module, library, lambda nodes: CpuLowering(nodes, library), *instruments
        ),
        "scheduled": lambda module: schedule_the_rest(module, generic.schedule),
        # These passes fold no constants, so int8 and fp16 weights stay narrow.
        "lowered": lambda module: reuse_objects(
            relax.get_pipeline("default")(weights.take_all(module) if weights else module)
        ),
    }
    with target:
        for name, stage in stages.items():
            module = stage(module)
            if on_stage:
                on_stage(name, module)
    return module


def generate(module: tvm.IRModule, target: tvm.target.Target) -> relax.VMExecutable:
    """Hand a lowered module to LLVM."""
    if not any(isinstance(function, tirx.PrimFunc) for function in module.functions.values()):
        # A model that only passes tensors on has no kernel, and a library without one does not load.
        module, name = module.clone(), f"unused_{target.attrs.get('mcpu', '')}"
        unused = te.create_prim_func([te.compute([1], lambda index: index)])
        module["unused"] = unused.with_attr("global_symbol", name)
    return build_with_loops(module, target, _LOOP_PIPELINE)


tirx.register_tir_pipeline(_LOOP_PIPELINE, loop_pipeline)
