"""Branches and loops. Where sizes are fixed they are flattened, so every back end sees plain data flow."""

from __future__ import annotations

import contextlib
import functools
import itertools
from typing import Any

import numpy as np

from crossdeploy.model.onnx.builder import Call, Misfit, Rewrite
from crossdeploy.model.onnx.final_choice import pick
from crossdeploy.model.onnx.loops import Turn, is_rolled, repeat, reverse, zeros
from crossdeploy.model.onnx.state import FINAL_CHOICE
from crossdeploy.model.onnx.values import NeedsConstant, Unsupported, Value, stack

MAX_STEPS = 2048


def check_steps(count: int) -> None:
    if count > MAX_STEPS:
        raise Unsupported(f"it has more than {MAX_STEPS} steps to unroll; feed the model shorter pieces")


def _if(call: Call) -> Any:
    (condition,) = call.operands
    bodies = [call.get("then_branch"), call.get("else_branch")]
    if condition.constant is not None:
        return tuple(call.graph.inline(bodies[not condition.array.item()], (), call.scope))
    # The condition picks between the results of both. For a CPU, the compiler skips the one not taken.
    branches, misfits, checked = [], [], len(call.graph.sizes.table.spelt_out)
    for body in bodies:
        try:
            with call.graph.sizes.inner_scope():
                branches.append(call.graph.inline(body, (), call.scope))
        except Misfit as error:
            branches.append([])
            misfits.append(error)
    if len(misfits) == 2:
        raise misfits[0]
    if misfits:
        # The original fails when it takes a branch that these shapes do not fit. We can only answer NaN.
        valid = branches[0] or branches[1]
        if not all(isinstance(result, Value) and result.dtype.kind == "f" for result in valid):
            raise NeedsConstant(condition)
        undefined = [call.graph.constant(np.array(np.nan, x.dtype)).expand(*x.shape) for x in valid]
        branches = [branch or undefined for branch in branches]
    pairs = list(zip(*branches, strict=True))
    if not all(isinstance(x, Value) and x.is_known for pair in pairs for x in pair):
        raise NeedsConstant(condition)
    if call.node.doc_string == FINAL_CHOICE and not misfits:
        return pick(call, pairs)
    if any(first.dims != second.dims for first, second in pairs):
        if not call.graph.open_rewrites or any(first.rank != second.rank for first, second in pairs):
            raise NeedsConstant(condition)
        return _either(call, bodies, pairs)
    if not misfits and len(call.graph.sizes.table.spelt_out) > checked:
        # Sizes are checked at run time, and need not fit the branch that is not taken.
        with contextlib.suppress(Unsupported):
            return _either(call, bodies, pairs)
    return tuple(first.where(condition.reshape(), second) for first, second in pairs)


def _either(call: Call, bodies: list[Any], pairs: list[tuple[Value, Value]]) -> Any:
    """Make each branch a loop of one turn or none, which puts its results in the place of the state."""
    graph, condition = call.graph, call.operands[0].reshape()

    def branch(body: Any, turn: Value, state: list[Value]) -> Turn:
        return Turn(graph.inline(body, (), call.scope))

    dims = [tuple(a if a == b else None for a, b in zip(x.shape, y.shape, strict=True)) for x, y in pairs]
    state = [
        zeros(graph, [n or 0 for n in shape], x.dtype) for shape, (x, _) in zip(dims, pairs, strict=True)
    ]
    for body, taken in zip(bodies, (condition, condition.apply("Not")), strict=True):
        state = repeat(graph.constant(np.int64(1)), taken, state, functools.partial(branch, body), dims)
    return tuple(state)


def _loop(call: Call) -> Any:
    if not call.graph.open_rewrites:
        return _unrolled_loop(call)
    limit, given, *state = call.inputs(max(len(call.operands), 2))
    fixed = limit is None or (limit.constant is not None and (given or limit.array.item() <= MAX_STEPS))
    ways = [_unrolled_loop, _rolled_loop] if fixed else [_rolled_loop]
    if is_rolled(call.graph, 0, MAX_STEPS, state):
        ways.reverse()
    for way in ways[:-1]:
        with contextlib.suppress(Unsupported):
            return way(call)
    try:
        return ways[-1](call)
    except Unsupported as error:
        # With a `value` for its count and its condition, it can be unrolled.
        for operand in (limit, given):
            if operand and operand.name in operand.inputs:
                raise NeedsConstant(operand) from error
        raise


