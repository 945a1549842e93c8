"""Vendors get the operators that they know, in their opset, and say which nodes they do not take."""

import numpy as np
import onnx
import pytest

from backends.npu.networks import recurrent, unet
from crossdeploy.backends.npu.portable import portable
from crossdeploy.backends.registry import find_backend
from crossdeploy.backends.split.rewritten import rewritten
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.model.onnx.census import census_of_prepared
from crossdeploy.model.onnx.runtime import open_session
from crossdeploy.model.onnx.simplify import simplify
from crossdeploy.model.operators import read_verdicts
from crossdeploy.model.precision.layers import weighted_layers
from support import model_steps
from support.models import detector, make_model, node, seeded, write_model

WEIGHT, IMAGE, STEPS = seeded(), [1, 4, 6, 6], [5, 2, 3]
BOARDS = {"rknn": "rk3588", "tidl": "tda4vm", "pulsar2": "m4c-hat"}


def for_rknn(model):
    return simplify(model, None, find_backend("rknn").left_whole)


def delivered(nodes, shape, weights, opset=17, newest=19):
    """Return the model as a vendor gets it, once it has given the original's answers."""
    model = make_model(nodes, {"x": shape}, ["y"], weights, opset)
    feed = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    (expected,) = open_session(model).run(None, feed)
    result = portable(for_rknn(model), newest)
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == min(opset, newest)
    np.testing.assert_allclose(open_session(result).run(None, feed)[0], expected, atol=1e-5)
    return result


def operators(model):
    return [each.op_type for each in model.graph.node]


@pytest.mark.parametrize(
    ("attributes", "kept"),
    [
        ({"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}, True),
        ({"strides": [2, 2], "auto_pad": "SAME_UPPER"}, True),
        ({"strides": [2, 2], "auto_pad": "SAME_LOWER"}, True),
        ({"strides": [2, 2], "auto_pad": "VALID"}, True),
        ({"strides": [2, 2], "output_shape": [12, 11]}, True),
        ({"strides": [2, 2], "output_padding": [1, 1]}, False),
        ({"dilations": [2, 2]}, False),
    ],
)
def test_transposed_convolutions(attributes, kept):
    result = delivered([node("ConvTranspose", "x w", "y", **attributes)], IMAGE, {"w": WEIGHT(4, 2, 3, 3)})
    assert (operators(result) == ["ConvTranspose"]) == kept
    assert not {"auto_pad", "output_shape"} & {item.name for item in result.graph.node[0].attribute}


@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3)])
@pytest.mark.parametrize(
    ("inputs", "outputs", "attributes", "kept"),
    [
        ("x w r", "y", {}, True),
        ("x w r - all", "y", {}, True),
        ("x w r", "- y", {"direction": "reverse"}, True),
        ("x w r", "unread y", {"direction": "bidirectional"}, True),
        ("x w r - some", "y", {}, False),
        ("x w r", "y", {"clip": 0.5}, False),
    ],
)
def test_recurrences(operator, gates, inputs, outputs, attributes, kept):
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    weights = {"w": WEIGHT(ways, 4 * gates, 3) * 4, "r": WEIGHT(ways, 4 * gates, 4) * 4}
    weights |= {"all": np.int32([5, 5]), "some": np.int32([5, 2])}
    result = delivered([node(operator, inputs, outputs, hidden_size=4, **attributes)], STEPS, weights)
    assert (operators(result)[0] == operator and len(result.graph.node) <= 5) == kept


@pytest.mark.parametrize(
    ("sizes", "attributes", "operands"),
    [
        ([1, 4, 12, 12], {"mode": "nearest"}, 3),
        ([1, 4, 24, 12], {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}, 3),
        ([1, 4, 11, 4], {"mode": "linear", "coordinate_transformation_mode": "align_corners"}, 4),
        ([1, 4, 9, 9], {"mode": "cubic"}, 0),
    ],
)
def test_resizing_takes_scales_where_they_are_whole(sizes, attributes, operands):
    result = delivered([node("Resize", "x - - sizes", "y", **attributes)], IMAGE, {"sizes": sizes})
    assert sum(len(each.input) for each in result.graph.node if each.op_type == "Resize") == operands


