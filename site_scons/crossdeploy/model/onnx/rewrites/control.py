"""Branches and loops, flattened: every back end then sees plain data flow."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from crossdeploy.model.onnx.builder import Call, Misfit, Rewrite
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
    branches, misfits = [], []
    for body in bodies:
        try:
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
    if any(first.dims != second.dims for first, second in pairs):
        raise NeedsConstant(condition)
    return tuple(first.where(condition.reshape(), second) for first, second in pairs)


def _loop(call: Call) -> Any:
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
            if scanned or count is None or any(isinstance(a, list) or a.shape != b.shape for a, b in pairs):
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


REWRITES: dict[str, Rewrite] = {"If": _if, "Loop": _loop, "Scan": _scan}
