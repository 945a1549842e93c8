"""Operators that we rewrite, compiled and compared with ONNX Runtime's run of the original."""

import numpy as np
import onnx
import pytest
from onnx import helper

from compiler import harness
from crossdeploy.model.onnx.simplify import simplify
from support import model_steps
from support.models import detector, make_model, node, seeded, write_model


def agrees(folder, nodes, inputs, outputs, weights=None, settings="", opset=17):
    model = make_model(nodes, inputs, outputs.split(), weights, opset)
    return model_steps.assert_agrees(write_model(folder, "m", model, settings))


def body(nodes, inputs, outputs):
    def declare(names):
        kinds = {"i": onnx.TensorProto.INT64, "go": onnx.TensorProto.BOOL, "again": onnx.TensorProto.BOOL}
        return [
            helper.make_tensor_value_info(name, kinds.get(name, 1), [] if name in kinds else None)
            for name in names.split()
        ]

    return helper.make_graph(nodes, "body", declare(inputs), declare(outputs))


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("LSTM", 4, {"direction": "bidirectional", "clip": 0.8}),
        ("GRU", 3, {"direction": "bidirectional", "linear_before_reset": 1}),
        (
            "GRU",
            3,
            {
                "direction": "reverse",
                "activations": ["HardSigmoid", "Softsign"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
        ("RNN", 1, {}),
    ],
)
def test_recurrent_layers_with_sequences_of_unequal_length(tmp_path, operator, gates, attributes):
    weight, ways = seeded(), 2 if attributes.get("direction") == "bidirectional" else 1
    weights = {
        "w": weight(ways, gates * 4, 5) * 4,
        "r": weight(ways, gates * 4, 4) * 4,
        "b": weight(ways, gates * 8),
    }
    outputs = "y h c" if operator == "LSTM" else "y h"
    nodes = [node(operator, "x w r b lengths h0", outputs, hidden_size=4, **attributes)]
    inputs = {"x": [3, 4, 5], "lengths": ([4], np.int32), "h0": [ways, 4, 4]}
    agrees(tmp_path, nodes, inputs, outputs, weights, "inputs: {lengths: {range: [1, 3]}}")


@pytest.mark.parametrize("flag", [0, 1])
def test_a_branch_that_an_input_decides(tmp_path, flag):
    branches = {
        "then_branch": body([node("Exp", "x", "a")], "", "a"),
        "else_branch": body([node("Neg", "x", "b")], "", "b"),
    }
    settings = f"inputs: {{flag: {{range: [{flag}, {flag}]}}}}"
    (y,) = agrees(
        tmp_path, [node("If", "flag", "y", **branches)], {"flag": ([], bool), "x": [4]}, "y", {}, settings
    )
    assert (y > 0).all() == flag


def test_a_loop_that_the_data_ends(tmp_path):
    steps = [
        node("Add", "v v", "twice"),
        node("ReduceSum", "twice", "sum", keepdims=0),
        node("Less", "sum limit", "again"),
    ]
    loop = node("Loop", "most yes x", "y", body=body(steps, "i go v", "again twice"))
    (y,) = agrees(tmp_path, [loop], {"x": [4]}, "y", {"most": 9, "yes": True, "limit": np.float32(10)})
    assert 10 <= y.sum() < 20


def test_shape_arithmetic_and_sequences_leave_no_trace(tmp_path):
    nodes = [
        node("SplitToSequence", "x", "parts", axis=1, keepdims=0),
        node("ConcatFromSequence", "parts", "joined", axis=0),
        node("Shape", "joined", "shape"),
        node("ReduceProd", "shape", "size"),
        node("Reshape", "joined size", "y"),
    ]
    agrees(tmp_path, nodes, {"x": ["n", 3, 4]}, "y", settings="dims: {n: 2}")
    prepared = onnx.load(model_steps.plan(tmp_path / "m.yaml").prepared.path)
    assert {item.op_type for item in prepared.graph.node} == {"Gather", "Concat", "Reshape"}


def test_an_old_file_with_weights_among_its_inputs(tmp_path):
    weight = seeded()
    weights = {"w": weight(4, 3, 3, 3), **{name: np.abs(weight(4)) for name in "gbmv"}}
    nodes = [
        node("Conv", "x w", "c", auto_pad="SAME_LOWER", strides=[2, 2]),
        node("BatchNormalization", "c g b m v", "n"),
        node("Clip", "n", "k", min=0.0, max=0.5),
        node("Upsample", "k", "u", scales=[1.0, 1.0, 2.0, 2.0]),
        node("Softmax", "u", "y"),
    ]
    inputs = {"x": [1, 3, 6, 6], **{name: list(array.shape) for name, array in weights.items()}}
    model = make_model(nodes, inputs, ["y"], weights, opset=7)
    model.ir_version = 3
    model_steps.assert_agrees(write_model(tmp_path, "old", model))


def test_windows_and_resizes_in_their_rarer_forms(tmp_path):
    weights = {
        "w": seeded()(4, 3, 3, 2),
        "b": seeded()(6),
        "up": np.float32([1, 1, 2, 3]),
        "sizes": [1, 4, 9, 4],
    }
    nodes = [
        node(
            "ConvTranspose",
            "x w b",
            "a",
            group=2,
            strides=[2, 3],
            dilations=[2, 1],
            pads=[1, 0, 2, 1],
            output_padding=[1, 0],
        ),
        node(
            "AveragePool",
            "x",
            "c",
            kernel_shape=[3, 2],
            strides=[2, 2],
            pads=[1, 0, 0, 0],
            ceil_mode=1,
            count_include_pad=1,
        ),
        node("Resize", "x - up", "d", mode="linear", coordinate_transformation_mode="align_corners"),
        node("Resize", "x - up", "e", mode="linear"),
        node("Resize", "x - - sizes", "f", mode="cubic"),
        node("Resize", "x - - sizes", "g"),
    ]
    agrees(tmp_path, nodes, {"x": [1, 4, 5, 7]}, "a c d e f g", weights)


def test_a_window_far_larger_than_its_image_is_not_padded_out():
    """EfficientNet, as Transformers exports it, pools 7 x 7 pixels with a window of 1280 x 1280."""
    huge = {"kernel_shape": [1280, 1280], "strides": [1280, 1280], "ceil_mode": 1}
    nodes = [node("AveragePool", "x", "a", **huge), node("MaxPool", "x", "b", **huge)]
    model = simplify(make_model(nodes, {"x": [1, 3, 7, 35]}, ["a", "b"]), None)
    assert "Pad" not in {each.op_type for each in model.graph.node}
    x = np.random.default_rng(0).normal(size=(1, 3, 7, 35)).astype("float32")
    executable = harness.build(model)
    assert "pool" not in executable.as_text()  # as TVM's generic loops would be called
    expected = [x.mean((2, 3), keepdims=True), x.max((2, 3), keepdims=True)]
    harness.assert_close(harness.run(executable, {"x": x}), expected)


def test_fourier_transforms(tmp_path):
    nodes = [node("STFT", "x step window", "y"), node("DFT", "y", "z", axis=2, inverse=1)]
    agrees(
        tmp_path, nodes, {"x": [1, 64, 1]}, "y z", {"step": 8, "window": np.hanning(16).astype(np.float32)}
    )


def test_selections_whose_size_the_data_decides(tmp_path):
    nodes = [
        node("TopK", "x k", "values places", axis=1),
        node("Greater", "x half", "large"),
        node("NonZero", "large", "where"),
        node("Transpose", "where", "rows"),
        node("GatherND", "x rows", "picked"),
        node("Shape", "picked", "count"),
        node("Expand", "half count", "halves"),
        node("Sub", "picked halves", "difference"),
        node("Gather", "count zero", "length"),
        node("Unsqueeze", "length axis", "rows_long"),
        node("Concat", "rows_long one", "column", axis=0),
        node("ConstantOfShape", "column", "zeros"),
        node("Reshape", "difference column", "upright"),
        node("Concat", "upright zeros", "excess", axis=1),
    ]
    agrees(
        tmp_path,
        nodes,
        {"x": [2, 9, 3]},
        "values places excess count",
        {"k": [4], "zero": 0, "axis": [0], "one": [1], "half": np.float32(0.5)},
    )


def test_a_detector_and_its_graph_cut_short(tmp_path):
    indices, boxes, _ = model_steps.assert_agrees(detector(tmp_path))
    assert 2 < len(indices) == len(boxes) < 60
    (scores,) = model_steps.assert_agrees(detector(tmp_path, "outputs: [scores]"))
    assert scores.shape == (1, 3, 96)


def test_one_qlinear_conv_runs(tmp_path):
    random = np.random.default_rng(0)
    weights = {
        **{"xs": np.float32(0.02), "xz": np.uint8(120), "ys": np.float32(0.21), "yz": np.uint8(130)},
        **{"ws": np.float32([0.011, 0.013]), "wz": np.int8([0, 0]), "b": np.int32([500, -700])},
        "w": random.integers(-127, 127, (2, 3, 3, 3), np.int8),
    }
    nodes = [node("QLinearConv", "x xs xz w ws wz ys yz b", "y", pads=[1] * 4)]
    (y,) = agrees(
        tmp_path, nodes, {"x": ([1, 3, 5, 5], np.uint8)}, "y", weights, "inputs: {x: {range: [0, 255]}}"
    )
    assert len(np.unique(y)) > 20


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_files_that_onnx_runtime_quantised(tmp_path, form):
    from onnxruntime import quantization

    weight = seeded()
    nodes = [
        node("Conv", "x w b", "c", pads=[1] * 4),
        node("Sigmoid", "c", "s"),
        node("Mul", "c s", "m"),
        node("Add", "m x", "a"),
        node("Concat", "a m", "j", axis=1),
        node("GlobalAveragePool", "j", "p"),
        node("Flatten", "p", "f"),
        node("Gemm", "f g h", "y", transB=1),
    ]
    weights = {"w": weight(4, 4, 3, 3), "b": weight(4), "g": weight(10, 8), "h": weight(10)}
    file = write_model(tmp_path, "m", make_model(nodes, {"x": [1, 4, 6, 6]}, ["y"], weights))
    paths = [file.with_suffix(".onnx")] * 2
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8)
    else:
        feeds = ({"x": x} for x in np.random.default_rng(0).random((9, 1, 4, 6, 6), np.float32))
        reader = type("Reader", (), {"get_next": lambda self: next(feeds, None)})()
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            *paths, reader, quantization.QuantFormat[form], activation_type=unsigned, weight_type=unsigned
        )
    planned = model_steps.check(file)
    found = model_steps.compiled(planned)[0]([np.load(planned.sample.path / "0.npy")])
    assert model_steps.verdict_on(planned, found).cosine > 0.9999
    assert not model_steps.verdict_on(planned, [found[0][:, ::-1]]).passed
