"""Large tensors are right, on this machine and under QEMU."""

import numpy as np
import pytest

from compiler import harness, large
from support.models import write_model

SIZES = ["1080p", "4k", "batch 32", "a million samples"]


@pytest.mark.parametrize(
    ("size", "channels"),
    [
        pytest.param("1080p", 8, marks=pytest.mark.ci),
        *(pytest.param(s, 32, marks=pytest.mark.full) for s in SIZES),
    ],
)
@pytest.mark.parametrize("kind", large.KINDS)
def test_on_this_machine(kind, size, channels):
    model, feed = large.graph([kind], size, channels)
    outputs, expected = harness.run(harness.build(model), feed), harness.reference(model, feed)
    if kind is large.reductions:
        # ONNX Runtime's own sums of millions of terms drift.
        expected[1] = np.abs(feed["x0"]).mean(dtype="float64", keepdims=True).astype("float32")
    for ours, theirs in zip(outputs, expected, strict=True):
        assert ours.shape == theirs.shape
        assert np.abs(ours - theirs).max() <= 1e-3 * np.abs(theirs).max()


@pytest.mark.full
@pytest.mark.parametrize("size", SIZES)
def test_under_qemu(project, size):
    kinds = [large.pools, large.elementwise] if size == "batch 32" else [large.products]
    kinds = [large.convolutions] if size == "1080p" else kinds
    write_model(project.warm("linux-arm64").folder / "models", "large", large.graph(kinds, size, 2)[0])
    assert "passed: " in project.scons("verify", "target=linux-arm64", "model=large", "check=0").output
