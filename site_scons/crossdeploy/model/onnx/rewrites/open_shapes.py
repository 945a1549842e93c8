"""Operators whose shapes are known only at run time, reduced to a few whose sizes are spelt out.

Those few are Reshape, Expand, Slice, Range and TopK. Where an operator needs two sizes to be equal and that
cannot be proved, one operand is reshaped to the other's, which is checked when the model runs.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from crossdeploy.core import sizes
from crossdeploy.core.sizes import Size, ceil_divide, greatest, least, maximum, minimum, product
from crossdeploy.model.onnx.builder import Call, Misfit, Rewrite
from crossdeploy.model.onnx.open_sizes import size_array
from crossdeploy.model.onnx.rewrites.open_resize import resize
from crossdeploy.model.onnx.values import Unsupported, Value, concatenate

_BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Min Mod Mul Or Pow PRelu Sub Where Xor"""
_MOST_FOUND_SIZES = 5  # that the data decides, in one Concat


def _shaped(x: Value, shape: Sequence[Size]) -> Value:
    if tuple(shape) == x.shape:
        return x
    if isinstance(x.size - product(shape), int) and x.size != product(shape):
        raise Misfit(f"it cannot make {list(x.shape)} into {list(shape)}")
    zero = {"allowzero": 1} if x.graph.opset >= 14 else {}
    return x.graph.sized("Reshape", [x, size_array(shape)], shape, **zero)


def _again(call: Call, operands: Sequence[Value | None]) -> Any:
    if all(new is old for new, old in zip(operands, call.operands, strict=True)):
        return NotImplemented
    return tuple(call.graph.add(call.node, operands, call.scope))


def _agreed(*candidates: Size) -> Size:
    """The one to use of several sizes that must be equal: a number, or else the plainest."""
    if len({size for size in candidates if isinstance(size, int)}) > 1:
        raise Misfit(f"its operands have the sizes {' and '.join(map(str, candidates))}, which must be equal")
    return min(candidates, key=lambda size: (not isinstance(size, int), len(str(size))))


def _broadcast(*shapes: Sequence[Size]) -> list[Size]:
    result = []
    for axis in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        candidates = list(dict.fromkeys(size for size in axis if size != 1)) or [1]
        if never_one := [size for size in candidates if least(size) > 1 or size == 0]:
            result.append(_agreed(*never_one))
        else:
            # Any of them may turn out to be 1. The product is there for 1 against 0.
            either = functools.reduce(maximum, candidates)
            result.append(
                minimum(either, product(candidates))
                if min(map(least, candidates)) < 1 and candidates[1:]
                else either
            )
    return result[::-1]


def _stretched(x: Value, shape: Sequence[Size]) -> Value:
    """Give `x` the sizes of `shape`, apart from those that it is sure to have as 1."""
    pairs = list(zip(x.shape, shape[len(shape) - x.rank :], strict=True))
    x = _shaped(x, [new if least(old) > 1 else old for old, new in pairs])
    wanted = tuple(1 if old == 1 else new for old, new in pairs)
    return x if x.shape == wanted else x.graph.sized("Expand", [x, size_array(wanted)], wanted)


def _elementwise(call: Call) -> Any:
    shape = _broadcast(*(x.shape for x in call.operands))
    return _again(call, [_stretched(x, shape) for x in call.operands])


def _expand(call: Call) -> Any:
    shape = tuple(_broadcast(call.operands[0].shape, call.graph.sizes.read(call.operands[1])))
    x = _stretched(call.operands[0], shape)
    return x if x.shape == shape else call.graph.sized("Expand", [x, size_array(shape)], shape)


def _constant_of_shape(call: Call) -> Any:
    value = numpy_helper.to_array(call.get("value")) if call.get("value") else np.float32(0)
    return call.graph.constant(value.reshape(())).expand(*call.graph.sizes.read(call.operands[0]))


def _reshape(call: Call) -> Any:
    x, wanted = call.operands
    copies_zeros = not call.get("allowzero")
    maker = call.graph.makers.get(wanted.name)
    if wanted.contents is None and not (maker and maker.op_type == "Concat"):
        wanted = _resolved(x, wanted, copies_zeros)
    shape = call.graph.sizes.read(wanted)
    shape = [x.shape[axis] if size == 0 and copies_zeros else size for axis, size in enumerate(shape)]
    if -1 in shape:
        others = product(size for size in shape if size != -1)
        rest = sizes.exact_quotient(x.size, others)
        shape[shape.index(-1)] = x.size // maximum(others, 1) if rest is None else rest
    return _shaped(x, shape)


