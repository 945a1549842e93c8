"""What rknn-toolkit2 compiles for the board. tests/backends/npu/test_rknn_operators.py holds it to this.

Rockchip's own table differs both ways: it has Min, which only the simulator runs, and lacks Abs and Neg.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossdeploy.backends.npu.survey import Limits, Survey, SurveyedNode, by_table

_NAMES = """Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose
    Cos CumSum DeformConv DepthToSpace Div Einsum Elu Equal Erf Exp Expand Flatten Floor GRU Gather
    GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample
    GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization LRN LSTM
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization MatMul Max MaxPool MaxRoiPool
    Mish Mod Mul Neg Not PRelu Pad Pow Reciprocal ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceSum Relu Reshape Resize RoiAlign Round ScatterND Sigmoid Sin Slice Softmax Softplus SpaceToDepth
    Split Sqrt Squeeze Sub Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Where"""
OPERATORS = frozenset(_NAMES.split())


def _is_no_product(einsum: SurveyedNode) -> bool:
    terms = einsum.get("equation").partition("->")[0].replace("...", "").replace(" ", "").split(",")
    return len(terms) != 2 or any(len(set(term)) < len(term) for term in terms)


_LIMITS: Limits = {
    "Conv": ("with weights that are computed", lambda node: node.varies(1, 2)),
    "Einsum": ("unless it is a product of two tensors", _is_no_product),
    "LSTM": (
        "when its last cell is read and its last output is not",
        lambda node: node.read[1:] == [False, True],
    ),
    "MaxPool": ("in three dimensions", lambda node: node.rank > 4),
    "RoiAlign": ("with mode=max", lambda node: node.get("mode") == "max"),
}


def survey(out: Path, *, subject: Mapping[str, Any]) -> None:
    found = Survey(subject)
    found.ask(functools.partial(by_table, "RKNN", OPERATORS, _LIMITS))
    found.write(out)
