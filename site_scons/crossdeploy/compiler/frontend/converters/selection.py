"""NonMaxSuppression, NonZero and TopK as loops of our own.

TVM's converters call sorting routines and Python functions that only its desktop runtime has, and its
NonMaxSuppression takes defaults in silence for operands that are not constant.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from crossdeploy.compiler.frontend.converters.operands import is_constant

Shape = Sequence[Any]


@contextlib.contextmanager
def _when(condition: Any) -> Iterator[None]:
    with T.If(condition), T.Then():
        yield


def _loops(
    builder: relax.BlockBuilder,
    name: str,
    body: Callable[..., None],
    inputs: Sequence[Any],
    outputs: Sequence[tuple[Shape, Any]],
    sizes: Shape,
) -> list[Any]:
    """Emit a kernel whose body is given `sizes`, and flat views of its inputs and then of its outputs.

    A kernel has variables of its own for sizes, so the body must take them from there.
    """

    def kernel(own_sizes: Shape, shapes: Sequence[Shape], *tensors: te.Tensor) -> Any:
        def statement(sources: list[Any], results: list[Any]) -> Any:
            with IRBuilder() as program:
                with T.seq_scope():
                    body(own_sizes, *map(T.buffer_proxy, (*sources, *results)))
                return program.get()

        dtypes = [str(dtype) for _, dtype in outputs]
        return te.extern(list(map(list, shapes)), list(tensors), statement, name=name, dtype=dtypes)

    shapes = [relax.ShapeExpr(list(shape)) for shape, _ in outputs]
    results = builder.emit_te(kernel, relax.ShapeExpr(list(sizes)), shapes, *inputs, primfunc_name_hint=name)
    return [builder.emit(relax.TupleGetItem(results, index)) for index in range(len(outputs))]


def _trimmed(builder: relax.BlockBuilder, table: Any, count: Any, axis: int) -> Any:
    """Return the part of a table that is filled, with a size that is known only at run time."""
    size = tirx.Var("found", "int64")
    builder.match_cast(builder.emit(relax.op.tensor_to_shape(count)), relax.ShapeType([size]))
    shape = [size if index == axis else old for index, old in enumerate(table.ty.shape.values)]
    return builder.emit_te(
        lambda rows, shape: te.compute(shape, lambda i, j: rows[i, j]),
        table,
        relax.ShapeExpr(shape),
        primfunc_name_hint="trim",
    )


def _int64(value: int) -> Any:
    return tirx.const(value, "int64")


def non_zero(builder: relax.BlockBuilder, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
    shape = list(inputs[0].ty.shape.values) or [1]
    size = math.prod(shape)

    def body(shape: Shape, x: Any, table: Any, count: Any) -> None:
        size = math.prod(shape)
        count[0] = _int64(0)
        # LLVM refuses TVM's comparison of truth values, and a GPU has no doubles.
        wide = "float64" if str(x.dtype) == "float64" else "float32"

        def is_set(index: Any) -> Any:
            value = x[index].astype(wide)
            return tirx.any(value != 0, tirx.isnan(value))  # TVM's != is false for NaN

        with T.serial(0, size) as index, _when(is_set(index)):
            for axis in range(len(shape)):
                table[axis * size + count[0]] = (index // math.prod(shape[axis + 1 :]) % shape[axis]).astype(
                    "int64"
                )
            count[0] += 1

    flat = builder.emit(relax.op.reshape(inputs[0], [size]))
    table, count = _loops(
        builder, "non_zero", body, [flat], [([len(shape), size], "int64"), ([1], "int64")], shape
    )
    return _trimmed(builder, table, count, 1)


def top_k(builder: relax.BlockBuilder, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
    return best(builder, inputs[0], int(inputs[1].value.numpy().item()), attributes)


def best(builder: relax.BlockBuilder, tensor: Any, count: Any, attributes: Mapping[str, Any]) -> Any:
    shape = list(tensor.ty.shape.values)
    axis = attributes.get("axis", -1) % len(shape)
    beats = tirx.GT if attributes.get("largest", 1) else tirx.LT

    def body(sizes: Shape, x: Any, values: Any, indices: Any, place: Any) -> None:
        *shape, k = sizes
        size, inner = shape[axis], math.prod(shape[axis + 1 :])
        with (
            T.serial(0, math.prod(shape[:axis])) as outer,
            T.serial(0, inner) as column,
            T.serial(0, size) as index,
        ):

            def at(rank: Any) -> Any:
                return (outer * k + rank) * inner + column

            # An insertion sort that holds the best k so far. Of equal values, the earlier stays ahead.
            value = x[(outer * size + index) * inner + column]
            place[0] = tirx.min(index.astype("int64"), k)
            with T.While(tirx.if_then_else(place[0] > 0, beats(value, values[at(place[0] - 1)]), False)):
                with _when(place[0] < k):
                    values[at(place[0])] = values[at(place[0] - 1)]
                    indices[at(place[0])] = indices[at(place[0] - 1)]
                place[0] -= 1
            with _when(place[0] < k):
                values[at(place[0])] = value
                indices[at(place[0])] = index.astype("int64")

    kept = [*shape[:axis], count, *shape[axis + 1 :]]
    outputs = [(kept, tensor.ty.dtype), (kept, "int64"), ([1], "int64")]
    return _loops(builder, "top_k", body, [tensor], outputs, [*shape, count])[:2]


def _overlap(boxes: Any, first: Any, second: Any, centred: bool) -> Any:
    """Return the intersection over the union of two boxes, or 0 if either has no area."""

    def span(box: Any, axis: int) -> tuple[Any, Any]:
        a, b = boxes[box * 4 + axis], boxes[box * 4 + axis + 2]
        return (a - b / 2, a + b / 2) if centred else (tirx.min(a, b), tirx.max(a, b))

    one, other = ([span(box, axis) for axis in (0, 1)] for box in (first, second))
    sides = [
        tirx.max(tirx.min(a[1], b[1]) - tirx.max(a[0], b[0]), 0.0) for a, b in zip(one, other, strict=True)
    ]
    areas = [(box[0][1] - box[0][0]) * (box[1][1] - box[1][0]) for box in (one, other)]
    shared = sides[0] * sides[1]
    return tirx.Select(shared > 0, shared / (areas[0] + areas[1] - shared), 0.0)


def non_max_suppression(builder: relax.BlockBuilder, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
    defaults = (np.array([0], np.int64), np.array([0], np.float32), np.array([-np.inf], np.float32))
    given = zip([*inputs[2:], None, None, None], defaults, strict=False)
    settings = [
        relax.const(old) if new is None else builder.emit(relax.op.reshape(new, [1])) for new, old in given
    ]
    batches, classes, size = inputs[1].ty.shape.values

    def body(
        sizes: Shape,
        boxes: Any,
        scores: Any,
        most: Any,
        overlap: Any,
        least: Any,
        table: Any,
        count: Any,
        live: Any,
        state: Any,
    ) -> None:
        batches, classes, size = sizes
        alive, taken, best, kept = range(4)
        count[0] = _int64(0)
        with T.serial(0, batches) as batch, T.serial(0, classes) as kind:
            row = (batch * classes + kind) * size
            state[alive] = state[taken] = _int64(0)
            with T.serial(0, size) as box, _when(scores[row + box] > least[0]):
                live[state[alive]] = box.astype("int64")
                state[alive] += 1
            with T.While(tirx.all(state[alive] > 0, state[taken] < most[0])):
                state[best] = live[0]
                with (
                    T.serial(0, state[alive]) as index,
                    _when(scores[row + live[index]] > scores[row + state[best]]),
                ):
                    state[best] = live[index]
                for column, value in enumerate((batch, kind, state[best])):
                    table[count[0] * 3 + column] = value.astype("int64")
                count[0] += 1
                state[taken] += 1
                state[kept] = _int64(0)
                with T.serial(0, state[alive]) as index:
                    pair = (batch * size + state[best], batch * size + live[index])
                    apart = _overlap(boxes, *pair, attributes.get("center_point_box", 0)) <= overlap[0]
                    with _when(tirx.all(live[index] != state[best], apart)):
                        live[state[kept]] = live[index]
                        state[kept] += 1
                state[alive] = state[kept]

    known = len(inputs) > 2 and is_constant(inputs[2]) and isinstance(size, tirx.IntImm)
    each = min(max(int(inputs[2].value.numpy().item()), 1), int(size)) if known else size
    shapes = ([batches * classes * each, 3], [1], [size], [4])
    table, count, *_ = _loops(
        builder,
        "non_max_suppression",
        body,
        [*inputs[:2], *settings],
        [(s, "int64") for s in shapes],
        (batches, classes, size),
    )
    return _trimmed(builder, table, count, 0)
