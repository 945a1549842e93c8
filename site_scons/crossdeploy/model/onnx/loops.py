"""Makes the one kind of node with a body that a prepared graph may hold: a Loop that is not unrolled.

The body is flat, and closed. It has its own weights, and whatever else it reads from outside is passed in as
a state that never changes. To every pass over the graph, the loop is therefore an operator like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossdeploy.core.sizes import Size, symbols_of
from crossdeploy.model.onnx.builder import Builder, operator_name, type_of
from crossdeploy.model.onnx.open_sizes import LARGEST_FROM_DATA
from crossdeploy.model.onnx.random_operators import NOISE
from crossdeploy.model.onnx.size_tensors import SIZE_NODE
from crossdeploy.model.onnx.values import Unsupported, Value

Dims = tuple[Size | None, ...]


@dataclass(frozen=True)
class Turn:
    """What one turn of a loop gives."""

    state: Sequence[Any]
    rows: Sequence[Any] = ()  # each is stacked with those of the other turns
    goes_on: Value | None = None  # None if it always does


# Takes the number of the turn, and the state.
Body = Callable[[Value, list[Value]], Turn]


@dataclass(frozen=True)
class _Trace:
    turn: Value
    state: list[Value]
    step: Turn
    nodes: list[onnx.NodeProto]


def is_rolled(graph: Builder, steps: Size, most: int, operands: Sequence[Any]) -> bool:
    """Whether to keep a loop. One that can be unrolled in a model of fixed sizes is, for any back end."""
    shapes = (x.shape for x in operands if isinstance(x, Value) and x.is_known)
    names = {symbol.name for shape in shapes for size in shape for symbol in symbols_of(size)}
    must = not isinstance(steps, int) or steps > most
    return bool(graph.open_rewrites) and (must or bool(names & graph.sizes.table.given))


def repeat(
    count: Value, starts: Value | None, state: Sequence[Any], body: Body, dims: Sequence[Dims] = ()
) -> list[Value]:
    """Add a loop of at most `count` turns, and return its last state and its stacked rows.

    `dims` has None for each size of the state that is already known to change.
    """
    graph = count.graph
    _require_tensors(state)
    dims = dims or [x.shape for x in state]
    while True:
        trace = _traced(graph, state, dims, body)
        changed = list(map(_lasting, dims, trace.state, trace.step.state))
        if changed == list(dims):
            break
        dims = changed
    rows = trace.step.rows
    own = {name for node in trace.nodes for name in node.output} | {x.name for x in trace.state}
    if any(not own.isdisjoint(graph.sizes.tensors_giving(row.shape)) for row in rows):
        raise Unsupported("what it stacks may change in size between iterations")
    if rows and (starts or trace.step.goes_on):
        return _repeat_growing(count, starts, state, body, dims, rows)
    turns = graph.sizes.read(count)[0] if rows else 0
    kinds = [*zip((x.dtype for x in state), dims, strict=True), *((x.dtype, (turns, *x.shape)) for x in rows)]
    results = [graph.value(f"{graph.layer}/Loop", dtype=dtype, dims=shape) for dtype, shape in kinds]
    _add_node([count.reshape(), (starts or graph.constant(True)).reshape(), *state], trace, results)
    return results


def _repeat_growing(
    count: Value,
    starts: Value | None,
    state: Sequence[Value],
    body: Body,
    dims: Sequence[Dims],
    rows: Sequence[Value],
) -> list[Value]:
    """How many rows there will be is not known beforehand, so each stack is a state that grows."""

    def appending(turn: Value, both: list[Value]) -> Turn:
        step = body(turn, both[: len(state)])
        pairs = zip(both[len(state) :], step.rows, strict=True)
        stacks = [stack.apply("Concat", row.unsqueeze(0), axis=0) for stack, row in pairs]
        return Turn([*step.state, *stacks], (), step.goes_on)

    empty = [zeros(count.graph, (0, *row.shape), row.dtype) for row in rows]
    return repeat(count, starts, [*state, *empty], appending, [*dims, *((None, *x.shape) for x in rows)])


def zeros(graph: Builder, shape: Sequence[Size], dtype: Any) -> Value:
    if all(isinstance(size, int) for size in shape):
        return graph.constant(np.zeros(np.array(shape, np.int64), dtype))
    return graph.constant(np.zeros((), dtype)).expand(*shape)


def reverse(rows: Value) -> Value:
    return rows.slice(0, -1, np.iinfo(np.int64).min, -1)


def _require_tensors(values: Sequence[Any]) -> None:
    if not all(isinstance(x, Value) for x in values):
        raise Unsupported("it carries a sequence of tensors, so its number of iterations must be fixed")
    if unknown := [x.name for x in values if not x.is_known]:
        raise Unsupported(f"the shape of '{unknown[0]}' cannot be worked out")


def _lasting(dims: Dims, before: Value, after: Value) -> Dims:
    if (before.rank, before.dtype) != (after.rank, after.dtype):
        raise Unsupported("its state changes in rank or type between iterations")
    return tuple(old if old == new else None for old, new in zip(dims, after.shape, strict=True))


def _traced(graph: Builder, initial: Sequence[Value], dims: Sequence[Dims], body: Body) -> _Trace:
    turn = graph.value(f"{graph.layer}/turn", dtype=np.dtype(np.int64), dims=())
    state = [
        graph.value(f"{graph.layer}/state", dtype=x.dtype, dims=shape, inputs=x.inputs)
        for x, shape in zip(initial, dims, strict=True)
    ]
    for x in state:
        graph.sizes.name_unknown(x, LARGEST_FROM_DATA)
    first = len(graph.nodes)
    with graph.sizes.inner_scope():
        try:
            step = body(turn, state)
            results = [x for x in (*step.state, *step.rows, step.goes_on) if isinstance(x, Value)]
            for result in results:
                graph.sizes.compute(result)
        finally:
            nodes = _take_out(graph, first, {x.name for x in (turn, *state)})
    nodes, _ = graph.needed_for(nodes, [x.name for x in results])
    for node in nodes:
        if node.name in graph.problems:
            raise Unsupported(f"at the {operator_name(node)} inside it, {graph.problems[node.name]}")
        if node.op_type in NOISE:
            raise Unsupported(
                "it draws random numbers, so its sizes and its number of iterations must be fixed"
            )
    _require_tensors([*step.state, *step.rows])
    return _Trace(turn, state, step, nodes)


def _take_out(graph: Builder, first: int, inner: set[str]) -> list[onnx.NodeProto]:
    """Arithmetic on the outer graph's sizes stays there, since later nodes may share it."""
    added, taken = graph.nodes[first:], []
    del graph.nodes[first:]
    for node in added:
        if node.name.startswith(SIZE_NODE) and inner.isdisjoint(node.input):
            graph.nodes.append(node)
        else:
            taken.append(node)
            inner.update(filter(None, node.output))
    return taken


