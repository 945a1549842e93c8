"""int8 in QDQ form. ONNX Runtime's quantiser does every layer once; any subset is then put together."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType
from onnxruntime.quantization.calibrate import CalibrationMethod, TensorsData
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer
from onnxruntime.quantization.quant_utils import add_infer_metadata

from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.onnx.reading import read_prepared
from crossdeploy.model.onnx.stored import array_of, loaded
from crossdeploy.model.onnx.writing import write_model
from crossdeploy.model.precision.layers import Probe, pinned_layers, rebuilt, weighted_layers

_PRODUCTS = ["Conv", "Gemm", "MatMul"]


class Quantized:
    def __init__(
        self, model: onnx.ModelProto, ranges: Mapping[str, Sequence[float]], per_channel: bool
    ) -> None:
        self.model = model
        self.layers = weighted_layers(model)
        nodes = [node for nodes in self.layers.values() for node in nodes]
        products = [node for node in nodes if node.op_type != "Gather"]
        self._weights: list[onnx.TensorProto] = []
        self._conversions: dict[str, onnx.NodeProto] = {}  # by output
        self._operands: dict[str, list[str]] = {}  # for each product's name, its quantised operands
        if products:
            self._quantize_products(products, ranges, per_channel)
        self._look_ups = {node.name: self._look_up(node) for node in nodes if node.op_type == "Gather"}

    def _quantize_products(
        self, products: list[onnx.NodeProto], ranges: Mapping[str, Sequence[float]], per_channel: bool
    ) -> None:
        whole = loaded(self.model)
        add_infer_metadata(whole)
        pairs = {
            name: (np.array(low, np.float32), np.array(high, np.float32))
            for name, (low, high) in ranges.items()
        }
        # Results stay in float until the next quantised layer takes them, and biases stay in float for good.
        options = {"OpTypesToExcludeOutputQuantization": _PRODUCTS, "QuantizeBias": False}
        names = [node.name for node in products]
        # Only the products take part, so that it sees nothing that it could rename or remove.
        del whole.graph.node[:], whole.graph.output[:]
        whole.graph.node.extend(products)
        known = TensorsData(CalibrationMethod.MinMax, dict(pairs))
        result = QDQQuantizer(
            whole, per_channel, False, QuantType.QInt8, QuantType.QUInt8, known, names, [], _PRODUCTS, options
        ).quantize_model()
        old = {tensor.name for tensor in self.model.graph.initializer}
        self._weights += [
            copy.deepcopy(tensor) for tensor in result.graph.initializer if tensor.name not in old
        ]
        for node in result.graph.node:
            if node.op_type in _PRODUCTS:
                self._operands[node.name] = node.input[:2]
            else:
                self._conversions[node.output[0]] = copy.deepcopy(node)

    def _look_up(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Rows are widened after they are picked, each by its own scale, and never the whole table."""
        table, indices, (result,) = node.input[0], node.input[1], node.output
        if all(tensor.name != f"{table}/codes" for tensor in self._weights):
            values = array_of(next(t for t in self.model.graph.initializer if t.name == table))
            scales = np.maximum(
                np.abs(values).max(1, keepdims=True) / np.float32(127), np.finfo(np.float32).tiny
            )
            self._weights.append(
                numpy_helper.from_array((values / scales).round().astype(np.int8), f"{table}/codes")
            )
            self._weights.append(numpy_helper.from_array(scales, f"{table}/scales"))
        return [
            helper.make_node(
                "Gather", [f"{table}/codes", indices], [f"{result}/codes"], f"{node.name}/codes"
            ),
            helper.make_node(
                "Gather", [f"{table}/scales", indices], [f"{result}/scales"], f"{node.name}/scales"
            ),
            helper.make_node(
                "Cast",
                [f"{result}/codes"],
                [f"{result}/wide"],
                f"{node.name}/wide",
                to=onnx.TensorProto.FLOAT,
            ),
            helper.make_node("Mul", [f"{result}/wide", f"{result}/scales"], [result], node.name),
        ]

    def only(self, layers: Collection[str]) -> onnx.ModelProto:
        """Return the model with these layers at int8, and the rest in float."""
        chosen = {node.name for name in layers for node in self.layers[name]}
        weighted = [node for nodes in self.layers.values() for node in nodes if node.op_type != "Gather"]
        # What only quantised convolutions multiply is stored at 8 bits, for its other readers too.
        narrow = {node.input[0]: self._operands[node.name][0] for node in weighted}
        for node in weighted:
            if node.name not in chosen or node.op_type != "Conv":
                narrow.pop(node.input[0], None)
        nodes: list[onnx.NodeProto] = []
        pending = dict(self._conversions)

        def convert(name: str) -> None:
            if conversion := pending.pop(name, None):
                convert(conversion.input[0])
                nodes.append(conversion)

        for original in self.model.graph.node:
            if original.name in chosen and original.name in self._look_ups:
                nodes += self._look_ups[original.name]
                continue
            node = copy.deepcopy(original)
            node.input[:] = [narrow.get(name, name) for name in node.input]
            if node.name in chosen:
                node.input[:2] = self._operands[node.name]
            for name in node.input:
                convert(name)
            nodes.append(node)
        return rebuilt(self.model, nodes, (*self.model.graph.initializer, *self._weights))

    def without(self, float_layers: Collection[str]) -> onnx.ModelProto:
        return self.only([name for name in self.layers if name not in float_layers])


def reduced_layers(graph: onnx.ModelProto, all_layers: Collection[str]) -> list[str]:
    """Return the layers that no longer have fp32 weights in a graph at a lower precision."""
    still_float = weighted_layers(graph)
    return [name for name in all_layers if name not in still_float]


def write_quantized(
    out: Path,
    *,
    model: Path,
    ranges: Path,
    per_channel: bool,
    keep_float: Sequence[str],
    choices: Path | None,
    sample: Path,
) -> None:
    graph = read_prepared(model)
    float_layers = pinned_layers(graph, keep_float) | set(
        read_json(choices)["float_layers"] if choices else ()
    )
    result = Quantized(graph, read_json(ranges)["ranges"], per_channel).without(float_layers)
    write_model(result, out / "model.onnx")
    save_arrays(out / "simulated", Probe(result)(load_arrays(sample)))
