"""Small networks of the operators that our own compiler rewrites, and vendors' compilers know."""

import numpy as np

from support.models import make_model, node, seeded, write_model


def _with_samples(folder, name, model):
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    (folder / "data").mkdir(parents=True, exist_ok=True)
    np.savez(folder / "data/all.npz", x=np.random.default_rng(0).normal(size=(20, *shape)).astype(np.float32))
    return write_model(folder, name, model)


def unet(folder):
    weight, same = seeded(4), {"kernel_shape": [3, 3], "pads": [1] * 4}
    nodes = [
        node("Conv", "x w1", "c1", **same),
        node("Elu", "c1", "fine"),
        node("MaxPool", "fine", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "pooled w2", "c2", **same),
        node("Relu", "c2", "coarse"),
        node("ConvTranspose", "coarse w3 b3", "up", kernel_shape=[2, 2], strides=[2, 2]),
        node("Resize", "coarse - twice", "spread", mode="nearest"),
        node("Concat", "fine up spread", "both", axis=1),
        node("Conv", "both w4", "y", **same),
    ]
    weights = {
        "w1": weight(8, 3, 3, 3),
        "w2": weight(16, 8, 3, 3),
        "w3": weight(16, 8, 2, 2),
        "b3": weight(8) / 10,
        "w4": weight(2, 32, 3, 3),
        "twice": np.float32([1, 1, 2, 2]),
    }
    return _with_samples(folder, "unet", make_model(nodes, {"x": [1, 3, 16, 16]}, ["y"], weights))


def recurrent(folder):
    """A two-way LSTM, and a GRU of which only the last state is read."""
    weight = seeded(5)
    nodes = [
        node("LSTM", "x w r b", "sequence h c", hidden_size=8, direction="bidirectional"),
        node("Transpose", "sequence", "ordered", perm=[0, 2, 1, 3]),
        node("Reshape", "ordered rows", "features"),
        node("GRU", "features gw gr", "- last", hidden_size=8, linear_before_reset=1),
        node("Flatten", "last", "flat"),
        node("Gemm", "flat head", "y", transB=1),
    ]
    weights = {
        "w": weight(2, 32, 6) * 6,
        "r": weight(2, 32, 8) * 4,
        "b": weight(2, 64),
        "gw": weight(1, 24, 16) * 6,
        "gr": weight(1, 24, 8) * 4,
        "head": weight(10, 8),
        "rows": [12, 1, 16],
    }
    return _with_samples(folder, "recurrent", make_model(nodes, {"x": [12, 1, 6]}, ["y"], weights))
