"""Converts a prepared graph's Loop. Relax has no loops, so this makes a function that takes one turn.

That function's first parameter says whether to go on, and it returns new values for its first parameters.
codegen/loops.py makes each call of it repeat.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import onnx
import tvm
from tvm import relax, te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from crossdeploy.compiler.frontend.guard_calls import AFFORDABLE, guard_sizes
from crossdeploy.core.sizes import Size, greatest, symbols_of
from crossdeploy.model.onnx.size_tensors import SIZE_NODE
from crossdeploy.model.onnx.values import Unsupported

if TYPE_CHECKING:
    from crossdeploy.compiler.frontend.importer import Importer

# The attribute that marks a function as one turn of a loop, and counts the parameters that it renews.
CARRIED = "crossdeploy.carried"


def convert_loop(outer: Importer, node: onnx.NodeProto) -> dict[str, relax.Expr]:
    """Return the loop's results by name."""
    body = node.attribute[0].g
    inner, builder, shapes = outer.inside(body), outer.builder, outer.shapes
    # The body ends with an Identity for each of its outputs.
    nodes, ends = body.node[: -len(body.output)], [end.input[0] for end in body.node[-len(body.output) :]]
    names = [item.name for item in body.input]
    given = dict(zip(names[2:], node.input[2:], strict=True))
    renewed = dict(zip(names[2:], ends[1:], strict=False))
    results = dict(zip(names[2:], node.output, strict=False))
    stacks = dict(zip(node.output[len(given) :], ends[1 + len(given) :], strict=True))
    state = [name for name in given if renewed[name] != name]
    read = {*ends[:1], *stacks.values(), *(renewed[name] for name in state)}
    read |= {name for each in nodes if not each.name.startswith(SIZE_NODE) for name in each.input}
    fixed = [name for name in given if name in read and name not in state and name not in shapes.table.held]

    limit, starts = (outer.tensor(name) for name in node.input[:2])
    zero = relax.const(0, "int64")
    going = builder.emit(relax.op.logical_and(starts, relax.op.less(zero, limit)))
    empty = [_empty(outer, name) for name in stacks]
    known = builder.emit(relax.ShapeExpr(shapes.defined()))
    arguments = [going, zero, *(outer.tensor(given[name]) for name in state), *empty]
    carried = len(arguments)
    arguments += [*(outer.tensor(given[name]) for name in fixed), limit, known]
    # A size that changes from turn to turn is left out of a parameter's type.
    loose = {name for name in state if _new_sizes(inner, name)}
    types = [x.ty for x in arguments]
    for at, name in (*enumerate(state, 2), *enumerate(fixed, carried)):
        shape, dtype = inner.shape_and_type(name)
        types[at] = relax.TensorType(ndim=len(shape), dtype=dtype) if name in loose else inner.type_of(name)
    parameters = [relax.Var(f"given_{at}", ty) for at, ty in enumerate(types)]

    name = outer.function_name()
    turn = parameters[1]
    with shapes.inside(), builder.function(name, parameters, {CARRIED: carried}):
        with builder.dataflow():
            inner.tensors[names[0]], inner.tensors[names[1]] = turn, parameters[0]
            for at, each in (*enumerate(state, 2), *enumerate(fixed, carried)):
                inner.tensors[each] = _settled(inner, each, parameters[at])
            if refused := inner.add_all(nodes):
                first = next(each for each in nodes if each.name in refused)
                failure = f"at the {first.op_type} inside it, {refused[first.name]}"
                gathered = builder.emit_output(relax.Tuple([]))
            else:
                pairs = zip(parameters[2 + len(state) : carried], stacks.values(), strict=True)
                filled = [_put_row(builder, stack, turn, inner.tensor(row), name) for stack, row in pairs]
                following = builder.emit(relax.op.add(turn, relax.const(1, "int64")))
                more = relax.op.less(following, parameters[-2])
                if ends[0] != names[1]:
                    more = relax.op.logical_and(more, inner.tensor(ends[0]))
                # The caller cannot go by one turn's sizes: there may be many turns, or none.
                fresh = [
                    builder.match_cast(inner.tensor(renewed[each]), types[at])
                    if each in loose
                    else inner.tensor(renewed[each])
                    for at, each in enumerate(state, 2)
                ]
                gathered = builder.emit_output(relax.Tuple([more, following, *fresh, *filled]))
        function = builder.emit_func_output(gathered)
    if refused:
        raise Unsupported(failure)

    last = builder.emit(relax.Call(function, arguments))
    found: dict[str, Any] = {
        results[each]: outer.tensors.get(given[each]) for each in given if each not in state
    }
    for at, each in enumerate([*(results[each] for each in state), *stacks], 2):
        found[each] = _settled(outer, each, builder.emit(relax.TupleGetItem(last, at)))
    for tensor in (last, *(found[results[each]] for each in state), *(found[each] for each in stacks)):
        outer.layers[tensor.name] = node.doc_string or node.name
    return {each: tensor for each, tensor in found.items() if tensor is not None}


def _new_sizes(importer: Importer, name: str) -> list[Size]:
    shape, _ = importer.shape_and_type(name)
    return [size for size in shape if not all(map(importer.shapes.is_defined, symbols_of(size)))]


def _settled(importer: Importer, name: str, tensor: relax.Var) -> relax.Var:
    """Define the sizes that the loop decides, and check the bounds that kernels rely on."""
    new, (shape, _) = _new_sizes(importer, name), importer.shape_and_type(name)
    tensor = importer.shapes.settle(tensor, shape)
    for size in new:
        guard_sizes(importer.builder, AFFORDABLE, *importer.shapes.expressions([size, greatest(size)]))
    return tensor


def _empty(importer: Importer, name: str) -> relax.Var:
    """Not Relax's `zeros`, which may become a constant: the loop writes into this."""
    kind = importer.type_of(name)

    def kernel(shape: Sequence[Any]) -> te.Tensor:
        return te.compute(shape, lambda *_: tirx.const(0, str(kind.dtype)))

    return importer.builder.emit_te(kernel, kind.shape, primfunc_name_hint="stack")


def _put_row(
    builder: relax.BlockBuilder, stack: relax.Var, turn: relax.Var, row: relax.Expr, loop: str
) -> relax.Var:
    def kernel(source: te.Tensor, index: te.Tensor, shape: Sequence[Any]) -> te.Tensor:
        count = tirx.const(1, "int64")
        for size in source.shape:
            count *= size

        def statement(sources: list[Any], results: list[Any]) -> Any:
            with IRBuilder() as program:
                with T.seq_scope():
                    elements, place, whole = map(T.buffer_proxy, (*sources, *results))
                    with T.serial(tirx.const(0, "int64"), count) as at:
                        whole[place[0] * count + at] = elements[at]
                return program.get()

        return te.extern([list(shape)], [source, index], statement, name="row", dtype=[source.dtype])

    call = builder.call_te(kernel, row, turn, stack.ty.shape, primfunc_name_hint=f"{loop}_row")
    operands = list(call.args[1].fields)
    return builder.emit(
        relax.call_tir_inplace(call.args[0], relax.Tuple([*operands, stack]), len(operands), stack.ty)
    )


def turns_of(module: tvm.IRModule) -> dict[tvm.ir.GlobalVar, relax.Function]:
    """Return the functions that each take one turn of a loop."""
    return {var: function for var, function in module.functions_items() if CARRIED in function.attrs}
