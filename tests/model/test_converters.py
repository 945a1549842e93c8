"""Forms of operators and files that TVM's importer gets wrong or refuses, and the checks around it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from tvm import relax

from compiler.differential import pipeline
from crossdeploy.compiler.frontend import importer
from crossdeploy.core.errors import UserError
from crossdeploy.model.onnx.runtime import open_session
from support import model_steps
from support.models import make_model, node, seeded, tiny_classifier, write_model

MICROSOFT = {"domain": "com.microsoft"}


def run(nodes, inputs, outputs, weights=None, opset=18):
    declared = {name: (list(x.shape), x.dtype) for name, x in inputs.items()}
    model = make_model(nodes, declared, outputs.split(), weights, opset)
    return model, pipeline.run(model, inputs)[0]


def assert_agrees(nodes, inputs, outputs, weights=None, opset=18, tolerance=1e-5):
    model, found = run(nodes, inputs, outputs, weights, opset)
    for ours, theirs in zip(found, open_session(model).run(None, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("opset", [11, 16])
def test_roi_align_with_a_scale_on_as_many_boxes_as_the_data_keeps(opset):
    boxes = np.float32(
        [[1.3, 2.2, 50.5, 40.1], [-6, -4, 20, 70], [9, 9, 9, 9], [30, 30, 30.8, 31], [0, 0, 5, 5]]
    )
    size = {"output_height": 3, "output_width": 2, "spatial_scale": 0.25}
    nodes = [
        node("Compress", "boxes keep", "kept", axis=0),
        node("Compress", "images keep", "owners", axis=0),
        node("RoiAlign", "x kept owners", "adaptive", **size),
        node("RoiAlign", "x kept owners", "largest", sampling_ratio=2, mode="max", **size),
    ]
    inputs = {"x": seeded()(2, 3, 16, 16) * 30, "boxes": boxes, "keep": np.arange(5) < 4}
    assert_agrees(nodes, inputs, "adaptive largest", {"images": [0, 1, 0, 1, 1]}, opset)


def test_positions_that_are_not_finite_stay_inside_the_image():
    wild = np.float32([np.nan, np.inf, -np.inf, 3e38])
    nodes = [
        node("RoiAlign", "x boxes owners", "region"),
        node("GridSample", "x grid", "sampled", padding_mode="reflection", mode="nearest"),
    ]
    inputs = {"x": np.ones((1, 1, 4, 4), np.float32), "boxes": wild[None], "grid": wild.reshape(1, 1, 2, 2)}
    _, (region, sampled) = run(nodes, inputs, "region sampled", {"owners": [0]})
    assert (region == 0).all() and (sampled == 1).all()


def test_a_region_in_an_image_that_does_not_exist_is_an_error():
    inputs = {"x": np.ones((2, 1, 4, 4), np.float32), "boxes": np.float32([[2, 0, 0, 3, 3]])}
    with pytest.raises(Exception, match="node 'y': the index 2 is out of range"):
        run([node("MaxRoiPool", "x boxes", "y", pooled_shape=[2, 2])], inputs, "y")


def test_rows_of_minus_infinity_integers_truth_values_and_a_node_called_main():
    nodes = [
        node("ArgMax", "x", "first", axis=1, name="main"),
        node("ReduceLogSumExp", "x", "nothing"),
        node("Cast", "x", "wide", to=onnx.TensorProto.DOUBLE),
        node("ReduceMax", "wide", "largest"),
        node("ReduceMean", "counts", "mean"),
        node("Equal", "a b", "same"),
    ]
    inputs = {
        "x": np.full((1, 3), -np.inf, np.float32),
        "counts": np.int32([-7, -2, 1]),
        "a": np.array([True, True, False, False]),
        "b": np.array([True, False, True, False]),
    }
    _, found = run(nodes, inputs, "first nothing largest mean same")
    assert [x.ravel().tolist() for x in found] == [
        [0],
        [-np.inf],
        [-np.inf],
        [-2],
        [True, False, False, True],
    ]
    assert found[3].dtype == np.int32


def test_sums_over_no_rows():
    nodes = [
        node("Compress", "x keep", "rows", axis=0),
        node("ReduceSum", "rows", "sum"),
        node("ReduceProd", "rows", "product"),
        node("Transpose", "rows", "columns"),
        node("MatMul", "columns rows", "square"),
        node("Gemm", "rows rows offset", "general", transA=1, alpha=2.0, beta=3.0),
    ]
    assert_agrees(
        nodes,
        {"x": seeded()(3, 2), "keep": np.zeros(3, bool)},
        "sum product square general",
        {"offset": np.float32([1, 2])},
    )


def test_softplus_and_mish_keep_their_digits_far_below_zero():
    x = np.linspace(-60, 60, 41, dtype=np.float32)
    _, (softplus, mish) = run([node("Softplus", "x", "s"), node("Mish", "x", "m")], {"x": x}, "s m")
    exact = np.logaddexp(0, x.astype(np.float64))
    np.testing.assert_allclose(softplus, exact, rtol=1e-5)
    np.testing.assert_allclose(mish, x * np.tanh(exact), rtol=1e-5)


def test_an_old_model_in_halves_with_its_nodes_out_of_order():
    nodes = [
        node("Clip", "padded", "clipped", min=-0.25),
        node("Cast", "clipped", "y", to=onnx.TensorProto.FLOAT),
        node("Pad", "half", "padded", pads=[0, 1, 0, 2], value=3.0),
        node("Cast", "x", "half", to=onnx.TensorProto.FLOAT16),
    ]
    model = make_model(nodes[::-1], {"x": [2, 3]}, [], opset=9)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.output.add(name="y")
    x = seeded()(2, 3)
    (y,), _ = pipeline.run(model, {"x": x})
    assert (y == np.pad(x.astype(np.float16), [(0, 0), (1, 2)], constant_values=3).clip(-0.25)).all()


def test_nodes_in_a_cycle_are_refused():
    model = make_model([], {"x": [2]}, [])
    model.graph.node.extend([node("Add", "x b", "a"), node("Neg", "a", "b")])
    model.graph.output.add(name="b")
    with pytest.raises(UserError, match="nothing before it computes 'b'"):
        pipeline.run(model, {"x": np.zeros(2, np.float32)})


def test_a_fused_encoder_with_padding():
    weight = seeded()
    nodes = [
        node("EmbedLayerNormalization", "ids - words places - gain offset mask", "x lengths", **MICROSOFT),
        node("Attention", "x qkv qkv_bias lengths", "mixed", num_heads=2, **MICROSOFT),
        node("SkipLayerNormalization", "mixed x gain offset", "normal", **MICROSOFT),
        node("Flatten", "normal", "flat"),
        node("FusedGemm", "flat head", "y", activation="LeakyRelu", activation_alpha=0.1, **MICROSOFT),
    ]
    shapes = {"words": (9, 8), "places": (6, 8), "qkv": (8, 24), "qkv_bias": (24,), "head": (32, 5)}
    weights = {name: weight(*shape) for name, shape in (shapes | {"gain": (8,), "offset": (8,)}).items()}
    inputs = {"ids": np.int32([[3, 8, 1, 0]]), "mask": np.int32([[1, 1, 1, 0]])}
    assert_agrees(nodes, inputs, "y", weights, opset=12, tolerance=1e-4)


def test_onnx_runtimes_own_format_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "net.ort")
    onnxruntime.InferenceSession(tiny_classifier(tmp_path).with_suffix(".onnx"), options)
    (tmp_path / "named.yaml").write_text("source: {path: net.ort}")
    for name in ("net.ort", "named.yaml"):
        with pytest.raises(UserError, match=r"ONNX Runtime's own \.ort format"):
            model_steps.check(tmp_path / name)


def test_refusals_are_in_our_own_words(monkeypatch):
    x = np.zeros((2, 3), np.float32)
    with pytest.raises(UserError) as misfit:
        run([node("Concat", "x w", "y", axis=0)], {"x": x}, "y", {"w": x.T})
    assert misfit.value.cause == "node 'y' (Concat): it cannot take float32[2, 3], float32[3, 2] with axis=0"

    monkeypatch.setitem(importer.CONVERTERS, "Relu", lambda builder, inputs, attributes: inputs[0].value)
    with pytest.raises(UserError) as broken:
        run([node("Relu", "x", "y")], {"x": x}, "y")
    assert broken.value.cause.endswith(
        "Relu at 'y': it cannot be compiled for float32[2, 3] with these attributes"
    )


def test_an_output_whose_type_changes_in_the_compiler_stops_the_build(monkeypatch):
    # TVM declares that a mean of int32 is int32, and then computes it as int64.
    monkeypatch.setitem(importer.CONVERTERS, "ReduceMean", lambda _, x, __: relax.op.mean(x[0], None, True))
    with pytest.raises(UserError, match=r"output 0 is int64 of \[1\], not int32 of \[1\]"):
        run([node("ReduceMean", "x", "y")], {"x": np.int32([1, 2])}, "y")


def test_a_pass_may_not_change_the_outputs(tmp_path):
    (tmp_path / "extra.py").write_text(
        "from tvm import relax\n"
        "def other(module):\n"
        "    builder, x = relax.BlockBuilder(), relax.Var('x', module['main'].params[0].ty)\n"
        "    with builder.function('main', [x]):\n"
        "        builder.emit_func_output(relax.op.sum(x))\n"
        "    return builder.get()\n"
    )
    model = make_model([node("Relu", "x", "y")], {"x": [3]}, ["y"])
    with pytest.raises(
        UserError, match=r"after the pass 'other', output 0 is float32 of \[\], not float32 of \[3\]"
    ):
        model_steps.check(write_model(tmp_path, "m", model, "passes: [extra.py:other]"))
