"""Computes nodes whose operands are constant, to the same bits on every build machine.

Copying, integer work and IEEE's basic arithmetic are exact everywhere. Sums and transcendental functions
are not, since libraries pick their code by the CPU. Small ones are computed in double precision, which
hides the difference once they are rounded; large ones are left for the board to compute.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from crossdeploy.model.onnx.runtime import open_session

_EXACT = frozenset(
    """Abs Add ArgMax ArgMin Cast Ceil Clip Compress Concat ConstantOfShape DepthToSpace Div Equal Expand
    EyeLike Flatten Floor Gather GatherElements GatherND Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual
    Max Min Mod Mul Neg NonZero OneHot Pad QuantizeLinear Range ReduceMax ReduceMin Relu Reshape Round
    ScatterElements ScatterND Sign Slice SpaceToDepth Split Squeeze Sub Tile TopK Transpose Trilu Unique
    Unsqueeze Where""".split()  # noqa: SIM905
)
_EXACT_IN_DOUBLE = {"Sqrt", "Reciprocal"}
# DequantizeLinear would widen the weights.
_NEVER = {
    "DequantizeLinear",
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
_MAX_INEXACT_ELEMENTS = 4096

Arrays = Sequence[np.ndarray | None]


def fold(node: onnx.NodeProto, operands: Arrays, opsets: Mapping[str, int], dtype: np.dtype | None) -> Arrays:
    """Return the node's results, whose first has `dtype`, or nothing if it must stay in the graph."""
    arrays = [array for array in operands if array is not None]
    if node.op_type in _NEVER or node.domain:
        return []
    kinds = {array.dtype.kind for array in arrays} | {"f" if dtype is None else dtype.kind}
    if node.op_type in _EXACT or kinds <= set("iub"):
        return evaluate(node, operands, opsets) or _evaluate_in_numpy(node, operands, opsets)
    small = max(array.size for array in arrays) <= _MAX_INEXACT_ELEMENTS
    if dtype is None or not (small or node.op_type in _EXACT_IN_DOUBLE):
        return []
    wide = [a.astype(np.float64) if a is not None and a.dtype.kind == "f" else a for a in operands]
    results = _evaluate_in_numpy(node, wide, opsets)
    results = [r.astype(dtype) if r is not None and r.dtype.kind == "f" else r for r in results]
    # ONNX's reference code is wrong for some attributes, so a result needs a second opinion.
    pairs = zip(results, evaluate(node, operands, opsets), strict=False)
    return results if all(_are_close(*pair) for pair in pairs) else []


def _are_close(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None:
        return True
    if first.shape != second.shape:
        return False
    tolerance = 1e-2 if second.dtype == np.float16 else 1e-4
    scale = np.abs(second[np.isfinite(second)]).max(initial=1)
    return np.allclose(first, second, tolerance, tolerance * scale, equal_nan=True)


def evaluate(node: onnx.NodeProto, operands: Arrays, opsets: Mapping[str, int]) -> Arrays:
    """Return what ONNX Runtime makes of one node, or nothing if it cannot run it."""
    feeds = _feeds(node, operands)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    graph = helper.make_graph([node], "node", inputs, [onnx.ValueInfoProto(name=n) for n in node.output if n])
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    with contextlib.suppress(Exception):
        results = iter(
            open_session(helper.make_model(graph, opset_imports=imports, ir_version=10)).run(None, feeds)
        )
        return [next(results) if name else None for name in node.output]
    return []


def _evaluate_in_numpy(node: onnx.NodeProto, operands: Arrays, opsets: Mapping[str, int]) -> Arrays:
    from onnx.reference import ReferenceEvaluator

    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        results = ReferenceEvaluator(node, opsets=dict(opsets)).run(None, _feeds(node, operands))
        return [np.asarray(result) for result in results]
    return []


def _feeds(node: onnx.NodeProto, operands: Arrays) -> dict[str, np.ndarray]:
    return {name: array for name, array in zip(node.input, operands, strict=True) if array is not None}
