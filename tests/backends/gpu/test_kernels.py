"""The GPU's kernels give ONNX Runtime's answers, on PoCL and on lavapipe."""

import random

import numpy as np
import onnx
import pytest

from backends.gpu import harness
from compiler import cases
from compiler.harness import assert_close, reference
from crossdeploy.backends.cpu.in_process import compile_here
from crossdeploy.compiler.gpu.kernels import opencl
from crossdeploy.compiler.gpu.limits import Gpu
from support.elves import zig
from support.models import make_model, node

pytestmark = pytest.mark.ci
FLOAT_CASES = [cases.convolution, cases.depthwise, cases.pooling, cases.matmul]


def check(runtime, folder, gpu, chosen, seed, dtype="float32", choose=None):
    model = cases.together(chosen, seed, dtype)
    chance = np.random.default_rng(seed)
    shapes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in model.graph.input}
    feed = {name: chance.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    outputs = harness.run(runtime, model, feed, gpu, folder, choose)
    assert_close(outputs, reference(model, feed), 1e-3 if dtype == "float32" else 5e-2)


def test_odd_shapes(runtime, api, tmp_path):
    chosen = [*FLOAT_CASES, cases.transposed_convolution, cases.quantised_depthwise, cases.quantised_matmul]
    check(runtime, tmp_path, Gpu(api=api), chosen, seed=2)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("case", cases.ALL)
def test_other_limits_and_tilings(runtime, api, tmp_path, case, seed):
    chance = random.Random(seed)
    gpu = Gpu(
        api=api,
        work_group_size=chance.choice([16, 96, 256]),
        local_memory=chance.choice([4096, 32768]),
        registers=chance.choice([16, 64, 128]),
        parallelism=chance.choice([1, 4096, 100000]),
    )
    check(runtime, tmp_path, gpu, [case], seed, choose=lambda key, tilings: chance.choice(tilings))


def test_half_precision(runtime, api, tmp_path):
    """PoCL can only store halves, and lavapipe computes in them too."""
    gpu = Gpu(api=api, fp16=api == "vulkan")
    check(runtime, tmp_path, gpu, [aligned_convolution, cases.depthwise], seed=3, dtype="float16")


def aligned_convolution(g):
    x = g.pointwise(g.input(1, 3, 9, 7), 3, 96)
    return g.model(g.op("Conv", x, g.weight(20, 96, 3, 3, depth=9 * 96), pads=[1] * 4))


def test_arithmetic_in_halves_is_valid_opencl_and_is_refused_without_the_extension(bundle, tmp_path):
    g, sources = cases.Graph(0), []
    g.dtype = "float16"
    model = aligned_convolution(g)
    gpu = Gpu(api="opencl", fp16=True)
    file = harness.build(
        model, g.feed(), gpu, tmp_path, spoil=lambda program: sources.append(program.kernels)
    )
    (tmp_path / "kernels.cl").write_text(source := opencl.program(sources[0]))
    assert "hvec4 v" in source
    clang = ["clang", "-target", "spir64", "-cl-std=CL1.2", "-isystem", "/usr/share/pocl/include"]
    zig(*clang, "-fsyntax-only", "-Werror", tmp_path / "kernels.cl")
    done = harness.model_run(bundle("host", None, "backend=opencl"), "--model", file, fails=True)
    assert "lacks cl_khr_fp16, which the board file promised" in done.stderr


def test_what_is_left_to_tvm(runtime, api, tmp_path):
    """Every width of integer, truth values, and plain loops. Vulkan gets no feature for any of them."""
    nodes = [
        node("Gather", "x rows", "picked"),
        node("Greater", "picked zero", "positive"),
        node("Where", "positive picked zero", "kept"),
        node("ArgMax", "x", "best", axis=1),
        node("Mod", "rows three", "remainder"),
        node("Add", "bytes bytes", "wrapped"),
        node("Cast", "rows", "short", to=5),
        node("Pow", "x cube", "cubed"),
        node("ScatterElements", "bytes places bytes", "scattered"),
    ]
    weights = {
        "zero": np.float32(0),
        "three": np.int64(3),
        "cube": np.float32(5),
        "places": np.arange(7)[::-1],
    }
    feed = {
        "x": np.random.default_rng(0).normal(size=(5, 7)).astype("float32"),
        "rows": np.array([4, -1, 0, -5, 2]),
        "bytes": np.array([-128, -100, -1, 0, 1, 100, 127], "int8"),
    }
    outputs = ["positive", "kept", "best", "remainder", "wrapped", "short", "cubed", "scattered"]
    model = make_model(nodes, {name: (x.shape, x.dtype) for name, x in feed.items()}, outputs, weights)
    found = harness.run(runtime, model, feed, Gpu(api=api), tmp_path)
    for name, ours, theirs in zip(outputs, found, reference(model, feed), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=1e-4, err_msg=name)


def selections():
    nodes = [
        node("TopK", "scores two", "best places"),
        node("Greater", "scores half", "high"),
        node("NonZero", "high", "where"),
        node("NonMaxSuppression", "boxes scores two half", "chosen"),
        node("CumSum", "scores axis", "sums"),
    ]
    weights = {"two": np.array([2]), "half": np.array([0.5], "float32"), "axis": np.array(2)}
    chance = np.random.default_rng(0)
    feed = {"scores": chance.random((1, 3, 9), "float32"), "boxes": chance.random((1, 9, 4), "float32")}
    outputs = ["best", "places", "where", "chosen", "sums"]
    model = make_model(nodes, {name: [*x.shape] for name, x in feed.items()}, outputs, weights)
    return model, feed


def test_selections_and_sizes_that_depend_on_the_data(runtime, api, tmp_path):
    model, feed = selections()
    assert_close(harness.run(runtime, model, feed, Gpu(api=api), tmp_path), reference(model, feed), 1e-5)


def test_a_size_that_is_read_from_a_tensor_is_used_and_checked(runtime, api, tmp_path):
    nodes = [node("Relu", "x", "positive"), node("TopK", "positive k", "best places")]
    feed = {"x": np.random.default_rng(0).random((4, 8), "float32"), "k": np.array([3])}
    model = make_model(nodes, {name: (x.shape, x.dtype) for name, x in feed.items()}, ["best", "places"])
    assert_close(harness.run(runtime, model, feed, Gpu(api=api), tmp_path), reference(model, feed), 1e-5)
    np.save(tmp_path / "model.sample/1.npy", np.array([9]))
    refused = harness.model_run(runtime, "--model", tmp_path / "model.so", fails=True)
    assert "a size of 9" in refused.stderr


def test_the_same_selections_suit_the_cpu(tmp_path):
    model, feed = selections()
    onnx.save(model, tmp_path / "model.onnx")
    run, _ = compile_here("model", tmp_path / "model.onnx", {}, ())
    assert_close(run(list(feed.values())), reference(model, feed), 1e-5)


@pytest.mark.parametrize("api", ["vulkan"])
def test_long_integers_and_long_sums(runtime, api, tmp_path):
    """With `int64`, all 64 bits count; and fusion stops at the board's count of buffers."""
    feed = {"n": np.array([2**40 + 1, -(2**35)]), **{f"x{i}": np.full(4, i, "float32") for i in range(40)}}
    nodes = [node("Add", "n n", "twice"), node("Add", "x0 x1", "sum1")]
    nodes += [node("Add", f"sum{i - 1} x{i}", f"sum{i}") for i in range(2, 40)]
    model = make_model(nodes, {name: (x.shape, x.dtype) for name, x in feed.items()}, ["twice", "sum39"])
    twice, total = harness.run(runtime, model, feed, Gpu(api=api, int64=True), tmp_path)
    assert (twice.tolist(), total.tolist()) == ([2**41 + 2, -(2**36)], [780] * 4)
