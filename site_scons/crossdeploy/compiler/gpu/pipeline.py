"""From the importer's Relax module to object files that launch kernels on a GPU, and hold them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tvm
from tvm import relax, tirx

from crossdeploy.compiler.codegen.guards import SIZE_GUARD
from crossdeploy.compiler.codegen.library import FINISHED, Chooser, KernelCall
from crossdeploy.compiler.codegen.llvm import export_objects
from crossdeploy.compiler.codegen.pipeline import loop_pipeline, schedule_the_rest, use_kernels
from crossdeploy.compiler.codegen.timing import calls_of, with_output
from crossdeploy.compiler.frontend.loading import StageHook, stage_writer
from crossdeploy.compiler.frontend.random_numbers import takes_seed
from crossdeploy.compiler.gpu import generic
from crossdeploy.compiler.gpu.joining import joined
from crossdeploy.compiler.gpu.kernels import loops
from crossdeploy.compiler.gpu.kernels.index import Untranslatable
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.compiler.gpu.lowering import GpuLibrary, GpuLowering
from crossdeploy.compiler.gpu.program import Program, with_import
from crossdeploy.compiler.ir.tir_sizes import SizeVariables

_LOOP_PIPELINE = "crossdeploy-gpu"
_LAUNCH_TAGS = "tirx.kernel_launch_params"


@dataclass(frozen=True)
class GpuExecutable:
    executable: relax.VMExecutable
    program: Program
    host: tvm.target.Target

    def export(self, out: Path, tools: Path | None) -> None:
        """`tools` is the folder of glslang and SPIRV-Tools, which only Vulkan needs."""

        def embed(module: Any, is_system_library: bool, prefix: str, workspace: str) -> str:
            data = tvm.get_global_func("runtime.ModulePackImportsToTensor")(module).numpy()
            blob = with_import(data, self.program.module(tools)) if self.program.kernels else data.tobytes()
            file = str(Path(workspace, "data.o"))
            tvm.get_global_func("codegen.codegen_blob")(blob, False, str(self.host), "").write_to_file(file)
            return file

        export_objects(self.executable, out, fpack_imports=embed)


def build(
    modules: Sequence[tvm.IRModule],
    gpu: Gpu,
    host: tvm.target.Target,
    on_stage: StageHook | None = None,
    *,
    choose: Chooser | None = None,
    timed: list[list[KernelCall]] | None = None,
) -> GpuExecutable:
    """Make each module's `main` a function of one executable, in which they share kernels and weights.

    `choose` is as for a CPU. With `timed`, a function's last output is each call's microseconds, and its
    calls are added to that list.
    """
    if any(map(takes_seed, modules)):
        raise Untranslatable("it draws random numbers, which only the CPU does")
    limits = {"max_num_threads": gpu.threads, "max_threads_per_block": gpu.threads}
    target = tvm.target.Target({"kind": gpu.api, **limits}, host=host)
    library = GpuLibrary(gpu, SizeVariables.of(modules[0]), choose)

    def instrument(body: relax.SeqExpr) -> relax.SeqExpr:
        assert timed is not None
        calls = calls_of(body, library)
        timed.append(list(calls.values()))
        return _with_stopwatch(body, set(calls), gpu.api)

    stages = {
        "kernels": lambda module: use_kernels(
            module, library, lambda nodes: GpuLowering(nodes, library), None if timed is None else instrument
        ),
        "scheduled": lambda module: schedule_the_rest(
            module, lambda function: generic.schedule(function, min(gpu.threads, 64))
        ),
    }
    on_stage, scheduled = on_stage or stage_writer(None), []
    with host:  # for a GPU, TVM would choose scans whose work-groups ignore the board's limits
        for module in modules:
            library.sizes = SizeVariables.of(module)
            for name, stage in stages.items():
                module = stage(module)
                on_stage(name, module)
            scheduled.append(module)
        module = relax.get_pipeline("default")(_with_extras(joined(scheduled, library.functions)))
        on_stage("lowered", module)
    tirx.register_tir_pipeline(_LOOP_PIPELINE, lambda: _loop_pipeline(library.program))
    with tvm.transform.PassContext(config={"tirx.disable_vectorize": True}):
        executable = relax.build(module, target, relax_pipeline=None, tir_pipeline=_LOOP_PIPELINE)
    return GpuExecutable(executable, library.program, host)


def _with_extras(module: tvm.IRModule) -> tvm.IRModule:
    module = module.clone()
    # The virtual machine holds on to its latest result, until it is given another.
    nothing = relax.Function([], relax.Tuple([]), relax.TupleType([]))
    module["forget_outputs"] = nothing.with_attr("global_symbol", "forget_outputs")
    # A model that only passes tensors on has no function, and a library without one does not load.
    attributes = {"global_symbol": "unused", "tirx.is_host_func": True, FINISHED: True}
    module["unused"] = tirx.PrimFunc([], tirx.Evaluate(0)).with_attrs(attributes)
    return module


def _with_stopwatch(body: relax.SeqExpr, calls: set[relax.Var], api: str) -> relax.SeqExpr:
    def ask(verb: str, ty: Any = None) -> relax.VarBinding:
        ty = ty or relax.AnyType()
        call = relax.Call(relax.ExternFunc(f"crossdeploy.{api}.stopwatch.{verb}"), [], ty_args=[ty])
        return relax.VarBinding(relax.Var(verb, ty), call)

    bindings = [ask("start")]
    for binding in (binding for block in body.blocks for binding in block.bindings):
        bindings += [binding, ask("mark")] if binding.var in calls else [binding]
    bindings.append(ask("read", relax.TensorType([len(calls)], "float64")))
    return relax.SeqExpr([relax.BindingBlock(bindings)], with_output(body, bindings[-1].var))


def _trusting_guards(module: tvm.IRModule) -> tvm.IRModule:
    """A guard of sizes runs on the CPU, and would refuse its unused result for being the GPU's tensor."""
    guards = {var: function for var, function in module.functions_items() if SIZE_GUARD in function.attrs}
    module.update(tirx.transform.SkipAssert()(tvm.IRModule(guards)))
    return module


def _loop_pipeline(program: Program) -> tuple[tvm.transform.Pass, Callable, Callable]:
    """Lower as for a CPU, then move the device's functions into `program`, so TVM generates none."""
    lower, finish_host, finish_device = loop_pipeline()

    @tvm.transform.module_pass(opt_level=0)
    def take_kernels(module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        lowered = _trusting_guards(lower(module))
        functions = dict(sorted(lowered.functions_items(), key=lambda item: item[0].name_hint))
        for var in [var for var, function in functions.items() if _LAUNCH_TAGS in function.attrs]:
            kernel = functions.pop(var)
            try:
                loops.emit(program.add(var.name_hint, list(map(str, kernel.attrs[_LAUNCH_TAGS]))), kernel)
            except Untranslatable as error:
                raise Untranslatable(f"{var.name_hint.partition('_kernel')[0]}: {error}") from None
        return tvm.IRModule(functions, attrs=module.attrs)

    return take_kernels, finish_host, finish_device