@pytest.mark.parametrize("newest", [18, 19])
@pytest.mark.parametrize(
    ("nodes", "weights", "opset"),
    [
        ([node("Gelu", "x", "g", approximate="tanh"), node("Gelu", "g", "y")], {}, 20),
        ([node("GridSample", "x grid", "y", mode="linear")], {"grid": WEIGHT(1, 3, 3, 2)}, 20),
        ([node("GridSample", "x grid", "y", mode="cubic")], {"grid": WEIGHT(1, 3, 3, 2)}, 22),
        ([node("GroupNormalization", "x a b", "y", num_groups=2)], {"a": WEIGHT(2), "b": WEIGHT(2)}, 18),
        ([node("GroupNormalization", "x a b", "y", num_groups=2)], {"a": WEIGHT(4), "b": WEIGHT(4)}, 21),
        (
            [node("Mish", "x", "m"), node("AveragePool", "m", "y", kernel_shape=[2, 2], dilations=[1, 1])],
            {},
            22,
        ),
        ([node("Cast", "x", "i", to=6, saturate=1), node("Cast", "i", "y", to=1)], {}, 23),
        ([node("Pad", "x pads", "y", mode="reflect")], {"pads": [0, 0, 1, 2, 0, 0, 2, 1]}, 21),
    ],
)
def test_newer_opsets_are_brought_down(nodes, weights, opset, newest):
    result = delivered(nodes, IMAGE, weights, opset, newest)
    assert result.ir_version <= newest - 10
    assert not {"Gelu", "GroupNormalization", "Gather"} & set(operators(result))


def test_whole_layers_count_and_can_be_rewritten_under_their_own_names(tmp_path):
    for file, layer in ((unet(tmp_path), "up"), (recurrent(tmp_path), "sequence")):
        whole = for_rknn(onnx.load(file.with_suffix(".onnx")))
        counted, again = census_of_prepared(whole)["multiply_adds"], rewritten(whole)
        assert layer in weighted_layers(again)
        # The first step of a rewritten recurrence multiplies zeros, and is folded.
        assert counted == pytest.approx(census_of_prepared(again)["multiply_adds"], rel=0.06)


def refused(file, backend):
    plan = model_steps.plan(file, BOARDS[backend], backend=backend)
    verdicts = find_backend(backend).survey(plan.job)
    model_steps.run(verdicts.step)
    return {verdict.layer: verdict.problem for verdict in read_verdicts(verdicts.path) if verdict.problem}


@pytest.mark.parametrize("backend", BOARDS)
def test_only_a_detectors_selection_is_refused(tmp_path, backend):
    problems = refused(detector(tmp_path), backend)
    assert {name for name in problems if "size/" not in name} == {"indices", "chosen", "picked", "boxes"}
    assert "the shape of output 'indices' depends on the data" in problems["indices"]


@pytest.mark.parametrize(
    ("backend", "nodes", "expected"),
    [
        ("rknn", [node("NonZero", "x", "y")], {"y": "the shape of output 'y' depends on the data"}),
        ("rknn", [node("Abs", "x", "a"), node("Atanh", "a", "y")], {"y": "RKNN has no such operator"}),
        ("tidl", [node("Atanh", "x", "a"), node("ArgMax", "a", "y")], {}),
        ("tidl", [node("Mine", "x", "y", domain="my.own")], {"y": "it is not a standard operator"}),
        ("pulsar2", [node("Pow", "x x", "y")], {"y": "unless the exponent is one constant"}),
    ],
)
def test_verdicts(tmp_path, backend, nodes, expected):
    problems = refused(write_model(tmp_path, "odd", make_model(nodes, {"x": [1, 8]}, ["y"])), backend)
    assert problems.keys() == expected.keys()
    assert all(text in problems[layer] for layer, text in expected.items())


@pytest.mark.parametrize(
    ("backend", "nodes", "expected"),
    [
        ("pulsar2", [node("ArgMax", "p", "y")], {"y": "it gives int64"}),
        (
            "rknn",
            [
                node("Less", "p x", "a"),
                node("Not", "a", "b"),
                node("Or", "b b", "c"),
                node("Where", "c x x", "y"),
            ],
            {"c": "no such operator"},
        ),
    ],
)
def test_a_type_that_cannot_leave_the_npu_is_computed_on_the_cpu(tmp_path, backend, nodes, expected):
    model = make_model([node("MatMul", "x w", "p"), *nodes], {"x": [1, 8]}, ["y"], {"w": WEIGHT(8, 8)})
    plan = model_steps.plan(write_model(tmp_path, "odd", model), BOARDS[backend], backend=backend)
    (split,) = plan.job.splits
    model_steps.run(split.step)
    parts = read_json(split.path / "split.json")["parts"]
    causes = {cause["layer"]: cause["reason"] for part in parts for cause in part["causes"]}
    assert [part["backend"] for part in parts] == [backend, "cpu"] and parts[0]["layers"] == ["p"]
    assert causes.keys() == expected.keys()
    assert all(text in causes[layer] for layer, text in expected.items())


def test_a_quantised_model_is_refused(tmp_path):
    nodes = [node("QuantizeLinear", "x scale", "q"), node("DequantizeLinear", "q scale", "y")]
    model = make_model(nodes, {"x": [1, 8]}, ["y"], {"scale": np.float32(0.1)})
    with pytest.raises(UserError, match="quantised already"):
        refused(write_model(tmp_path, "codes", model), "rknn")
