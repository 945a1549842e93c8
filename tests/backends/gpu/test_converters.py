"""The loops that converters write, ours and users', run on a GPU too."""

import numpy as np
import pytest

from backends.gpu import harness
from compiler.harness import reference
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.config.model import Function
from support.models import make_model, node

UNNAMED = """
from tvm import te

def neg(builder, inputs, attributes):
    def größer(x):
        return te.compute(x.shape, lambda i: x[i] + 1)

    x = builder.emit_te(lambda x: te.compute(x.shape, lambda i: x[i] * 2), inputs[0])
    x = builder.emit_te(lambda x: te.compute(x.shape, lambda i: x[i] * x[i]), x)
    return builder.emit_te(größer, x)
"""


@pytest.mark.ci
def test_a_kernel_may_come_from_a_python_function_of_any_name(runtime, api, tmp_path):
    (tmp_path / "mine.py").write_text(UNNAMED, encoding="utf-8")
    model, x = make_model([node("Neg", "x", "y")], {"x": [5]}, ["y"]), np.arange(5, dtype="float32")
    converters = {"Neg": Function(file=tmp_path / "mine.py", name="neg")}
    (found,) = harness.run(runtime, model, {"x": x}, Gpu(api=api), tmp_path, converters=converters)
    assert found.tolist() == ((2 * x) ** 2 + 1).tolist()


@pytest.mark.full
def test_sampling_reductions_and_activations(runtime, api, tmp_path):
    nodes = [
        node("RoiAlign", "x boxes owners", "regions", spatial_scale=0.5, output_height=2, output_width=2),
        node("MaxRoiPool", "x owned", "pooled", spatial_scale=0.5, pooled_shape=[2, 2]),
        node("GridSample", "x grid", "sampled", mode="bicubic", padding_mode="reflection"),
        node("ArgMin", "x", "least", axis=2, select_last_index=1),
        node("Hardmax", "x", "hot"),
        node("Softplus", "x", "soft"),
        node("Mish", "x", "mish"),
        node("LRN", "x", "normal", size=3, alpha=0.5),
        node("ReduceProd", "x one", "product"),
        node("ReduceMin", "x three", "lowest"),
        node("ReduceMean", "counts", "mean"),
        node("ReduceMax", "counts", "most"),
        node("Mod", "x soft", "rest", fmod=1),
    ]
    random = np.random.default_rng(0)
    feed = {
        "x": random.uniform(-1, 3, (1, 3, 5, 6)).astype("float32"),
        "boxes": np.float32([[1.3, 2.2, 9.5, 8.1], [-3, 0, 4, 30]]),
        "owned": np.float32([[0, 1.3, 2.2, 9.5, 8.1], [0, -3, 0, 4, 30]]),
        "grid": random.uniform(-2, 2, (1, 3, 2, 2)).astype("float32"),
        "counts": np.array([-7, -2, -1]),
    }
    outputs = [item.output[0] for item in nodes]
    inputs = {name: (x.shape, x.dtype) for name, x in feed.items()}
    model = make_model(nodes, inputs, outputs, {"owners": [0, 0], "one": [1], "three": [3]}, opset=18)
    found = harness.run(runtime, model, feed, Gpu(api=api), tmp_path)
    for name, ours, theirs in zip(outputs, found, reference(model, feed), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5, err_msg=name, strict=True)
