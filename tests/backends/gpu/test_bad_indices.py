"""A GPU's kernel cannot report a bad index, but it must stay inside its tensors."""

import numpy as np
import pytest

from backends.gpu import harness
from crossdeploy.compiler.gpu.limits import Gpu
from support.models import make_model, node

pytestmark = pytest.mark.ci


@pytest.mark.parametrize("api", ["opencl"])
def test_bad_indices_stay_inside_the_tensor(runtime, api, tmp_path):
    """PoCL's buffers are the process's memory: a far index would crash it, and a near one find a stranger."""
    bad = np.array([8, -9, 4096, 2**30, -(2**30), 2**31 - 1, 2**40 + 2**29, -(2**63)])
    x = np.arange(101, 109, dtype="float32")
    feed = {"x": x, "u": x + 100, "n": bad, "column": bad[:, None]}
    nodes = [
        node("Gather", "x n", "gather"),
        node("GatherElements", "x n", "elements"),
        node("GatherND", "x column", "nd"),
        node("ScatterElements", "x n u", "scatter"),
        node("ScatterND", "x column u", "scatter_nd"),
    ]
    inputs = {name: (array.shape, array.dtype) for name, array in feed.items()}
    model = make_model(nodes, inputs, [each.name for each in nodes])
    outputs = harness.run(runtime, model, feed, Gpu(api=api), tmp_path)
    for gathered in outputs[:3]:
        assert np.isin(gathered, x).all()
    for scattered in outputs[3:]:
        assert ((scattered == x) | np.isin(scattered, feed["u"])).all()