def _add_node(operands: Sequence[Value], trace: _Trace, results: Sequence[Value]) -> None:
    graph, step = trace.turn.graph, trace.step

    def info(name: str, like: str) -> onnx.ValueInfoProto:
        if like not in graph.values:  # a step in the arithmetic on sizes
            return helper.make_tensor_value_info(name, onnx.TensorProto.INT64, None)
        return onnx.ValueInfoProto(name=name, type=type_of(graph.values[like]))

    going = graph.value(f"{graph.layer}/going", dtype=np.dtype(bool), dims=())
    parameters = [x.name for x in (trace.turn, going, *trace.state)]
    given = [x.name for x in (step.goes_on or going, *step.state, *step.rows)]
    made = [name for node in trace.nodes for name in node.output if name]
    outer = sorted(graph.needed_for(trace.nodes, given)[1] - {*parameters, *made})
    weights = [name for name in outer if name in graph.values and graph.values[name].constant is not None]
    passed = [name for name in outer if name not in weights]
    inner = {name: graph.value(f"{graph.layer}/inside/{name}").name for name in outer}
    for name in graph.sizes.table.held.keys() & set(passed):
        graph.sizes.table.held[inner[name]] = graph.sizes.table.held[name]

    body = onnx.GraphProto(name="body", node=trace.nodes)
    body.input.extend(info(inner.get(name, name), name) for name in (*parameters, *passed))
    body.initializer.extend(numpy_helper.from_array(graph.values[x].array, inner[x]) for x in weights)
    body.value_info.extend(info(x, x) for x in made if x in graph.values and graph.values[x].is_known)
    carried = 1 + len(step.state)
    for name in (*given[:carried], *passed, *given[carried:]):
        body.output.append(info(graph.value(f"{graph.layer}/next").name, name))
        body.node.append(helper.make_node("Identity", [name], [body.output[-1].name], body.output[-1].name))
    for node in body.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.doc_string = graph.layer

    for operand in operands:
        graph.sizes.compute(operand)
    sources = [*operands, *(graph.values[name] for name in passed if name in graph.values)]
    for result in results:
        result.inputs = frozenset().union(*(x.inputs for x in sources))
        graph.sizes.name_unknown(result, LARGEST_FROM_DATA)
    names = [result.name for result in results]
    names[len(step.state) : len(step.state)] = [graph.value(f"{graph.layer}/unused").name for _ in passed]
    graph.append(helper.make_node("Loop", [*(x.name for x in operands), *passed], names, body=body))
