"""Convolutions, pools, and operators that resample an image."""

import math

import numpy as np

from compiler.differential.drawing import Data, is_float

_ACTIVATIONS = {
    "Relu": [],
    "Tanh": [],
    "Sigmoid": [],
    "LeakyRelu": [0.2],
    "HardSigmoid": [0.3, 0.4],
    "Clip": [-1.0, 2.0],
}


def image(d, most=5):
    if d.given:
        return d.shape(3, most)
    rank = min(d.pick(1, 2, 2, 2, 3), most - 2)
    return (d.pick(1, 2), d.pick(1, 2, 3, 4, 6, 17), *d.between(1, 9 if rank < 3 else 5, rank))


def window(d, sizes, automatic=("SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET")):
    """Set the attributes of a window that fits, and return its kernel."""
    rank = len(sizes)
    auto_pad = d.maybe("auto_pad", None, None, None, *automatic, default="NOTSET")
    dilates = not auto_pad.startswith("SAME") and d.chance(0.6)
    dilations = d.maybe("dilations", d.between(1, 3, rank) if dilates else None, default=[1] * rank)
    kernel = [
        d.between(1, min((size - 1) // step + 1, 4)) for size, step in zip(sizes, dilations, strict=True)
    ]
    # With a stride beyond the kernel, the standard's formula for SAME gives negative padding.
    d.maybe("strides", [d.between(1, min(taps, 3) if auto_pad.startswith("SAME") else 3) for taps in kernel])
    if auto_pad == "NOTSET":
        d.maybe("pads", [d.between(0, taps - 1) for taps in kernel * 2])
    else:
        d.set(ceil_mode=None)
    d.set(kernel_shape=kernel)
    return kernel


def convolution_shapes(d):
    shape = image(d)
    kernel = window(d, shape[2:])
    groups = d.maybe("group", *(n for n in range(1, shape[1] + 1) if shape[1] % n == 0), default=1)
    d.maybe("kernel_shape", kernel)
    return shape, (groups * d.pick(1, 1, 2, 5), shape[1] // groups, *kernel)


def convolution(d):
    shape, weights = convolution_shapes(d)
    return [shape, d.finite(1, weights, -1, 1), d.optional(d.finite(1, weights[:1]))]


def fused_convolution(d):
    name = d.pick(*_ACTIVATIONS)
    d.set(activation=name, activation_params=_ACTIVATIONS[name] or None)
    d.special = False
    return convolution(d)


def transposed_convolution(d):
    shape = image(d)
    rank, kernel = len(shape) - 2, window(d, [5] * (len(shape) - 2))
    groups = d.maybe("group", *(n for n in range(1, shape[1] + 1) if shape[1] % n == 0), default=1)
    strides = d.attributes["strides"] or [1] * rank
    if d.attributes.get("pads"):
        d.set(
            pads=[
                min(pad, (taps - 1) // 2) for pad, taps in zip(d.attributes["pads"], kernel * 2, strict=True)
            ]
        )
    if d.chance(0.25) and not d.attributes["dilations"]:
        sizes = zip(shape[2:], strides, kernel, strict=True)
        d.set(output_shape=[(n - 1) * s + d.between(1, taps) for n, s, taps in sizes], pads=None)
    elif not d.attributes["auto_pad"]:
        d.maybe("output_padding", [d.between(0, stride - 1) for stride in strides])
    filters = d.pick(1, 2, 5)
    weights = d.finite(1, (shape[1], filters, *kernel), -1, 1)
    return [d.finite(0, shape), weights, d.optional(d.finite(1, (filters * groups,)))]


def pool(d):
    shape = image(d)
    window(d, shape[2:])
    d.maybe("p", 1, 2, 3)
    d.outputs = d.pick(1, 1, len(d.schema.outputs))
    return [d.data(0, shape, special=d.outputs == 1 and d.rare([np.inf, -np.inf], [0]))]


def unpool(d):
    shape = image(d)
    kernel = d.between(1, 3, len(shape) - 2)
    d.set(kernel_shape=kernel, strides=(strides := [taps + d.pick(0, 1) for taps in kernel]))
    sizes = [(n - 1) * s + taps for n, s, taps in zip(shape[2:], strides, kernel, strict=True)]
    places = d.random.permutation(math.prod(shape[:2]) * math.prod(sizes))[: math.prod(shape)]
    return [shape, Data(places.reshape(shape)), d.optional([*shape[:2], *sizes])]


def col2im(d):
    sizes = d.between(2, 6, d.pick(2, 2, 3))
    kernel, rank = window(d, sizes), len(sizes)
    pads = np.reshape(d.attributes["pads"] or [0] * 2 * rank, (2, rank)).sum(0)
    span = (np.array(kernel) - 1) * (d.attributes["dilations"] or 1) + 1
    blocks = int(np.prod((sizes + pads - span) // (d.attributes["strides"] or 1) + 1))
    return [d.finite(0, (d.pick(1, 2), d.pick(1, 3) * math.prod(kernel), blocks)), sizes, kernel]


def upsample(d):
    shape = image(d, 4) if d.given else (d.pick(1, 2), d.size(), d.size(), d.size())
    d.steps = d.maybe("mode", "nearest", "linear") == "linear"
    factors = (1.0, 2.0, 2.0, 3.0, 1.5, 2.6, *(0.5, 0.7) * (d.schema.name == "Resize"))
    scales = [1.0, 1.0, *(d.pick(*factors) if size > 1 else 2.0 for size in shape[2:])]
    return [d.finite(0, shape, -40, 40), d.either("scales", scales)]


def resize(d):
    if d.version < 11:
        return upsample(d)
    shape = image(d) if d.given or d.chance(0.3) else (d.pick(1, 2), d.size(), d.size(), d.size())
    smooth = ("linear", "linear", *["cubic"] * (len(shape) == 4 and is_float(d.dtype())))
    mode = d.maybe("mode", "nearest", *smooth * (d.dtype() != np.bool_), default="nearest")
    d.steps = mode != "nearest"
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transforms += ["half_pixel_symmetric"] * (d.version >= 19) + ["tf_half_pixel_for_nn"] * (d.version < 13)
    crops = d.maybe("coordinate_transformation_mode", *transforms) == "tf_crop_and_resize"
    antialias = d.maybe("antialias", 0, int(mode != "nearest" and not crops and is_float(d.dtype())))
    d.maybe("exclude_outside", 0, int(mode == "cubic" or bool(antialias)))
    spatial = list(range(2, len(shape)))
    named = d.maybe("axes", None, spatial, spatial[::-1])
    axes = named or range(len(shape))
    factors = (2, 2, 3) if d.chance(0.3) else (1, 2, 1.5, 2.6, 0.5, 0.7)
    scales = [1 if axis < 2 else d.pick(*factors) if shape[axis] > 1 else 2 for axis in axes]
    nothing = [] if d.version < 13 else None
    corners = [(0, 1) if axis < 2 else (d.pick(-0.23, 0.11), d.pick(0.83, 1.27)) for axis in axes]
    roi = np.float32(corners).T.ravel() if crops else nothing
    if d.chance() and not crops:
        return [d.finite(0, shape, -40, 40), roi, scales]
    if named:
        d.maybe("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    sizes = [int(shape[axis] * scale) for axis, scale in zip(axes, scales, strict=True)]
    return [d.finite(0, shape, -40, 40), roi, nothing, sizes]


def _boxes(d, shape, count):
    scale = d.maybe("spatial_scale", default=1)
    corners = d.random.uniform(-1.5, np.array(shape[:1:-1]) + 1.5, (count, 2, 2)) / scale
    return np.sort(corners, 1).reshape(count, 4).astype(d.dtype())


def roi_align(d):
    shape, count = d.shape(4, 4, may_be_empty=False), d.size()
    d.maybe("coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    d.maybe("mode", "avg", "avg", "max")
    for name, least in (("output_height", 1), ("output_width", 1), ("sampling_ratio", 0)):
        d.maybe(name, d.between(least, 3))
    return [
        d.finite(0, shape),
        Data(_boxes(d, shape, count)),
        d.indices(2, (count,), shape[0], negative=False),
    ]


def roi_pool(d):
    shape, count = d.shape(4, 4, may_be_empty=False), d.size()
    d.set(pooled_shape=d.between(1, 3, 2))
    rois = np.column_stack([d.between(0, shape[0] - 1, count), _boxes(d, shape, count)])
    return [d.finite(0, shape), Data(rois.astype(d.dtype()))]


def grid_sample(d):
    shape = d.shape(4, 4 if d.version < 20 else 5, may_be_empty=False)
    modes = ("linear", "cubic") if d.version >= 20 else ("bilinear", "bicubic")
    d.maybe("mode", "nearest", *modes[: 2 if len(shape) == 4 else 1] * is_float(d.dtype()))
    if not is_float(d.dtype()):
        d.set(mode="nearest")
    rank, reach = len(shape) - 2, d.pick(1, 1.5, 4)
    grid = d.random.uniform(-reach, reach, (shape[0], *d.between(1, 4, rank), rank))
    return [d.finite(0, shape), Data(grid.astype(d.dtype(1)))]


def affine_grid(d):
    rank, batch = d.pick(2, 3), d.pick(1, 2)
    return [d.finite(0, (batch, rank, rank + 1)), [batch, 1, *d.between(2, 5, rank)]]


def causal_convolution(d):
    shape, taps = d.shape(3, 3, may_be_empty=False), d.between(1, 4)
    d.maybe("activation", "none", "silu")
    d.outputs, d.special = 2, False
    history = (taps - 1) * d.maybe("dilation", 1, 2, default=1)
    return [shape, (shape[1], 1, taps), d.optional(shape[1:2]), d.optional((*shape[:2], history))]


RECIPES = {
    "AffineGrid": affine_grid,
    "AveragePool LpPool MaxPool": pool,
    "CausalConvWithState": causal_convolution,
    "Col2Im": col2im,
    "Conv": convolution,
    "ConvTranspose": transposed_convolution,
    "GridSample": grid_sample,
    "MaxRoiPool": roi_pool,
    "MaxUnpool": unpool,
    "Resize": resize,
    "RoiAlign": roi_align,
    "Upsample": upsample,
    "ms.FusedConv": fused_convolution,
}
