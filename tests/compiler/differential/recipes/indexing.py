"""Operators that move, pick or make elements."""

import math

import numpy as np
from onnx import numpy_helper

from compiler.differential.drawing import Data, Misfit, is_float, is_plain, type_code


def _plain_result(d):
    return d.pick(*filter(is_plain, d.schema.outputs[0].types))


def reshape(d):
    shape = d.shape()
    target = [int(size) for size in d.random.permutation([*shape, 1])]
    if len(target) > 1 and d.chance():
        target[:2] = [target[0] * target[1]]
    if 0 in shape:
        d.set(allowzero=1)
    elif not d.maybe("allowzero"):
        target = [
            0 if shape[at : at + 1] == (size,) and d.chance() else size for at, size in enumerate(target)
        ]
    if 0 not in shape and d.chance():
        target[d.between(0, len(target) - 1)] = -1
    return [shape, target]


def flatten(d):
    shape = d.shape(1)
    d.maybe("axis", d.axis(len(shape)), d.axis(len(shape)), len(shape))
    return [shape]


def squeeze(d):
    shape = d.shape(1, sizes=None if d.given else (1, 1, 2, 3))
    ones = [d.signed(axis, len(shape)) for axis, size in enumerate(shape) if size == 1 and d.chance(0.7)]
    return [shape, d.either("axes", ones or None)]


def unsqueeze(d):
    shape, count = d.shape(0, 3), d.between(1, 2)
    return [shape, d.either("axes", d.axes(len(shape) + count, least=count)[:count])]


def transpose(d):
    shape = d.shape(1, 5)
    d.maybe("perm", d.random.permutation(len(shape)).tolist())
    return [shape]


def _resized(shape, axis, size):
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def concat(d):
    shape = d.shape(1)
    d.set(axis=(axis := d.axis(len(shape))))
    return [shape, *(_resized(shape, axis, d.size()) for _ in range(d.between(0, 3)))]


def split(d):
    shape = d.shape(1, may_be_empty=False)
    size = shape[d.maybe("axis", d.axis(len(shape)), default=0)]
    d.outputs = d.between(1, min(size, 3))
    if d.chance(0.4) and (d.version >= 18 or size % d.outputs == 0):
        d.set(num_outputs=d.outputs)
        return [shape]
    edges = [0, *sorted(d.between(0, size, d.outputs - 1)), size]
    return [shape, d.either("split", np.diff(edges).tolist())]


