"""The stages that every target's pipeline has."""

from collections.abc import Callable

import tvm
from tvm import relax, tirx

from crossdeploy.compiler.codegen import guards
from crossdeploy.compiler.codegen.branches import outlined, with_branches
from crossdeploy.compiler.codegen.library import FINISHED, KernelCall, KernelLibrary
from crossdeploy.compiler.codegen.lowering import Lowering
from crossdeploy.compiler.codegen.timing import with_output
from crossdeploy.compiler.frontend.converters.reductions import LOOPS
from crossdeploy.compiler.frontend.layers import layers_of
from crossdeploy.compiler.frontend.loops import turns_of
from crossdeploy.compiler.frontend.outputs import changed_outputs
from crossdeploy.compiler.frontend.reader import RelaxReader
from crossdeploy.compiler.frontend.state import TAKEN
from crossdeploy.compiler.ir.nodes import Node
from crossdeploy.compiler.passes import fusion
from crossdeploy.compiler.passes.attention import join_attention
from crossdeploy.core.errors import UserError
from crossdeploy.model.onnx.values import Unsupported


def use_kernels(
    module: tvm.IRModule,
    library: KernelLibrary,
    lowering: Callable[[list[Node]], Lowering],
    instrument: Callable[[relax.SeqExpr], relax.SeqExpr] | None,
    instrument_sides: Callable[[list[relax.SeqExpr]], list[relax.SeqExpr]] | None = None,
) -> tvm.IRModule:
    """Put calls of our kernels in the place of every operator that they cover.

    An instrument adds a clock to the results. The sides of a final choice are timed in place of the whole.
    """
    module = relax.transform.ToNonDataflow()(module).clone()
    helpers = relax.BlockBuilder()
    turns = turns_of(module)
    layers: dict[relax.Var, str] = {}
    timed: dict[relax.Var, relax.Var] = {}  # for a final choice, the same with its clock

    def rewrite(sequence: relax.SeqExpr) -> relax.SeqExpr:
        bindings = [binding for block in sequence.blocks for binding in block.bindings]
        layers.update(layers_of(module, bindings) | layers)
        reader = RelaxReader(library.traits, library.sizes)
        bindings = with_branches(bindings, sequence.body) if library.traits.branches else bindings
        for binding in bindings:
            value, layer = binding.value, layers.get(binding.var, "")
            if isinstance(value, relax.If):
                var, sides = binding.var, [rewrite(value.true_branch), rewrite(value.false_branch)]
                if instrument_sides and var.name == TAKEN:
                    sides = instrument_sides(sides)
                    fields = [*var.ty.fields, sides[0].body.ty.fields[-1]]
                    var = timed[binding.var] = relax.Var(TAKEN, relax.TupleType(fields))
                branches = [outlined(side, helpers) for side in sides]
                binding = relax.VarBinding(var, relax.If(value.cond, *branches))
                library.calls[var] = KernelCall("if", ())
            elif isinstance(value, relax.TupleGetItem) and value.tuple_value in timed:
                binding = relax.VarBinding(
                    binding.var, relax.TupleGetItem(timed[value.tuple_value], value.index)
                )
            elif isinstance(value, relax.Call) and value.op in turns:
                library.calls[binding.var] = KernelCall("loop", (layer,))
            elif isinstance(binding, relax.VarBinding):
                value = guards.lower(helpers, value, layer, library.reports_errors)
                binding = relax.VarBinding(binding.var, value)
            reader.read(binding, layer)
        reader.define(sequence.body)
        nodes = fusion.live(reader.nodes)
        nodes = join_attention(nodes) if library.traits.joins_attention else nodes
        return relax.SeqExpr([relax.BindingBlock(lowering(nodes).bindings())], sequence.body)

    for var, turn in turns.items():
        if not library.traits.branches:
            cause = "only a CPU runs a loop or a branch whose sizes are decided at run time"
            raise UserError(cause, "build the model for the CPU, or end it earlier with 'outputs'")
        module[var] = relax.Function(turn.params, rewrite(turn.body), turn.ret_ty, turn.is_pure, turn.attrs)
    main = module["main"]
    body, result_type = rewrite(main.body), main.ret_ty
    if timed:
        (taken,) = timed.values()
        clock = relax.TupleGetItem(taken, len(taken.ty.fields) - 1)
        body, result_type = relax.SeqExpr(body.blocks, with_output(body, clock)), relax.AnyType()
    elif instrument:
        body, result_type = instrument(body), relax.AnyType()
    module.update(helpers.get())
    for var, function in library.functions.items():
        module[var] = function
    module["main"] = relax.Function(
        main.params, body, result_type, main.is_pure and not instrument, main.attrs
    )
    return relax.transform.DeadCodeElimination()(relax.transform.Normalize()(module))


def _view(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr:
    """TVM's own reshape is a copy."""
    return relax.op.call_pure_packed("vm.builtin.reshape", call.args[0], call.ty.shape, ty_args=call.ty)


def schedule_the_rest(
    module: tvm.IRModule, schedule: Callable[[tirx.PrimFunc], tirx.PrimFunc]
) -> tvm.IRModule:
    passes = [
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        relax.transform.LegalizeOps(LOOPS | {"relax.reshape": _view}),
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