def _rolled_loop(call: Call) -> Any:
    graph = call.graph
    limit, given, *initial = call.inputs(max(len(call.operands), 2))

    def undecided(condition: Value | None) -> Value | None:
        always = not given or not condition or (condition.constant is not None and condition.array.item())
        return None if always or not condition else condition.reshape()

    def body(turn: Value, state: list[Value]) -> Turn:
        condition, *results = graph.inline(call.get("body"), [turn, graph.constant(True), *state], call.scope)
        return Turn(results[: len(state)], results[len(state) :], undecided(condition))

    if not limit and not given:
        raise Unsupported("it has neither a count nor a condition, so it never ends")
    count = limit.apply("Max", 0) if limit else graph.constant(np.iinfo(np.int64).max)
    return tuple(repeat(count, undecided(given), initial, body))


def _unrolled_loop(call: Call) -> Any:
    graph = call.graph
    limit, given, *state = call.inputs(max(len(call.operands), 2))
    condition = given or graph.constant(True)
    count = limit.array.item() if limit else None
    scans = []
    for step in itertools.count():
        if step == count or (given and condition.constant is not None and not condition.array.item()):
            break
        check_steps(step + 1)
        running = condition if given and condition.constant is None else None
        operands = [graph.constant(np.int64(step)), graph.constant(True), *state]
        condition, *results = graph.inline(call.get("body"), operands, call.scope)
        fresh, scanned = results[: len(state)], results[len(state) :]
        if running:
            # The data decides when it ends: take every step, and keep the state from then on.
            pairs = list(zip(fresh, state, strict=True))
            endless = count is None or count > MAX_STEPS
            if scanned or endless or any(isinstance(a, list) or a.shape != b.shape for a, b in pairs):
                raise NeedsConstant(running)
            fresh = [new.where(running.reshape(), old) for new, old in pairs]
            condition = graph.op("And", running.reshape(), condition.reshape())
        state = fresh
        scans.append(scanned)
    if not scans and len(call.node.output) > len(state):
        raise Unsupported("it never runs, so its outputs have no shape")
    return (*state, *(stack(column, 0) for column in zip(*scans, strict=True)))


def _scan(call: Call) -> Any:
    count = call.get("num_scan_inputs")
    state, sequences = call.operands[:-count], call.operands[-count:]
    axes = call.get("scan_input_axes", [0] * count)
    backwards = call.get("scan_input_directions", [0] * count)
    steps = sequences[0].shape[axes[0]]
    if is_rolled(call.graph, steps, MAX_STEPS, call.operands):
        return _rolled_scan(call, state, list(zip(sequences, axes, backwards, strict=True)))
    check_steps(steps)
    scans = []
    for step in range(steps):
        items = [
            x.take(steps - 1 - step if back else step, axis)
            for x, axis, back in zip(sequences, axes, backwards, strict=True)
        ]
        results = call.graph.inline(call.get("body"), [*state, *items], call.scope)
        state, scanned = results[: len(state)], results[len(state) :]
        scans.append(scanned)
    columns = list(zip(*scans, strict=True))
    axes = call.get("scan_output_axes", [0] * len(columns))
    backwards = call.get("scan_output_directions", [0] * len(columns))
    triples = zip(columns, axes, backwards, strict=True)
    return (*state, *(stack(column[:: -1 if back else 1], axis) for column, axis, back in triples))


def _rolled_scan(call: Call, initial: Any, sequences: list[tuple[Value, int, int]]) -> Any:
    steps = call.graph.sizes_value(sequences[0][0].shape[sequences[0][1]])

    def body(turn: Value, state: list[Value]) -> Turn:
        items = [x.take(steps - 1 - turn if back else turn, axis) for x, axis, back in sequences]
        results = call.graph.inline(call.get("body"), [*state, *items], call.scope)
        return Turn(results[: len(state)], results[len(state) :])

    results = repeat(steps, None, initial, body)
    stacks = results[len(initial) :]
    axes = call.get("scan_output_axes", [0] * len(stacks))
    backwards = call.get("scan_output_directions", [0] * len(stacks))
    triples = zip(stacks, axes, backwards, strict=True)
    placed = [(reverse(x) if back else x).move_axis(0, axis) for x, axis, back in triples]
    return (*results[: len(initial)], *placed)


REWRITES: dict[str, Rewrite] = {"If": _if, "Loop": _loop, "Scan": _scan}
