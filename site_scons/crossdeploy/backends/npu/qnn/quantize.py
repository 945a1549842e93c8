"""The QDQ form that Qualcomm's provider takes, in which every tensor has a range."""

from __future__ import annotations

import copy
import logging
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnxruntime.quantization import QuantType
from onnxruntime.quantization.calibrate import CalibrationMethod, TensorsData
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer
from onnxruntime.quantization.quant_utils import add_infer_metadata

from crossdeploy.model.onnx.census import fixed_tensors

logging.getLogger().setLevel(logging.ERROR)  # the quantiser's advice is for those who call it


def float_tensors(model: onnx.ModelProto) -> list[str]:
    return [name for name, t in fixed_tensors(model).items() if t.dtype == np.float32 and t.weight is None]


def quantized(
    model: onnx.ModelProto,
    ranges: Mapping[str, Sequence[float]],
    per_channel: bool,
    wide: Sequence[onnx.NodeProto] = (),
) -> onnx.ModelProto:
    """Weights get 8 bits. So do the other tensors, except that those around a `wide` node get 16."""
    model = copy.deepcopy(model)
    add_infer_metadata(model)
    around = (name for node in wide for name in (*node.input, *node.output) if name in ranges)
    config = get_qnn_qdq_config(
        model,
        None,
        weight_type=QuantType.QInt8,
        per_channel=per_channel,
        init_overrides={name: [{"quant_type": QuantType.QUInt16}] for name in around},
    )
    pairs = {name: tuple(np.array(end, np.float32) for end in ends) for name, ends in ranges.items()}
    quantizer = QDQQuantizer(
        model,
        per_channel,
        False,
        config.weight_type,
        config.activation_type,
        TensorsData(CalibrationMethod.MinMax, pairs),
        [],
        [],
        sorted(config.op_types_to_quantize),
        # With this and the inputs marked, no node stays in float, which some Hexagons lack.
        config.extra_options | {"ForceQuantizeNoInputCheck": True},
    )
    for item in model.graph.input:
        if item.name in ranges and any(item.name in node.input for node in model.graph.node):
            quantizer.quantize_activation_tensor(item.name)
    return quantizer.quantize_model()
