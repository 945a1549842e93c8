"""Reductions, scans, norms and losses."""

import numpy as np

from compiler.differential.drawing import Data, is_float

# The standard does not say where NaN stands in an order.
_ORDERED = [np.inf, -np.inf, -np.inf, 0.0]


def _axes(d, shape):
    if not shape or d.chance(0.25):
        return [] if "axes" not in d.schema.attributes and d.chance() else None
    return d.either("axes", d.axes(len(shape)))


def reduce(d):
    shape = d.shape()
    least = 1 if "Log" in d.schema.name and not is_float(d.dtype()) else -4
    return [d.data(0, shape, least, special=d.rare([np.nan, *_ORDERED])), _axes(d, shape)]


def product(d):
    shape = d.shape(sizes=None if d.given else (1, 2, 3))
    low, high = (0.5, 1.5) if is_float(d.dtype()) else (-1, 1)
    return [d.data(0, shape, low, high, special=d.rare([np.nan, np.inf, -1.0, 0.0], [2])), _axes(d, shape)]


def _ordered(d, shape):
    limits = np.iinfo(d.dtype()) if d.dtype().kind in "iu" else None
    return d.data(0, shape, special=d.rare(_ORDERED, [limits.min, limits.max] if limits else []))


def extreme(d):
    shape = d.shape()
    return [_ordered(d, shape), _axes(d, shape)]


def position(d):
    shape = d.shape(1, may_be_empty=False)
    d.maybe("axis", d.axis(len(shape)))
    return [_ordered(d, shape)]


def softmax(d):
    shape = d.shape(2 if d.version < 13 else 1)
    d.maybe("axis", d.axis(len(shape)))
    return [d.data(0, shape, special=d.rare([np.nan, -np.inf, -np.inf, 90, -90]))]


def hardmax(d):
    shape = d.shape(2)
    d.maybe("axis", d.axis(len(shape)))
    return [_ordered(d, shape)]


def top_k(d):
    shape = d.shape(1, may_be_empty=False)
    axis = d.maybe("axis", d.axis(len(shape)), default=-1)
    d.outputs, count = 2, d.between(0 if d.empty else 1, shape[axis])
    d.set(k=count)
    return [_ordered(d, shape), [count]]


def cumulative(d):
    shape = d.shape(1)
    low, high = (-1.5, 1.5) if is_float(d.dtype()) else (-1, 1)
    return [d.data(0, shape, low, high, special=d.rare([np.nan, np.inf], [2])), d.axis(len(shape))]


def along_axis(d):
    shape = d.shape(1)
    d.maybe("axis", d.axis(len(shape)))
    d.maybe("p", 1, 2)
    return [d.data(0, shape, special=d.rare([0.0]))]


def mean_variance(d):
    shape = d.shape(4, 4, sizes=(2, 3, 4))
    d.maybe("axes", sorted(axis % 4 for axis in d.axes(4, least=2)))
    return [d.finite(0, shape)]


def global_pool(d):
    d.maybe("p", 1, 2, 3)
    return [_ordered(d, d.shape(3, 5, may_be_empty=False))]


def batch_norm(d):
    shape = d.shape(2, 5)
    each = shape[1:] if d.maybe("spatial", 0, 1, 1, default=1) == 0 else shape[1:2]
    if d.maybe("training_mode", 0, 0, 1):
        d.outputs, d.special = 3, False
    return [shape, *(d.finite(at, each) for at in (1, 2, 3)), d.finite(4, each, 0.2, 2)]


def instance_norm(d):
    shape = d.shape(3, 5, may_be_empty=False)
    return [shape, d.finite(1, shape[1:2]), d.finite(2, shape[1:2])]


def group_norm(d):
    shape = d.shape(3, may_be_empty=False)
    groups = d.pick(*(count for count in range(1, shape[1] + 1) if shape[1] % count == 0))
    d.set(num_groups=groups)
    each = (groups if d.version < 21 else shape[1],)
    return [d.finite(0, shape), d.finite(1, each), d.finite(2, each)]


def layer_norm(d):
    shape = d.shape(1, may_be_empty=False)
    each = shape[d.maybe("axis", d.axis(len(shape)), default=-1) :]
    each = d.narrowed(each) if d.chance(0.2) and d.version > 1 else each
    d.outputs = d.pick(1, 1, len(d.schema.outputs))
    return [shape, d.finite(1, each), d.optional(d.finite(1, each))]


def response_norm(d):
    d.set(size=d.pick(1, 3, 5, 2, 4))
    d.maybe("alpha", 0.01, 0.5)
    d.maybe("beta", 0.5, 1.0)
    return [d.finite(0, d.shape(4, 4) if d.chance(0.8) else d.shape(3, 5))]


def loss(d):
    shape = d.shape(2, may_be_empty=False)
    d.maybe("reduction", "none", "sum", "mean")
    labels = d.indices(1, (shape[0], *shape[2:]), shape[1], negative=False).array
    if (ignored := d.maybe("ignore_index", -1, 0, 100)) is not None:
        labels = np.where(d.random.random(labels.shape) < 0.3, ignored, labels).astype(labels.dtype)
    d.outputs = d.between(1, len(d.schema.outputs))
    return [d.finite(0, shape), Data(labels), d.optional(d.finite(2, shape[1:2], 0.1, 2))]


RECIPES = {
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSum ReduceSumSquare": reduce,
    "ReduceProd": product,
    "ReduceMax ReduceMin": extreme,
    "ArgMax ArgMin": position,
    "LogSoftmax Softmax": softmax,
    "Hardmax": hardmax,
    "TopK": top_k,
    "CumProd CumSum": cumulative,
    "LogCumSumExp LpNormalization": along_axis,
    "MeanVarianceNormalization": mean_variance,
    "GlobalAveragePool GlobalLpPool GlobalMaxPool": global_pool,
    "BatchNormalization": batch_norm,
    "InstanceNormalization": instance_norm,
    "GroupNormalization": group_norm,
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization": layer_norm,
    "LRN": response_norm,
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": loss,
}