def slice_(d):
    shape = d.shape(1)
    named = d.chance(0.7)
    axes = d.axes(len(shape)) if named else list(range(d.between(1, len(shape))))
    steps = [d.pick(1, 1, 2, 3, -1, -2) for _ in axes] if d.version >= 10 and d.chance(0.7) else None
    starts, ends = [], []
    limits = np.iinfo(d.dtype(1) if d.version >= 10 else np.int64)
    for axis, step in zip(axes, steps or [1] * len(axes), strict=True):
        size = shape[axis]
        low = d.pick(d.between(0, size // 2), d.between(-size, -size // 2), -size - 2, int(limits.min))
        high = d.pick(d.between(size // 2, size), -1, size + 2, int(limits.max))
        start, end = (low, high) if (step > 0) != d.chance(0.08) else (high, low)
        starts.append(start)
        ends.append(end)
    operands = d.either("starts", starts), d.either("ends", ends), d.either("axes", axes if named else None)
    return [shape, *operands, steps]


def expand(d):
    shape = d.shape()
    target = [d.size() if size == 1 else d.pick(1, size) for size in shape]
    return [shape, [d.size(), *target] if d.chance() else target[d.between(0, len(target)) :]]


def tile(d):
    shape = d.shape(1, 3)
    return [shape, d.between(0 if d.empty else 1, 3, len(shape))]


def pad(d):
    shape = d.shape(1, may_be_empty=False)
    mode = d.maybe("mode", "constant", "reflect", "edge", *["wrap"] * (d.version >= 19), default="constant")
    axes = d.optional(d.axes(len(shape))) if d.version >= 18 else None
    sizes = [shape[axis] for axis in axes or range(len(shape))]
    crops = mode == "constant" and d.chance(0.3)
    pads = [
        d.between(-(size // 3) * crops, min(size - 1, 3) if mode != "constant" else 2) for size in sizes * 2
    ]
    d.maybe("value", 1.5)
    return [shape, d.either("pads", pads), d.optional(d.data(0, ())), axes]


def centre_crop(d):
    shape = d.shape(1, may_be_empty=False)
    axes = d.maybe("axes", d.axes(len(shape)), default=shape)
    return [shape, [d.size() for _ in axes]]


def depth_to_space(d):
    batch, channels, height, width = d.shape(4, 4, sizes=(1, 2, 3))
    d.set(blocksize=(block := d.between(1, 3)))
    d.maybe("mode", "DCR", "CRD")
    if d.schema.name == "DepthToSpace":
        return [(batch, channels * block * block, height, width)]
    return [(batch, channels, height * block, width * block)]


def gather(d):
    shape = d.shape(1, may_be_empty=False)
    axis = d.maybe("axis", d.axis(len(shape)), default=0)
    return [shape, d.indices(1, d.shape(0, 2), shape[axis])]


def gather_elements(d):
    shape = d.shape(1, may_be_empty=False)
    axis = d.maybe("axis", d.axis(len(shape)), default=0)
    smaller = tuple(d.pick(size, d.between(1, size)) for size in shape)
    return [shape, d.indices(1, _resized(smaller, axis, d.size()), shape[axis])]


def gather_nd(d):
    shape = d.shape(1, may_be_empty=False)
    batch = d.maybe("batch_dims", d.between(0, len(shape) - 1), default=0)
    rows = (*shape[:batch], *d.shape(0, 2))
    columns = [d.indices(1, rows, size).array for size in shape[batch : d.between(batch + 1, len(shape))]]
    return [shape, Data(np.stack(columns, -1))]


def _reduction(d):
    d.special = False
    return d.maybe("reduction", "none", "add", "mul", *("max", "min") * (d.version >= 18), default="none")


def scatter_elements(d):
    shape = d.shape(1, may_be_empty=False)
    axis = d.maybe("axis", d.axis(len(shape)), default=0)
    smaller = tuple(d.pick(size, d.between(1, size)) for size in shape)
    indices = d.indices(1, smaller, shape[axis]).array
    if _reduction(d) == "none":  # the standard leaves the order of two writes to one place open
        order = d.random.random(_resized(smaller, axis, shape[axis])).argsort(axis)
        indices = order.take(range(smaller[axis]), axis) - shape[axis] * (d.version >= 11 and d.chance())
    return [shape, Data(indices.astype(d.dtype(1))), d.finite(0, smaller, -2, 2)]


def scatter_nd(d):
    shape = d.shape(1, may_be_empty=False)
    depth, rows = d.between(1, len(shape)), d.shape(0, 2, sizes=(1, 2))
    repeats = _reduction(d) != "none" or math.prod(rows) > math.prod(shape[:depth])
    if repeats and d.attributes.get("reduction") in (None, "none"):
        rows, repeats = (1,), False
    places = d.random.choice(math.prod(shape[:depth]), rows, replace=repeats)
    indices = np.stack(np.unravel_index(places, shape[:depth]), -1) - np.array(shape[:depth]) * d.chance(0.3)
    return [shape, Data(indices.astype(d.dtype(1))), (*rows, *shape[depth:])]


def tensor_scatter(d):
    shape = d.shape(3, may_be_empty=False)
    axis = d.maybe("axis", d.signed(d.between(1, len(shape) - 1), len(shape)), default=-2)
    fresh = d.between(1, shape[axis])
    last = shape[axis] * 2 if d.maybe("mode", "linear", "circular") == "circular" else shape[axis] - fresh
    return [shape, _resized(shape, axis, fresh), d.optional(d.finite(2, shape[:1], 0, last))]


def compress(d):
    shape = d.shape(1, may_be_empty=False)
    axis = d.maybe("axis", d.axis(len(shape)))
    size = math.prod(shape) if axis is None else shape[axis]
    return [shape, (d.pick(size, d.between(1, size)),)]


def one_hot(d):
    shape, depth = d.shape(1, 3), d.size()
    d.maybe("axis", d.axis(len(shape) + 1))
    indices = d.finite(0, shape, -depth - 1 if d.version >= 11 else 0, depth + 1).array
    return [Data(np.trunc(indices).astype(indices.dtype)), d.pick(depth, [depth]), d.finite(2, (2,))]


def reverse_sequence(d):
    shape = d.shape(2, may_be_empty=False)
    time = d.pick(0, 1)
    d.set(time_axis=time, batch_axis=1 - time)
    return [shape, d.finite(1, (shape[1 - time],), 0, shape[time])]


def trilu(d):
    return [d.shape(2), d.optional(d.finite(1, ()))]


def eye_like(d):
    d.maybe("dtype", type_code(_plain_result(d)))
    d.maybe("k", -2, 1, 9)
    return [d.shape(2, 2)]


def shape_of(d):
    shape = d.shape()
    d.maybe("start", d.between(-5, 5))
    d.maybe("end", d.between(-5, 5))
    return [shape]


def constant(d):
    values = {
        "value": numpy_helper.from_array(np.asarray(d.random.uniform(0, 9, d.shape()), _plain_result(d))),
        "value_float": 1.5,
        "value_floats": [1.5, -2.0],
        "value_int": 7,
        "value_ints": [3, -4],
    }
    kind = d.pick(*(kind for kind in values if kind in d.schema.attributes))
    d.set(**{kind: values[kind]})
    return []


def constant_of_shape(d):
    d.maybe("value", numpy_helper.from_array(np.array([3], _plain_result(d))))
    # Beyond a megabyte, the result is not folded.
    return [[700, 1600] if d.chance(0.15) else list(d.shape())]


def range_(d):
    if d.given:
        raise Misfit
    step = d.pick(1, 2, -1, -3, *(0.25, -0.75) * is_float(d.dtype()))
    return [start := d.between(-5, 5), start + d.between(-1, 9) * (1 if step > 0 else -1), step]


def extract_features(d):
    shape = d.shape(1, 3, may_be_empty=False)
    return [shape, d.indices(1, (d.size(),), shape[-1], negative=False)]


def suppression(d):
    batches, classes, count = d.pick(1, 2), d.pick(1, 3), d.pick(1, 6, 20)
    boxes = Data(d.random.uniform(0.1, 1, (batches, count, 4)).astype(np.float32))
    scores = Data(d.random.random((batches, classes, count), np.float32))
    settings = [d.finite(2, (1,), 0, 8), d.finite(3, (1,), 0, 1), d.finite(4, (1,), 0, 1)]
    return [boxes, scores, *settings[: d.between(0, 3) or 2]]


RECIPES = {
    "CenterCropPad": centre_crop,
    "Compress": compress,
    "Concat": concat,
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "DepthToSpace SpaceToDepth": depth_to_space,
    "Expand": expand,
    "EyeLike": eye_like,
    "Flatten": flatten,
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "NonMaxSuppression": suppression,
    "NonZero Shape Size": shape_of,
    "OneHot": one_hot,
    "Pad": pad,
    "Range": range_,
    "Reshape": reshape,
    "ReverseSequence": reverse_sequence,
    "Scatter ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "Slice": slice_,
    "Split": split,
    "Squeeze": squeeze,
    "TensorScatter": tensor_scatter,
    "Tile": tile,
    "Transpose": transpose,
    "Trilu": trilu,
    "Unsqueeze": unsqueeze,
    "ai.onnx.ml.ArrayFeatureExtractor": extract_features,
}