def _resolved(x: Value, shape: Value, copies_zeros: bool) -> Value:
    """Work out at run time what each 0 and -1 stands for."""
    if copies_zeros:
        own = x.graph.sizes_value([*x.shape, *[0] * shape.size][: shape.size])
        shape = own.where(shape.apply("Equal", 0), shape)
    others = shape.apply("Abs").reduce("ReduceProd", [0]).apply("Max", 1)
    return (x.graph.sizes_value(x.size) / others).where(shape.apply("Less", 0), shape)


def _flatten(call: Call) -> Any:
    (x,), axis = call.operands, call.get("axis", 1)
    return _shaped(x, [product(x.shape[:axis]), product(x.shape[axis:])])


def _squeeze(call: Call) -> Any:
    x, axes = call.inputs(2)
    if axes and axes.array.size:
        dropped = {axis % x.rank for axis in axes.array.ravel()}
    elif any(size != 1 and least(size) <= 1 <= greatest(size) for size in x.shape):
        raise Unsupported("it names no axes, so the rank of its result would change with the sizes")
    else:
        dropped = {axis for axis, size in enumerate(x.shape) if size == 1}
    return _shaped(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def _unsqueeze(call: Call) -> Any:
    x, axes = call.operands
    shape = list(x.shape)
    for axis in sorted(axes.array.ravel() % (x.rank + axes.size)):
        shape.insert(axis, 1)
    return _shaped(x, shape)


def _tile(call: Call) -> Any:
    x, repeats = call.operands[0], call.graph.sizes.read(call.operands[1])
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = _shaped(x, [size for _, old in pairs for size in (1, old)])
    return _shaped(spaced.expand(*itertools.chain(*pairs)), [count * old for count, old in pairs])


def _bound(index: Value, size: Size, step: int) -> Size:
    """Return one end of a slice as a size. If the data decides it, it is clamped first."""
    if index.contents is not None:
        (known,) = index.graph.sizes.read(index)
        if least(known) >= 0 or greatest(known) < 0:
            return known
        # Spelling out "from either end" at each slice would make the sizes after it ever longer.
        index = index.graph.sized("Reshape", [index, size_array([1])], [1])
    index, whole = index.cast(np.int64), index.graph.sizes_value(size)
    index = (index + whole).where(index.apply("Less", 0), index).apply("Min", whole)
    if step > 0:
        return minimum(index.graph.sizes.read(index, greatest(size))[0], size)
    # Going backwards, -1 means "past the first", which a slice can say only by counting from the end.
    return minimum(index.graph.sizes.read(index + 1, greatest(size) + 1)[0], size) - 1 - size


def _slice(call: Call) -> Any:
    x, starts, ends, axes, steps = call.inputs(5)
    for index, axis in enumerate((axes.array.ravel() % x.rank).tolist() if axes else range(starts.size)):
        size, step = x.shape[axis], int(steps.array.ravel()[index]) if steps else 1
        start, end = (
            _bound(each.take([index]) if each.size > 1 else each, size, step) for each in (starts, ends)
        )
        x = _cut(x, axis, *sizes.slice_span(size, start, end, step), step)
    return x


def _cut(x: Value, axis: int, first: Size, count: Size, step: int = 1) -> Value:
    size = x.shape[axis]
    if (first, count, step) == (0, size, 1):
        return x
    stop = first + count * step - size * (step < 0)
    operands = [x, *(size_array([number]) for number in (first, stop, axis, step))]
    return x.graph.sized("Slice", operands, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def _range(call: Call) -> Any:
    start, limit, delta = (x.reshape() for x in call.operands)
    whole = [
        x.contents is not None and (x.sizes is not None or not x.array % 1) for x in (start, limit, delta)
    ]
    step = int(delta.array) if delta.constant is not None and whole[2] else 0
    if step and all(whole):
        (first,), (end,) = map(call.graph.sizes.read, (start, limit))
        count = maximum(ceil_divide(end - first if step > 0 else first - end, abs(step)), 0)
    elif step == 1 and start.constant == 0 and not limit.is_float:
        (count,) = call.graph.sizes.read(limit)
    else:
        span = (limit - start).cast(np.float32 if start.dtype == np.float32 else np.float64)
        (count,) = call.graph.sizes.read((span / delta.cast(span.dtype)).apply("Ceil"))
    values = call.graph.count_up(count).cast(start.dtype)
    values = values if step == 1 else values * delta
    return values if start.constant == 0 else values + start


def _top_k(call: Call) -> Any:
    x, axis = call.operands[0], call.get("axis", -1) % call.operands[0].rank
    (count,) = call.graph.sizes.read(call.operands[1])
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return tuple(call.graph.sized("TopK", [x, size_array([count])], shape, outputs=2, **call.attributes()))


def _non_zero(call: Call) -> Any:
    """Masked assignment looks for the same elements several times. Only one search shows the counts equal."""
    earlier = (node for node in call.graph.nodes if node.op_type == "NonZero")
    same = next((node for node in earlier if node.input[0] == call.operands[0].name), None)
    if same:
        return call.graph.values[same.output[0]]
    (x,) = call.operands
    return call.graph.sized("NonZero", [x], (max(x.rank, 1), None))


def _pad(call: Call) -> Any:
    x, pads, fill, axes = call.inputs(4)
    mode = call.get("mode", "constant")
    if pads is None:
        return NotImplemented
    fixed = pads.constant is not None and (pads.array >= 0).all()
    if (
        fixed
        and mode == "constant"
        and not axes
        and (fill is None or (fill.constant is not None and not fill.rank))
    ):
        return NotImplemented
    padded = (axes.array % x.rank).tolist() if axes else list(range(x.rank))
    filler = fill.reshape() if fill and fill.size else call.graph.constant(np.zeros((), x.dtype))
    if pads.contents is None and (mode != "constant" or least(x.size) > 0):
        return _pad_by_data(x, pads, padded, mode, filler)
    amounts = call.graph.sizes.read_signed(pads)
    for index, axis in enumerate(padded):
        before, after, size = amounts[index], amounts[index + len(amounts) // 2], x.shape[axis]
        if before != 0 or after != 0:
            shape = (*x.shape[:axis], size + before + after, *x.shape[axis + 1 :])
            first = minimum(maximum(-before, 0), size)
            x = _cut(x, axis, first, maximum(size - first - maximum(-after, 0), 0))
            x = _shaped(_pad_axis(x, axis, maximum(before, 0), maximum(after, 0), mode, filler), shape)
    return x


def _pad_axis(x: Value, axis: int, before: Size, after: Size, mode: str, filler: Value) -> Value:
    size = x.shape[axis]
    if mode == "constant":
        first, last = (
            filler.expand(*x.shape[:axis], count, *x.shape[axis + 1 :]) for count in (before, after)
        )
        return concatenate([first, x, last], axis)
    places = x.graph.count_up(before + size + after) - x.graph.sizes_value(before)
    return x.take(_within(places, x.graph.sizes_value(size), mode), axis)


def _pad_by_data(x: Value, pads: Value, axes: list[int], mode: str, filler: Value) -> Value:
    """Give each new length one symbol. Spelt out from signed pads, the sizes take minutes to compile."""
    before, after = pads.slice(0, 0, len(axes)), pads.slice(0, len(axes), 2 * len(axes))
    old = x.graph.sizes_value([x.shape[axis] for axis in axes])
    first = before.apply("Neg").apply("Max", 0)
    kept = old - first + after.apply("Min", 0)
    for index, length in enumerate(x.graph.sizes.read(old + before + after)):
        axis, places = axes[index], x.graph.count_up(length) - before.take(index)
        if mode == "constant":
            nearest = _within(places, old.take(index), "edge")
            inside = nearest.apply("Equal", places).reshape(length, *[1] * (x.rank - axis - 1))
            x = x.take(nearest, axis).where(inside, filler)
        else:
            start = first.take(index)
            x = x.take(_within(places - start, kept.take(index), mode) + start, axis)
    return x


def _within(places: Value, size: Value, mode: str) -> Value:
    """Return the place from 0 to below `size` that each of `places` copies."""
    if mode == "edge":
        return places.apply("Max", 0).apply("Min", size - 1)
    period = (size if mode == "wrap" else size * 2 - 2).apply("Max", 1)
    places = places.apply("Mod", period)
    return places if mode == "wrap" else places.apply("Min", period - places)


def _concat(call: Call) -> Any:
    axis = call.get("axis") % call.operands[0].rank
    parts = [x for x in call.operands if x.shape[axis] != 0] or call.operands[:1]
    if len(parts) < len(call.operands):
        return concatenate(parts, axis)
    columns = list(zip(*(x.shape for x in parts), strict=True))
    shapes = ([size if n == axis else _agreed(*columns[n]) for n, size in enumerate(x.shape)] for x in parts)
    parts = list(map(_shaped, parts, shapes))
    found = {symbol.name for size in columns[axis] for symbol in sizes.symbols_of(size)}
    if min(len(parts), len(found - call.graph.sizes.table.given)) <= _MOST_FOUND_SIZES:
        return _again(call, parts)
    # A detector joins what it found for each class. That sum would be in every later kernel and shape.
    while len(parts) > 1:
        groups = [
            parts[start : start + _MOST_FOUND_SIZES] for start in range(0, len(parts), _MOST_FOUND_SIZES)
        ]
        parts = [call.graph.sizes.rename(concatenate(g, axis), axis) if g[1:] else g[0] for g in groups]
    return parts[0]


def _with_size(x: Value, axis: int, size: Size) -> Value:
    shape = list(x.shape)
    shape[axis] = size
    return _shaped(x, shape)


def _matmul(call: Call) -> Any:
    left, right, *others = call.operands
    inner = (0 if call.get("transA") else -1), (-1 if call.get("transB") or right.rank == 1 else -2)
    depth = _agreed(left.shape[inner[0]], right.shape[inner[1]])
    pair = [_with_size(x, axis, depth) for x, axis in zip((left, right), inner, strict=True)]
    batch = _broadcast(left.shape[:-2], right.shape[:-2])
    return _again(call, [*(_stretched(x, [*batch, *x.shape[-2:]]) for x in pair), *others])


def _conv(call: Call) -> Any:
    x, weights, *others = call.operands
    return _again(call, [_with_size(x, 1, weights.shape[1] * call.get("group", 1)), weights, *others])


def _scatter_nd(call: Call) -> Any:
    data, indices, updates = call.operands
    return _again(
        call, [data, indices, _shaped(updates, [*indices.shape[:-1], *data.shape[indices.shape[-1] :]])]
    )


def _scatter_elements(call: Call) -> Any:
    data, indices, updates = call.operands
    return _again(call, [data, indices, _shaped(updates, indices.shape)])


def _gather_nd(call: Call) -> Any:
    (data, indices), batch = call.operands, call.get("batch_dims", 0)
    return _again(call, [data, _shaped(indices, [*data.shape[:batch], *indices.shape[batch:]])])


def _non_max_suppression(call: Call) -> Any:
    boxes, scores, *settings = call.operands
    batch, count = _agreed(boxes.shape[0], scores.shape[0]), _agreed(boxes.shape[1], scores.shape[2])
    return _again(
        call, [_shaped(boxes, [batch, count, 4]), _shaped(scores, [batch, scores.shape[1], count]), *settings]
    )


def _roi_align(call: Call) -> Any:
    x, boxes, images = call.operands
    return _again(call, [x, _with_size(boxes, 1, 4), _shaped(images, boxes.shape[:1])])


def _depth_to_space(call: Call) -> Any:
    (batch, channels, height, width), size = call.operands[0].shape, call.get("blocksize")
    if call.get("mode", "DCR") == "DCR":
        blocks = call.operands[0].reshape(batch, size, size, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = call.operands[0].reshape(batch, -1, size, size, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels // size**2, height * size, width * size)


def _space_to_depth(call: Call) -> Any:
    (batch, channels, height, width), size = call.operands[0].shape, call.get("blocksize")
    blocks = call.operands[0].reshape(batch, channels, height // size, size, width // size, size)
    order = (0, 1, 3, 5, 2, 4) if call.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return blocks.transpose(*order).reshape(batch, channels * size**2, height // size, width // size)


# These come before the other rewrites, for a node that has a size or an operand which is open.
OPEN_REWRITES: dict[str, Rewrite] = {
    **dict.fromkeys(_BROADCASTING.split(), _elementwise),
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger"), _matmul),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Conv": _conv,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "GatherND": _gather_nd,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": resize,
    "RoiAlign": _roi_align,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "TopK": _top_k,
    "Unsqueeze": _unsqueeze,
}
