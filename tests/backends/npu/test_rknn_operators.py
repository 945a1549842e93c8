"""Rockchip's real toolkit gets whole operators, and compiles all that its survey takes."""

import numpy as np
import onnx
import pytest

from backends.npu.networks import recurrent, unet
from backends.npu.vendors import gated
from crossdeploy.backends.npu.portable import portable
from crossdeploy.backends.npu.rknn.operators import OPERATORS
from crossdeploy.core.locations import home
from crossdeploy.provision import licenses
from support.models import make_model, node, seeded, write_model


@pytest.fixture(autouse=True)
def _accepted():
    licenses.accept(home(), "rknn")


@pytest.mark.parametrize(
    ("write", "precision", "whole"),
    [
        pytest.param(unet, "int8", {"ConvTranspose", "Elu", "Resize"}, marks=pytest.mark.ci),
        pytest.param(recurrent, "fp16", {"LSTM", "GRU"}, marks=pytest.mark.ci),
        pytest.param(unet, "fp16", {"ConvTranspose"}, marks=pytest.mark.full),
        pytest.param(unet, "mixed", {"ConvTranspose"}, marks=pytest.mark.full),
        pytest.param(recurrent, "int8", {"LSTM", "GRU"}, marks=pytest.mark.full),
    ],
)
def test_whole_operators_pass_the_gate(tmp_path, write, precision, whole):
    given = portable(onnx.load(gated(write(tmp_path), "rknn", {}, precision).prepared.path)).graph.node
    assert whole <= {each.op_type for each in given} and len(given) < 10


def every_operator():
    weight, nodes = seeded(), []
    unary = """Abs Cos Elu Erf Exp Flatten Floor Gelu GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish
        Hardmax LeakyRelu Log LogSoftmax LpNormalization Mish Neg Reciprocal Relu Round Sigmoid Sin Softmax
        Softplus Sqrt Tanh ThresholdedRelu Transpose"""
    uses = {name: ("x", {}) for name in unary.split()}
    uses |= {name: ("x z", {}) for name in ("Add", "Div", "MatMul", "Max", "Mul", "Pow", "Sub")}
    uses |= {f"Reduce{name}": ("x one", {}) for name in ("L2", "LogSumExp", "Max", "Mean", "Min", "Sum")}
    uses |= {name: ("x", {"kernel_shape": [2, 2]}) for name in ("AveragePool", "MaxPool")}
    uses |= {name: ("x", {"blocksize": 2}) for name in ("DepthToSpace", "SpaceToDepth")}
    uses |= {
        "BatchNormalization": ("x four four four four", {}),
        "Clip": ("x half", {}),
        "Concat": ("x z", {"axis": 1}),
        "Conv": ("x kernel", {}),
        "ConvTranspose": ("x kernel", {}),
        "CumSum": ("x axis", {}),
        "DeformConv": ("x kernel offsets", {}),
        "Einsum": ("x z", {"equation": "abij,abkj->abik"}),
        "Expand": ("GlobalMaxPool shape", {}),
        "Gather": ("x one", {"axis": 2}),
        "GatherElements": ("x places", {"axis": 1}),
        "GatherND": ("x pair", {}),
        "Gemm": ("Flatten matrix", {"transB": 1}),
        "GridSample": ("x grid", {}),
        "GroupNormalization": ("x four four", {"num_groups": 2}),
        "InstanceNormalization": ("x four four", {}),
        "LRN": ("x", {"size": 3}),
        "LayerNormalization": ("x six", {}),
        "MaxRoiPool": ("x region", {"pooled_shape": [2, 2]}),
        "Mod": ("x half", {"fmod": 1}),
        "PRelu": ("x one_slope", {}),
        "Pad": ("x pads", {"mode": "reflect"}),
        "Reshape": ("x rows", {}),
        "Resize": ("x - - larger", {"mode": "linear"}),
        "RoiAlign": ("x box zero", {"sampling_ratio": 2}),
        "ScatterND": ("x pair plane", {}),
        "Slice": ("x zero one one", {}),
        "Squeeze": ("x zero", {}),
        "Tile": ("x repeats", {}),
        "Unsqueeze": ("Flatten zero", {}),
    }
    nodes += [node(name, inputs, name, **attributes) for name, (inputs, attributes) in uses.items()]
    nodes += [node("Split", "x", "Split rest", axis=1, num_outputs=2), node("TopK", "x one", "TopK where")]
    others = dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), "x z")
    others |= {"And": "Less- LessOrEqual-", "Not": "Less-", "ArgMax": "x", "ArgMin": "x"}
    for name, inputs in others.items():
        nodes += [node(name, inputs, f"{name}-"), node("Cast", f"{name}-", name, to=1)]
    nodes.append(node("Where", "Less- x z", "Where"))
    weights = {
        **{"zero": [0], "one": [1], "axis": 1, "pair": [[0, 1]], "rows": [4, 36], "shape": [1, 4, 6, 6]},
        **{"larger": [1, 4, 9, 11], "repeats": [1, 2, 1, 2], "pads": [0, 0, 1, 1, 0, 0, 1, 1]},
        **{
            "half": np.float32(0.5),
            "four": np.float32([1, 2, 3, 4]),
            "six": weight(6),
            "one_slope": weight(1),
        },
        **{"kernel": weight(4, 4, 3, 3), "offsets": weight(1, 18, 4, 4), "matrix": weight(5, 144)},
        **{"grid": weight(1, 5, 5, 2), "plane": weight(1, 6, 6), "places": np.ones((1, 2, 6, 6), np.int64)},
        **{"region": np.float32([[0, 0, 0, 4, 4]]), "box": np.float32([[0, 0, 4, 4]])},
    }
    outputs = [*uses, *others, "Split", "rest", "TopK", "Where"]
    return make_model(nodes, {"x": [1, 4, 6, 6], "z": [1, 4, 6, 6]}, outputs, weights, opset=21)


@pytest.mark.full
def test_all_that_the_survey_takes_compiles(tmp_path):
    model = every_operator()
    assert OPERATORS - {each.op_type for each in model.graph.node} == {"GRU", "Identity", "LSTM"}
    # Sixty-fourths are exact in fp16, so comparing and rounding cannot go the other way.
    x, z = np.random.default_rng(0).integers(8, 128, (2, 5, 1, 4, 6, 6)).astype(np.float32) / 64
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data/all.npz", x=x, z=z)
    gated(write_model(tmp_path, "every", model), "rknn", {}, "fp16")
