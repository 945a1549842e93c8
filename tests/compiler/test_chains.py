"""Kernels that are joined in a chain give what they gave apart."""

import random
from dataclasses import replace

import pytest

from compiler import cases, harness
from compiler.test_kernels import NEON, seeds
from crossdeploy.compiler.cpu import lowering, machine, pipeline
from crossdeploy.compiler.cpu.kernels import chain


def kernels_and_keys(model):
    calls, keys = [], set()

    def choose(key, tilings):
        keys.add(key)
        return tilings[0]

    pipeline.lower(harness.imported(model), harness.target(), choose=choose, timed=calls)
    return calls, keys


def block(side, also_output=False):
    g = cases.Graph(0)
    expanded = g.op("Relu", g.pointwise(g.input(1, 8, side, side), 8, 96))
    y = g.op("Conv", expanded, g.weight(96, 1, 3, 3), group=96, pads=[1] * 4, strides=[2, 2])
    return g.model(g.pointwise(y, 96, 16), *[expanded] * also_output)


@pytest.mark.parametrize("seed", seeds(1, 1, 20))
@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize("like_arm", [False, True])
def test_any_band_and_slab_gives_the_same_answer(like_arm, precision, seed, monkeypatch):
    if like_arm:
        arm = replace(machine.describe(NEON), half_arithmetic=precision == "float16")
        monkeypatch.setattr(pipeline, "describe", lambda _: arm)
    g = cases.Graph(seed * 6 + like_arm * 3 + len(precision))
    g.dtype = precision.replace("int8", "float32")
    model = cases.inverted_residual(g, side=11, codes="int8" if precision == "int8" else None)
    feed, chance = g.feed(), random.Random(seed)
    monkeypatch.setattr(chain, "_STAYS_ANYWAY", 0)
    monkeypatch.setattr(chain.CpuChain, "saving", lambda self, *_: len(self.stages) + chance.random())
    joined = harness.build(model)
    assert "chain" in joined.as_text()
    monkeypatch.setattr(lowering, "join_chains", lambda steps, _: steps)
    harness.assert_close(harness.run(joined, feed), harness.run(harness.build(model), feed), 1e-6)


def test_a_large_block_is_one_call_that_keeps_the_keys_of_its_tuning_records(monkeypatch):
    calls, keys = kernels_and_keys(block(112))
    (joined,) = (call for call in calls if call.key)
    assert joined.kernel.startswith("chain")
    assert len(keys) == 3
    assert set(joined.key.split()) == keys
    monkeypatch.setattr(lowering, "join_chains", lambda steps, _: steps)
    assert kernels_and_keys(block(112))[1] == keys


@pytest.mark.parametrize("model", [block(14), block(112, also_output=True)], ids=["small", "read elsewhere"])
def test_what_is_left_apart(model):
    calls, _ = kernels_and_keys(model)
    assert [call.kernel.split("_")[0] for call in calls if call.key] == ["product", "window", "product"]
