"""The step that makes a context binary, and the ONNX file that points to it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossdeploy.backends.npu.portable import ANY_OPSET
from crossdeploy.backends.npu.qnn.quantize import float_tensors, quantized
from crossdeploy.backends.npu.sdk import Sdk
from crossdeploy.backends.npu.work import working
from crossdeploy.model.onnx.writing import write_model
from crossdeploy.model.precision.ranges import measure_ranges
from crossdeploy.model.precision.samples import Samples

_ALARMS = r"\[E:onnxruntime"


def convert(out: Path, *, order: Mapping[str, Any], sdk: Sdk, options: Mapping[str, Any]) -> None:
    with working(order, sdk, opset=ANY_OPSET) as work:
        if work.order.calibration:
            samples, tensors = Samples(work.order.calibration, work.inputs), float_tensors(work.model)
            ranges = measure_ranges(work.model, tensors, samples, options["method"], options["percentile"])
            write_model(
                quantized(work.model, ranges, options["per_channel"], work.wide), work.folder / "model.onnx"
            )
        work.ask_worker(sdk, options["worker"], _ALARMS, provider=options["provider"])
        work.finish(out, work.made("context/model.onnx").parent, "qnn")
