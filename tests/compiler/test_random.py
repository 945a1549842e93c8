"""Random operators have their distributions, follow the seed, and draw what the reference is given."""

import numpy as np
import onnx.parser
import pytest

from compiler import harness
from support import model_steps
from support.models import write_model

COUNT = 100_000
MODEL = f"""<ir_version: 8, opset_import: ["": 15]>
    g (float[{COUNT}] x, float[2, 3] logits)
    => (float[] normal, float[] uniform, float[] like, float[] coins, int32[] picks) {{
        normal = RandomNormal<shape = [{COUNT}], mean = 3.0, scale = 2.0>()
        uniform = RandomUniform<shape = [{COUNT}], low = -1.0, high = 5.0>()
        like = RandomNormalLike(x)
        coins = Bernoulli(x)
        picks = Multinomial<sample_size = {COUNT}>(logits)
    }}"""
SHARES = np.float32([[0.1, 0.6, 0.3], [0.5, 0.25, 0.25]])


@pytest.fixture(scope="module")
def draw():
    executable = harness.build(onnx.parser.parse_model(MODEL))
    feed = {"x": np.full(COUNT, 0.2, "float32"), "logits": np.log(SHARES) + 7}
    return lambda seed, run: harness.run(executable, feed | {"state": np.uint64([seed, run])})


def test_distributions(draw):
    normal, uniform, like, coins, picks = draw(5, 0)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.03)
    assert np.quantile(like, [0.025, 0.5, 0.841]) == pytest.approx([-1.96, 0, 1], abs=0.03)
    assert np.histogram(uniform, 6, (-1, 5))[0] / COUNT == pytest.approx([1 / 6] * 6, abs=0.01)
    assert set(coins) == {0, 1} and coins.mean() == pytest.approx(0.2, abs=0.01)
    assert np.array([np.bincount(row) for row in picks]) / COUNT == pytest.approx(SHARES, abs=0.01)


def test_the_same_seed_and_run_give_the_same_numbers_and_all_else_is_independent(draw):
    first = draw(5, 0)
    assert all(map(np.array_equal, first, draw(5, 0)))
    streams = [first[0], first[2], np.roll(first[0], 1), draw(5, 1)[0], draw(6, 0)[0]]
    assert np.abs(np.corrcoef(streams) - np.eye(5)).max() < 0.02


def test_the_reference_is_given_the_same_noise(tmp_path):
    model = onnx.parser.parse_model(MODEL.replace(str(COUNT), "50"))
    assert len(model_steps.assert_agrees(write_model(tmp_path, "noisy", model))) == 5
