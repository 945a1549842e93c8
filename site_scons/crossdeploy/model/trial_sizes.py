"""Chooses the sizes at which a model with open dimensions is checked, besides those of its sample."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx

from crossdeploy.core.sizes import Expression, linear
from crossdeploy.model.accuracy.input_shapes import (
    Description,
    Dimension,
    Sizes,
    allowed_sizes,
    open_dimensions,
    shape_at,
)
from crossdeploy.model.onnx.census import census_of_prepared, typical_shapes
from crossdeploy.model.onnx.open_sizes import OpenSizes

# What the reference is asked at most. These are not times, so that every machine makes the same choice.
_MOST_MULTIPLY_ADDS = 100e9
_LARGEST_TENSOR = 2**27


# Gives the sizes of each run that it takes to reach the sizes wanted, or as near as can be.
Steps = Callable[[Sizes], Sequence[Sizes]]


def one_step(sizes: Sizes) -> Sequence[Sizes]:
    return [sizes]


def choose_trials(
    model: onnx.ModelProto,
    inputs: Sequence[Description],
    sample: Sizes,
    compiled_at: Sequence[Sizes] = (),
    steps: Steps = one_step,
) -> list[dict[str, Any]]:
    """Return each trial's `sizes`, with its `steps`, `multiply_adds` and `elements`, cheapest first.

    If the model is compiled for each of its sizes, all of those are tried.
    """
    dims = open_dimensions(inputs)
    wanted: list[Sizes] = [
        {name: dim["min"] for name, dim in dims.items()},
        {name: _odd(dim, turn) for turn, (name, dim) in enumerate(dims.items())},
        {name: dim["typical"] for name, dim in dims.items()},
    ]
    wanted += _greatest(model, inputs, steps) if dims else []
    wanted = [{name: sizes[name] for name in dims} for sizes in compiled_at] or wanted
    trials: list[dict[str, Any]] = []
    for runs in map(steps, wanted):
        if runs[-1] not in (sample, *(trial["sizes"] for trial in trials)):
            trials.append({"sizes": runs[-1], "steps": runs, **count_work(model, inputs, runs)})
    return sorted(trials, key=lambda trial: (trial["multiply_adds"], trial["elements"]))


def _odd(dim: Dimension, turn: int) -> int:
    """Return an odd number of steps near the typical size. Neighbouring dimensions get different ones."""
    allowed = allowed_sizes(dim)
    at = allowed.index(dim["typical"])
    near = sorted(allowed[max(at - 8, 0) : at + 9], key=lambda size: (abs(size - dim["typical"]), -size))
    inner = [size for size in near if size not in (dim["min"], dim["max"], dim["typical"])]
    odd = [size for size in inner if size // dim["step"] % 2] or inner or near
    return odd[turn % min(len(odd), 2)]


def _greatest(
    model: onnx.ModelProto, inputs: Sequence[Description], steps: Steps
) -> Iterator[dict[str, int]]:
    """Yield all at their greatest; or, if that is too much, each in turn as far as it can be afforded."""

    def affordable(sizes: Sizes) -> bool:
        work = count_work(model, inputs, steps(sizes))
        return work["multiply_adds"] <= _MOST_MULTIPLY_ADDS and work["largest_tensor"] <= _LARGEST_TENSOR

    dims = open_dimensions(inputs)
    if affordable(together := {name: dim["max"] for name, dim in dims.items()}):
        yield together
        return
    least = {name: dim["min"] for name, dim in dims.items()}
    for name, dim in dims.items():
        allowed = allowed_sizes(dim)
        at = len(allowed) - 1
        while at and not affordable(least | {name: allowed[at]}):
            at //= 2
        yield least | {name: allowed[at]}


def count_work(
    model: onnx.ModelProto, inputs: Sequence[Description], steps: Sequence[Sizes]
) -> dict[str, int]:
    """Of many steps, the middle one stands for all before the last."""
    counted = [(steps[len(steps) // 2], len(steps) - 1)] if steps[3:] else [(step, 1) for step in steps[:-1]]
    works = [(_work(model, inputs, sizes), times) for sizes, times in (*counted, (steps[-1], 1))]
    totals = {key: sum(work[key] * times for work, times in works) for key in ("multiply_adds", "elements")}
    return totals | {"largest_tensor": max(work["largest_tensor"] for work, _ in works)}


def _work(model: onnx.ModelProto, inputs: Sequence[Description], sizes: Sizes) -> dict[str, int]:
    """Count what a run computes. A size that the data decides is taken to grow as the inputs do."""
    table = OpenSizes.of(model)
    at_sizes = OpenSizes.of(model)
    for item, description in zip(model.graph.input, inputs, strict=True):
        for axis, size in zip(table.dims(item.type) or (), shape_at(description, sizes), strict=True):
            if isinstance(axis, Expression) and (found := linear(axis)):
                symbol, step, rest = found
                at_sizes.symbols[symbol.name] = dataclasses.replace(symbol, typical=(size - rest) // step)
    grown, usual = (
        sum(map(math.prod, shapes))
        for shapes in ([shape_at(item, sizes) for item in inputs], [item["shape"] for item in inputs])
    )
    for name in table.symbols.keys() - table.given:
        symbol = table.symbols[name]
        guess = min(max(symbol.typical * grown // max(usual, 1), symbol.bounds[0]), symbol.bounds[1])
        at_sizes.symbols[name] = dataclasses.replace(symbol, typical=guess)
    counts = list(map(math.prod, typical_shapes(model, at_sizes).values()))
    return {
        "multiply_adds": census_of_prepared(model, at_sizes)["multiply_adds"],
        "elements": sum(counts),
        "largest_tensor": max(counts),
    }
