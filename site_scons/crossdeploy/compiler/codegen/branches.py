"""Computes only the side of a choice that is taken.

A prepared graph is flat, since accelerators need that: it has both branches of an If, and picks with Where. A
CPU must not run the other one, which may be slow, and may hold an index that is out of range.
"""

from collections import defaultdict
from collections.abc import Sequence

import tvm_ffi
from tvm import relax, tirx

from crossdeploy.compiler.frontend.guard_calls import guard_name
from crossdeploy.compiler.frontend.reader import operator_called

_SHORT = 8  # bindings of elementwise work, which are better fused than skipped


def with_branches(bindings: Sequence[relax.Binding], result: relax.Expr) -> list[relax.Binding]:
    """Each run of choices on one truth value becomes an If, which holds all that only one side needs."""
    bindings = list(bindings)
    values = {binding.var: binding.value for binding in bindings}
    # From the end, so that an outer choice comes before those inside it.
    for last in [binding for binding in reversed(bindings) if _condition(binding, values) is not None]:
        if last in bindings:
            bindings = _branched(bindings, bindings.index(last), values, result)
    return bindings


def outlined(branch: relax.SeqExpr, builder: relax.BlockBuilder) -> relax.Expr:
    """Return the branch as a call. Otherwise TVM lets one branch use memory that only the other makes."""
    tensors = list(relax.analysis.free_vars(branch))
    uses = relax.Function([], relax.Tuple([*tensors, branch]), relax.AnyType())
    symbols = list(relax.analysis.free_symbolic_vars(uses))
    sizes = [relax.Var("sizes", relax.ShapeType(symbols))] if symbols else []
    function = relax.utils.copy_with_new_vars(relax.Function([*sizes, *tensors], branch, branch.body.ty))
    given = [relax.ShapeExpr(symbols)] if symbols else []
    return relax.Call(builder.add_func(function, "branch"), [*given, *tensors])


def _condition(binding: relax.Binding, values: dict[relax.Var, relax.Expr]) -> relax.Expr | None:
    if operator_called(binding.value) != "where" or not isinstance(binding, relax.VarBinding):
        return None
    condition, *sides = binding.value.args
    single = all(isinstance(size, tirx.IntImm) and int(size) == 1 for size in condition.ty.shape.values)
    if not single or not all(tvm_ffi.structural_equal(side.ty, binding.var.ty) for side in sides):
        return None
    while condition in values and operator_called(values[condition]) == "reshape":
        condition = values[condition].args[0]
    return condition


def _branched(
    bindings: list[relax.Binding], end: int, values: dict[relax.Var, relax.Expr], result: relax.Expr
) -> list[relax.Binding]:
    condition, choices = _condition(bindings[end], values), [bindings[end]]
    assert condition is not None
    for binding in reversed(bindings[:end]):
        if condition.same_as(_condition(binding, values)) and not _reads(choices, binding.var):
            choices.insert(0, binding)
        elif operator_called(binding.value) != "reshape" or binding.var.ty.ndim:
            break
    readers = defaultdict(list)
    for binding in bindings:
        for var in relax.analysis.free_vars(binding.value):
            readers[var].append(binding)
    for var in relax.analysis.free_vars(result):
        readers[var].append(None)

    def only_for(side: int) -> list[relax.Binding]:
        def serves(reader: relax.Binding | None, var: relax.Var) -> bool:
            if reader is not None and reader in choices:
                return [n for n, arg in enumerate(reader.value.args) if arg.same_as(var)] == [side]
            return reader in own

        own: set[relax.Binding] = set()
        for binding in reversed(bindings[:end]):
            # A MatchCast may define a size that something outside the branch goes by.
            movable = isinstance(binding, relax.VarBinding) and binding not in choices
            if movable and readers[binding.var] and all(serves(r, binding.var) for r in readers[binding.var]):
                own.add(binding)
        return [binding for binding in bindings if binding in own]

    sides = [only_for(1), only_for(2)]
    if not any(map(_worth_skipping, sides)):
        return bindings
    branches = []
    for side, own in enumerate(sides, 1):
        picked = relax.Tuple([choice.value.args[side] for choice in choices])
        gathered = relax.Var("picked", picked.ty)
        branches.append(
            relax.SeqExpr([relax.BindingBlock([*own, relax.VarBinding(gathered, picked)])], gathered)
        )
    truth, taken = relax.Var("truth", relax.TensorType([], "bool")), relax.Var("taken", gathered.ty)
    normal = relax.BlockBuilder().normalize
    moved = {*choices, *sides[0], *sides[1]}
    return [
        *(binding for binding in bindings[:end] if binding not in moved),
        relax.VarBinding(truth, normal(relax.op.reshape(condition, []))),
        relax.VarBinding(taken, relax.If(truth, *branches)),
        *(relax.VarBinding(choice.var, relax.TupleGetItem(taken, n)) for n, choice in enumerate(choices)),
        *bindings[end + 1 :],
    ]


def _reads(bindings: Sequence[relax.Binding], var: relax.Var) -> bool:
    return any(arg.same_as(var) for binding in bindings for arg in binding.value.args)


def _worth_skipping(bindings: Sequence[relax.Binding]) -> bool:
    heavy = (operator_called(each.value).startswith(("matmul", "nn.conv")) for each in bindings)
    return len(bindings) > _SHORT or any(heavy) or any(guard_name(each.value) for each in bindings)
