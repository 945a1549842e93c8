"""Makes each size, shape and tensor once in a run.

TVM's lowering makes them afresh for every kernel, though layers share their memory. In a decoder's
hundreds of small kernels, that is most of what the virtual machine does.
"""

from collections.abc import Iterator

import tvm
from tvm import relax

_KILL = "relax.vm.kill_object"
# With the same operands, these give the same thing: the table of sizes has each entry written only once.
_REPEATABLE = ("vm.builtin.make_prim_value", "vm.builtin.make_shape", "relax.vm.alloc_tensor")


def reuse_objects(module: tvm.IRModule) -> tvm.IRModule:
    """For a module that is lowered already."""
    module = module.clone()
    for var, function in module.functions_items():
        if isinstance(function, relax.Function):
            body = _reused(function.body)
            module[var] = relax.Function(
                function.params, body, function.ret_ty, function.is_pure, function.attrs
            )
    return module


def _callee(value: relax.Expr) -> str:
    if not isinstance(value, relax.Call):
        return ""
    return str(getattr(value.op, "global_symbol", "") or getattr(value.op, "name", ""))


def _nested(value: relax.Expr) -> Iterator[relax.Var]:
    """Yield the variables that it reads, other than as a call's own operands."""
    parts = (
        [x for x in value.args if isinstance(x, relax.Tuple)] if isinstance(value, relax.Call) else [value]
    )
    for part in parts:
        yield from relax.analysis.free_vars(part)


def _key(operand: relax.Expr) -> object:
    if isinstance(operand, relax.ShapeExpr):
        return tuple(map(_key, operand.values))
    return operand if isinstance(operand, relax.Var) else str(getattr(operand, "value", operand))


def _reused(sequence: relax.SeqExpr) -> relax.SeqExpr:
    bindings = [binding for block in sequence.blocks for binding in block.bindings]
    pinned = {var for value in (sequence.body, *(each.value for each in bindings)) for var in _nested(value)}
    first: dict[object, relax.Var] = {}
    same: dict[relax.Var, relax.Var] = {}
    kept = []
    for binding in bindings:
        value = binding.value
        if isinstance(value, relax.Call) and isinstance(binding, relax.VarBinding):
            operands = [same.get(x, x) if isinstance(x, relax.Var) else x for x in value.args]
            if _callee(value) in _REPEATABLE and binding.var not in pinned:
                earlier = first.setdefault((_callee(value), *map(_key, operands)), binding.var)
                if not earlier.same_as(binding.var):
                    same[binding.var] = earlier
                    continue
            call = relax.Call(value.op, operands, value.attrs, value.ty_args)
            relax.expr._update_type(call, value.ty)
            binding = relax.VarBinding(binding.var, call)
        kept.append(binding)
    return relax.SeqExpr([relax.BindingBlock(_with_last_kills(kept, set(same.values())))], sequence.body)


def _with_last_kills(bindings: list[relax.Binding], reused: set[relax.Var]) -> list[relax.Binding]:
    read_later: set[relax.Var] = set()
    kept = []
    for binding in reversed(bindings):
        operands = binding.value.args if isinstance(binding.value, relax.Call) else ()
        mentioned = reused.intersection(x for x in operands if isinstance(x, relax.Var))
        if _callee(binding.value) != _KILL or read_later.isdisjoint(mentioned):
            kept.append(binding)
        read_later |= mentioned
    return kept[::-1]
