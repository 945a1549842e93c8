"""Compares our answer with ONNX Runtime's, and where those differ, with the standard's reference code."""

import warnings

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from compiler.differential import cases, pipeline
from crossdeploy.core.errors import UserError
from crossdeploy.model.onnx.runtime import open_session

FAULTS = ("wrong", "crashed")


def difference(case, expected, found):
    """Return how two lists of outputs differ, or nothing."""
    for position, (theirs, ours) in enumerate(zip(expected, found, strict=True)):
        if (theirs.dtype, theirs.shape) != (ours.dtype, ours.shape):
            return (
                f"output {position} is {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
            )
        if theirs.dtype.kind == "f":
            tolerance = max(case.tolerance, 1e-2 * (theirs.dtype == np.float16))
            sizes = np.abs(theirs[np.isfinite(theirs)].astype(np.float64))
            scale = np.clip(np.median(sizes), 0.5, 100) if sizes.size else 0
            wide = ours.astype(np.float64), theirs.astype(np.float64)
            close = np.isclose(*wide, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
        else:
            close = np.abs(ours.astype(np.int64) - theirs) <= 1 if case.steps else ours == theirs
        if not np.all(close):
            wrong = ~np.asarray(close)
            share = f"{wrong.sum()} of {wrong.size}"
            return f"output {position} has {ours[wrong][:4]} for {theirs[wrong][:4]}, at {share}"
    return ""


def onnx_runtime(case):
    try:
        outputs = open_session(case.model).run(None, case.inputs)
    except Exception:
        return None
    if case.name.startswith("MaxPool") and outputs[0].dtype.kind == "f":
        # Its maximum starts at the least finite number, which no case holds, and not at minus infinity.
        outputs[0][outputs[0] == np.finfo(outputs[0].dtype).min] = -np.inf
    return outputs


def _reference_code_is_mistaken(node, opset):
    if node.op_type == "AveragePool":  # it moves the windows when the last one hangs over the end
        return any(item.name == "ceil_mode" and item.i for item in node.attribute)
    # It never unwraps an optional, and has only the newest meaning of Hardmax.
    return node.op_type == "Optional" or (node.op_type == "Hardmax" and opset < 13)


def standard(case):
    if any(
        _reference_code_is_mistaken(node, case.model.opset_import[0].version)
        for node in case.model.graph.node
    ):
        return None
    try:
        outputs = ReferenceEvaluator(case.model).run(None, case.inputs)
    except Exception:
        return None
    # NumPy widens some sums, so the types are taken from the schemas.
    codes = [
        item.type.tensor_type.elem_type for item in onnx.shape_inference.infer_shapes(case.model).graph.output
    ]
    return [
        np.asarray(output, onnx.helper.tensor_dtype_to_np_dtype(code) if code else None)
        for output, code in zip(outputs, codes, strict=True)
    ]


def judge(name):
    """Return the outcome of a case, whether ONNX Runtime runs it, and the details."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        case = cases.draw(name)
        expected = onnx_runtime(case)
        return {"runs": expected is not None, **_outcome(case, expected)}


def _outcome(case, expected):
    try:
        found, _ = pipeline.run(case.model, case.inputs)
    except UserError as error:
        return {"outcome": "refused", "detail": error.cause}
    differences = {}
    for judge_name, answer in (("ONNX Runtime", lambda: expected), ("the standard", lambda: standard(case))):
        if (outputs := answer()) is not None:
            differences[judge_name] = difference(case, outputs, found)
            if not differences[judge_name]:
                return {"outcome": "passed", "by": judge_name, "detail": differences.get("ONNX Runtime", "")}
    detail = "; ".join(f"against {judge_name}, {text}" for judge_name, text in differences.items())
    return {"outcome": "wrong" if differences else "no reference", "detail": detail}
