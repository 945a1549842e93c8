"""From the importer's Relax module to an executable for one CPU."""

from collections.abc import Callable, Mapping

import tvm
from tvm import relax, tirx

from crossdeploy.compiler.codegen.library import FINISHED, Chooser, Launch, Library
from crossdeploy.compiler.codegen.lowering import Lowering
from crossdeploy.compiler.cpu import generic, stopwatch
from crossdeploy.compiler.cpu.machine import describe
from crossdeploy.compiler.frontend import guards
from crossdeploy.compiler.frontend.layers import layers_of
from crossdeploy.compiler.frontend.outputs import changed_outputs
from crossdeploy.compiler.frontend.reader import Reader
from crossdeploy.compiler.frontend.rules import RULES, Rule
from crossdeploy.model.graph.values import Unsupported

StageHook = Callable[[str, tvm.IRModule], None]
_LOOP_PIPELINE = "crossdeploy"


def build(
    module: tvm.IRModule,
    target: tvm.target.Target,
    on_stage: StageHook | None = None,
    *,
    choose: Chooser | None = None,
    timed: list[Launch] | None = None,
) -> relax.VMExecutable:
    """Compile `module` for `target`, showing `on_stage` the module after each main stage.

    `choose` overrides the default tilings. With `timed`, the model times its calls (see stopwatch.py),
    and what each of them does is added to that list.
    """
    library = Library(describe(target), choose)

    def instrument(body: relax.SeqExpr, layers: dict[relax.Var, str]) -> relax.SeqExpr:
        assert timed is not None
        body, launches = stopwatch.instrument(body, library, layers)
        timed.extend(launches)
        return body

    stages = {
        "kernels": lambda module: use_kernels(
            module, library, RULES, Lowering, None if timed is None else instrument
        ),
        "scheduled": lambda module: schedule_the_rest(module, generic.schedule),
        # These passes fold no constants, so int8 and fp16 weights stay narrow.
        "lowered": relax.get_pipeline("default"),
    }
    with target:
        for name, stage in stages.items():
            module = stage(module)
            if on_stage:
                on_stage(name, module)
    return relax.build(module, target, relax_pipeline=None, tir_pipeline=_LOOP_PIPELINE)


def use_kernels(
    module: tvm.IRModule,
    library: Library,
    rules: Mapping[str, Rule],
    lowering: Callable[..., Lowering],
    instrument: Callable[[relax.SeqExpr, dict[relax.Var, str]], relax.SeqExpr] | None,
) -> tvm.IRModule:
    layers: dict[relax.Var, str] = {}

    def rewrite(sequence: relax.SeqExpr) -> relax.SeqExpr:
        bindings = [binding for block in sequence.blocks for binding in block.bindings]
        layers.update(layers_of(module, bindings))
        reader = Reader(module, library.machine, rules)
        for binding in bindings:
            if isinstance(value := binding.value, relax.If):
                branches = rewrite(value.true_branch), rewrite(value.false_branch)
                binding = relax.VarBinding(binding.var, relax.If(value.cond, *branches))
            elif isinstance(binding, relax.VarBinding):
                value = guards.lower(guard_kernels, value, layers[binding.var], library.reports_errors)
                binding = relax.VarBinding(binding.var, value)
            reader.read(binding, layers[binding.var])
        reader.define(sequence.body)
        return relax.SeqExpr([relax.BindingBlock(lowering(reader.nodes, library).bindings())], sequence.body)

    module = relax.transform.ToNonDataflow()(module).clone()
    guard_kernels = relax.BlockBuilder()
    main = module["main"]
    body, result_type = rewrite(main.body), main.ret_ty
    if instrument:
        body, result_type = instrument(body, layers), relax.AnyType()
    module.update(guard_kernels.get())
    for var, function in library.functions.items():
        module[var] = function
    module["main"] = relax.Function(
        main.params, body, result_type, main.is_pure and not instrument, main.attrs
    )
    return relax.transform.DeadCodeElimination()(relax.transform.Normalize()(module))


def schedule_the_rest(
    module: tvm.IRModule, schedule: Callable[[tirx.PrimFunc], tirx.PrimFunc]
) -> tvm.IRModule:
    passes = [
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        relax.transform.LegalizeOps(),
    ]
    promised = module["main"].ret_ty
    module = tvm.transform.Sequential(passes)(module)
    if change := changed_outputs(module, promised):
        raise Unsupported(change)
    for var, function in module.functions_items():
        if isinstance(function, tirx.PrimFunc) and FINISHED not in function.attrs:
            module[var] = schedule(function)
    return module


def loop_pipeline() -> tuple[tvm.transform.Pass, Callable, Callable]:
    """TVM's fifty passes for its own loops. Ours need only a calling convention, which is far quicker."""
    stock, *finishers = tirx.get_tir_pipeline("default")
    # The VM checks the model's inputs, and we made every other tensor, so our kernels check nothing.
    ours = tvm.transform.Sequential([tirx.transform.MakePackedAPI(), tirx.transform.SkipAssert()])

    @tvm.transform.module_pass(opt_level=0)
    def lower(module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        lowered = tvm.IRModule(attrs=module.attrs)
        for finished, passes in ((True, ours), (False, stock)):
            functions = {var: f for var, f in module.functions_items() if (FINISHED in f.attrs) == finished}
            if functions:
                lowered.update(passes(tvm.IRModule(functions, attrs=module.attrs)))
        return lowered

    return lower, *finishers


tirx.register_tir_pipeline(_LOOP_PIPELINE, loop_pipeline)
