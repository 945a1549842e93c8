"""Our kernels give ONNX Runtime's answers."""

import math
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

from compiler import cases, harness
from crossdeploy.compiler.cpu import machine, pipeline
from crossdeploy.compiler.cpu.kernels.code import TirWriter
from crossdeploy.core.sizes import greatest
from support.models import make_model, node

NEON = harness.target("cortex-a53", "aarch64-linux-gnu")
NO_VECTORS = harness.target("generic-rv64", "riscv64-linux-gnu")


def seeds(core, ci, full):
    marks = [()] * core + [pytest.mark.ci] * ci + [pytest.mark.full] * full
    return [pytest.param(seed, marks=mark) for seed, mark in enumerate(marks)]


def check(case, seed, dtype="float32", tolerance=1e-3):
    graph = cases.Graph(seed)
    graph.dtype = dtype
    model = case(graph)
    feed = graph.feed()
    harness.assert_close(harness.run(harness.build(model), feed), harness.reference(model, feed), tolerance)


@pytest.mark.parametrize("seed", seeds(1, 4, 40))
@pytest.mark.parametrize("case", cases.ALL)
def test_odd_shapes(case, seed):
    check(case, seed)


@pytest.mark.parametrize("seed", seeds(0, 1, 10))
@pytest.mark.parametrize("case", cases.ALL)
@pytest.mark.parametrize("other", [NEON, NO_VECTORS], ids=["neon", "scalar"])
def test_the_tilings_of_other_cpus(other, case, seed, monkeypatch):
    monkeypatch.setattr(pipeline, "describe", lambda _: machine.describe(other))
    check(case, 100 + seed)


@pytest.mark.parametrize("seed", seeds(0, 1, 10))
@pytest.mark.parametrize("case", [cases.convolution, cases.depthwise, cases.pooling, cases.matmul])
@pytest.mark.parametrize("arithmetic", [False, True])
def test_half_precision(arithmetic, case, seed, monkeypatch):
    monkeypatch.setattr(
        pipeline, "describe", lambda t: replace(machine.describe(t), half_arithmetic=arithmetic)
    )
    check(case, 200 + seed, "float16", tolerance=5e-2)


@pytest.mark.parametrize("channels", [72, 80])
def test_the_largest_integer_sums_do_not_overflow(channels, monkeypatch):
    """Every weight and pixel is at the end of its range that makes one of Winograd's sums greatest."""
    widening = machine.describe(NEON).dot
    monkeypatch.setattr(pipeline, "describe", lambda t: replace(machine.describe(t), dot=widening))
    g = cases.Graph(0)
    parameters = g.constant(1), g.constant(0, "uint8")
    x = g.op(
        "DequantizeLinear", g.op("QuantizeLinear", g.input(1, channels, 10, 10), *parameters), *parameters
    )
    codes = g.constant(np.full((32, channels, 3, 3), -128), "int8")
    model = g.model(g.op("Conv", x, g.op("DequantizeLinear", codes, g.constant(1), g.constant(0, "int8"))))
    signs = np.resize([-1, -1, -1, 1, 1], 10)
    feed = {"x0": np.tile(255 * (np.outer(signs, signs) > 0), (1, channels, 1, 1)).astype("float32")}
    executable = harness.build(model)
    assert "winograd" in executable.as_text()
    harness.assert_close(harness.run(executable, feed), harness.reference(model, feed), 1e-5)


def test_prefetches_stay_inside_their_buffers(monkeypatch):
    """Beyond a buffer, each would walk the page tables."""
    overruns = []

    def prefetch(code, buffer, index):
        overruns.append(greatest(index) + 1 - int(buffer.shape[0]))

    monkeypatch.setattr(TirWriter, "prefetch", prefetch)
    g = cases.Graph(0)
    scores = g.op("MatMul", g.input(1, 400, 64), g.input(1, 64, 400))
    attention = g.op("MatMul", g.op("Softmax", scores, axis=-1), g.input(1, 400, 64))
    product = g.op("MatMul", g.input(200, 768), g.weight(768, 320))
    winograd = g.op("Conv", g.input(1, 64, 16, 16), g.weight(64, 64, 3, 3))
    harness.build(g.model(attention, product, winograd))
    assert len(overruns) >= 5 and max(overruns) <= 0


def test_functions_over_their_whole_range():
    special = [0, np.inf, -np.inf, np.nan, 88.5, -86.5, 1e30, -1e30]
    small = np.geomspace(1e-20, 1, 200)
    x = np.concatenate([special, np.linspace(-80, 80, 4001), small, -small]).astype("float32")
    names = ["Exp", "Tanh", "Sigmoid", "Erf", "Relu"]
    model = make_model([node(name, "x", name) for name in names], {"x": [x.size]}, names)
    wide = x.astype("float64")
    with np.errstate(over="ignore"):
        expected = (
            np.exp(wide),
            np.tanh(wide),
            1 / (1 + np.exp(-wide)),
            np.vectorize(math.erf)(wide),
            x.clip(0),
        )
    for ours, exact in zip(harness.run(harness.build(model), {"x": x}), expected, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=1e-6)


def test_quantising_rounds_ties_to_even_and_saturates():
    x = np.concatenate([np.arange(-300, 300) / 4, [1e30, -1e30]]).astype("float32")
    weights = {"scale": np.float32(0.5), "zero": np.int8(-7)}
    model = make_model([node("QuantizeLinear", "x scale zero", "y")], {"x": [x.size]}, ["y"], weights)
    (codes,) = harness.run(harness.build(model), {"x": x})
    assert codes.dtype == "int8"
    assert codes.tolist() == (np.round(x / 0.5) - 7).clip(-128, 127).tolist()


@pytest.mark.parametrize("sign", [1, -1])
def test_branches_and_shapes_that_depend_on_the_data(sign):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[3, 5] x) => (float[5, 3] y, int64[2, N] places) <float zero = {0}> {
            r = Relu(x)
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            picked = If(positive) <
                then_branch = a () => (float[3, 5] t) { t = Softmax(r) },
                else_branch = b () => (float[3, 5] e) { e = Add(r, x) }>
            y = Transpose(picked)
            places = NonZero(r)
        }""")
    feed = {"x": sign * np.arange(-4, 11, dtype="float32").reshape(3, 5)}
    harness.assert_close(harness.run(harness.build(model), feed), harness.reference(model, feed))
