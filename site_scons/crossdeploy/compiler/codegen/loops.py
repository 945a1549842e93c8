"""Writes the virtual machine's code for loops. It can jump backwards, though Relax cannot say so."""

import tvm
from tvm import relax
from tvm.relax import vm_build

from crossdeploy.compiler.frontend.loops import CARRIED, turns_of


def build_with_loops(
    module: tvm.IRModule, target: tvm.target.Target, tir_pipeline: str
) -> relax.VMExecutable:
    """As `relax.build`, for a module that is lowered already."""
    if not (turns := turns_of(module)):
        return relax.build(module, target, relax_pipeline=None, tir_pipeline=tir_pipeline)
    code, module = relax.ExecBuilder(), module.clone()
    for var, function in turns.items():
        # Calls go by the variable's name, and the function's code by its symbol. The loop comes between.
        turn = f"{var.name_hint}_turn"
        module[var] = function.with_attr("global_symbol", turn)
        _write_loop(code, var.name_hint, turn, len(function.params), int(function.attrs[CARRIED]))
    kernels = vm_build._filter_tir(vm_build._vmcodegen(code, module))
    return vm_build._vmlink(code, target, kernels, tir_pipeline=tir_pipeline)


def _write_loop(code: relax.ExecBuilder, name: str, turn: str, count: int, carried: int) -> None:
    code.declare_function(turn, relax.exec_builder.VMFuncKind.VM_FUNC)
    with code.function(name, num_inputs=count):
        parameters, truth, result = [code.r(n) for n in range(count)], code.r(count), code.r(count + 1)
        code.emit_call("vm.builtin.read_if_cond", [parameters[0]], truth)
        code.emit_if(truth, carried + 3)
        code.emit_call(turn, parameters, result)
        for index in range(carried):
            code.emit_call("vm.builtin.tuple_getitem", [result, code.imm(index)], parameters[index])
        code.emit_goto(-carried - 3)
        code.emit_call("vm.builtin.make_tuple", parameters[:carried], result)
        code.emit_ret(result)
