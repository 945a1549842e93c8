"""The shapes that a model's inputs may have, by their descriptions. Nothing heavy is imported here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from crossdeploy.core.errors import UserError

Description = Mapping[str, Any]  # one of the "inputs" in a model's description
Dimension = Mapping[str, Any]  # one of its "dims"
Sizes = Mapping[str, int]  # by the dimension's name


def axes_of(description: Description) -> list[int | Dimension]:
    dims = description.get("dims") or [None] * len(description["shape"])
    return [dim or size for size, dim in zip(description["shape"], dims, strict=True)]


def open_dimensions(inputs: Sequence[Description]) -> dict[str, Dimension]:
    """Return those that can be chosen, which a sum of others cannot."""
    dims = (dim for item in inputs for dim in item.get("dims", ()) if dim)
    return {dim["name"]: dim for dim in dims if "sum_of" not in dim}


def allowed_sizes(axis: int | Dimension) -> Sequence[int]:
    if isinstance(axis, int):
        return [axis]
    return axis.get("values") or range(axis["min"], axis["max"] + 1, axis["step"])


def takes(description: Description, shape: Sequence[int]) -> bool:
    axes = axes_of(description)
    return len(shape) == len(axes) and all(n in allowed_sizes(a) for n, a in zip(shape, axes, strict=True))


def shape_at(description: Description, sizes: Sizes) -> list[int]:
    return [axis if isinstance(axis, int) else _size_at(axis, sizes) for axis in axes_of(description)]


def _size_at(dim: Dimension, sizes: Sizes) -> int:
    return int(sum(sizes[name] for name in dim.get("sum_of", [dim["name"]])) + dim.get("plus", 0))


def sizes_in(inputs: Sequence[Description], shapes: Sequence[Sequence[int]], place: object) -> dict[str, int]:
    """Return the sizes that inputs of these shapes give to the dimensions, on which they must agree."""
    found: dict[str, tuple[int, str]] = {}
    named = [
        (dim, size, item["name"])
        for item, shape in zip(inputs, shapes, strict=True)
        for dim, size in zip(item.get("dims", ()), shape, strict=False)
        if dim
    ]
    for dim, size, name in named:
        first, owner = found.setdefault(dim["name"], (size, name))
        if size != first:
            cause = f"'{dim['name']}' is {first} in input '{owner}', but {size} in input '{name}'"
            raise UserError(cause, "give it one size in all inputs", place)
    sizes = {name: size for name, (size, _) in found.items()}
    for dim, size, name in named:
        if sizes.keys() >= set(dim.get("sum_of", ())) and size != _size_at(dim, sizes):
            cause = f"'{dim['name']}' is {size} in input '{name}', but its parts make {_size_at(dim, sizes)}"
            raise UserError(cause, "give inputs whose sizes add up", place)
    return sizes


def shape_text(description: Description) -> str:
    return f"[{', '.join(str(a) if isinstance(a, int) else a['name'] for a in axes_of(description))}]"


def range_text(dim: Dimension) -> str:
    if "values" in dim:
        return f"one of {', '.join(map(str, dim['values']))}"
    return f"{dim['min']} to {dim['max']}" + (f" in steps of {dim['step']}" if dim["step"] > 1 else "")


def sizes_text(sizes: Sizes) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())
