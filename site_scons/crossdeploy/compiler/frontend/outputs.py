"""The types and shapes of a module's outputs, which no stage of the compiler may change."""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relax


def static_shape(tensor: relax.TensorType) -> list[int]:
    """Return a tensor's shape, with -1 for each size that depends on the data."""
    sizes = getattr(tensor.shape, "values", [None] * tensor.ndim)
    return [int(size) if isinstance(size, tvm.tirx.IntImm) else -1 for size in sizes]


def output_types(result: Any) -> list[tuple[str, list[int]]]:
    """Return the type and shape of each output, from the type that a function returns."""
    fields = result.fields if isinstance(result, relax.TupleType) else [result]
    return [
        (str(kind.dtype), static_shape(kind)) if isinstance(kind, relax.TensorType) else ("no tensor", [])
        for kind in fields
    ]


def changed_outputs(module: tvm.IRModule, promised: Any) -> str:
    """Return how what the module computes differs from the type that was promised, or nothing."""
    if isinstance(promised, relax.AnyType):  # a model that is being timed has one more output
        return ""
    before, after = output_types(promised), output_types(module["main"].body.ty)
    if len(before) != len(after):
        return f"the model has {len(after)} outputs, not {len(before)}"
    for position, ((old_type, old_shape), (dtype, shape)) in enumerate(zip(before, after, strict=True)):
        sizes = zip(old_shape, shape, strict=False)
        if (old_type, len(old_shape)) != (dtype, len(shape)) or any(
            a != b and -1 not in (a, b) for a, b in sizes
        ):
            return f"output {position} is {dtype} of {shape}, not {old_type} of {old_shape}"
    return ""
