"""What Pulsar2 compiles, by the list for the AX650 in its manual."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossdeploy.backends.npu.survey import Limits, Survey, SurveyedNode, by_table

_OPERATORS = """Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Conv
    ConvTranspose Cos DepthToSpace Div Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND
    Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid
    HardSwish Identity InstanceNormalization LSTM LayerNormalization LeakyRelu Less LessOrEqual LogSoftmax
    LpNormalization MatMul Max MaxPool Min Mish Mul Not PRelu Pad Pow ReduceL2 ReduceMax ReduceMean ReduceMin
    ReduceSum Relu Reshape Resize RoiAlign Round ScatterElements ScatterND Sigmoid Sin Slice Softmax Softplus
    SpaceToDepth Split Sqrt Squeeze Sub Tanh Tile TopK Transpose Unsqueeze Where Xor"""


def _leaves_out_padding(pool: SurveyedNode) -> bool:
    return any(pool.get("pads", ())) and not pool.get("count_include_pad")


_LIMITS: Limits = {
    **dict.fromkeys(
        ("ArgMax", "ArgMin"), ("with select_last_index", lambda node: node.get("select_last_index"))
    ),
    "AveragePool": ("with padding that does not count", _leaves_out_padding),
    "DepthToSpace": ("with mode=CRD", lambda node: node.get("mode") == "CRD"),
    "Gemm": ("with alpha or beta", lambda node: (node.get("alpha", 1), node.get("beta", 1)) != (1, 1)),
    "LayerNormalization": ("over several axes", lambda node: node.get("axis", -1) not in (-1, node.rank - 1)),
    "Pow": ("unless the exponent is one constant", lambda node: node.varies(1) or set(node.shape(1)) - {1}),
    "RoiAlign": ("without a sampling_ratio", lambda node: not node.get("sampling_ratio")),
}


def survey(out: Path, *, subject: Mapping[str, Any]) -> None:
    found = Survey(subject)
    found.ask(functools.partial(by_table, "Pulsar2", set(_OPERATORS.split()), _LIMITS))
    found.write(out)
