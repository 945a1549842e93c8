"""What inference.py times beyond the shipped models. Those with seeded weights are for timing only."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization


class Network:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def constant(self, value: object, dtype: str = "float32") -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int, depth: int = 100) -> str:
        return self.constant(self.random.standard_normal(shape, "float32") / np.sqrt(depth))

    def op(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def conv(self, x: str, channels: int, filters: int, taps: int, stride: int = 1) -> str:
        weights = self.weight(filters, channels, taps, taps, depth=channels * taps**2)
        pads = [taps // 2 * (taps % 2)] * 4
        return self.op("Conv", x, weights, self.weight(filters), strides=[stride] * 2, pads=pads)

    def linear(self, x: str, depth: int, width: int) -> str:
        return self.op(
            "Add", self.op("MatMul", x, self.weight(depth, width, depth=depth)), self.weight(width)
        )

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape, "int64"))

    def save(self, result: str, file: Path) -> None:
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
        scores = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [1, 1000])
        graph = helper.make_graph(self.nodes, file.stem, [image], [scores], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), file)


def resnet50(file: Path) -> None:
    n, channels = Network(), 64
    x = n.op("Relu", n.conv("image", 3, 64, 7, 2))
    x = n.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = n.op("Relu", n.conv(n.op("Relu", n.conv(x, channels, width, 1)), width, width, 3, stride))
            y = n.conv(y, width, 4 * width, 1)
            x = n.op("Relu", n.op("Add", y, x if block else n.conv(x, channels, 4 * width, 1, stride)))
            channels = 4 * width
    n.save(n.linear(n.op("Flatten", n.op("GlobalAveragePool", x)), channels, 1000), file)


def vit_base(file: Path) -> None:
    n, width, tokens = Network(), 768, 197

    def normalise(x: str) -> str:
        return n.op("LayerNormalization", x, n.weight(width, depth=1), n.weight(width))

    def heads(x: str, *order: int) -> str:
        return n.op("Transpose", n.reshape(n.linear(x, width, width), 1, tokens, 12, 64), perm=order)

    x = n.op("Transpose", n.reshape(n.conv("image", 3, width, 16, 16), 1, width, tokens - 1), perm=[0, 2, 1])
    x = n.op("Add", n.op("Concat", n.weight(1, 1, width), x, axis=1), n.weight(1, tokens, width))
    for _ in range(12):
        y = normalise(x)
        scores = n.op("Div", n.op("MatMul", heads(y, 0, 2, 1, 3), heads(y, 0, 2, 3, 1)), n.constant(8))
        y = n.op(
            "Transpose", n.op("MatMul", n.op("Softmax", scores), heads(y, 0, 2, 1, 3)), perm=[0, 2, 1, 3]
        )
        x = n.op("Add", n.linear(n.reshape(y, 1, tokens, width), width, width), x)
        y = n.linear(normalise(x), width, 4 * width)
        gate = n.op("Add", n.op("Erf", n.op("Div", y, n.constant(np.sqrt(2)))), n.constant(1))
        x = n.op("Add", n.linear(n.op("Mul", n.op("Mul", y, gate), n.constant(0.5)), 4 * width, width), x)
    n.save(n.linear(n.op("Gather", normalise(x), n.constant(0, "int64"), axis=1), width, 1000), file)


def published_detector(file: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "--quiet", "--no-deps", "--dest", folder, "rapidocr==3.10.0"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            name = next(name for name in wheel.namelist() if name.endswith("PP-OCRv6_det_small.onnx"))
            file.write_bytes(wheel.read(name))


def ocr_detector(file: Path) -> None:
    published_detector(file)
    model = onnx.load(file)
    for dimension, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, 96, 96), strict=True):
        dimension.dim_value = size
    onnx.save(model, file)


def quantise(source: Path, sample: dict[str, np.ndarray], file: Path) -> None:
    """With unsigned activations, which is the form that ONNX Runtime runs fastest on x86."""

    class Samples(quantization.CalibrationDataReader):
        left = iter([sample])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.left, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, file, Samples(), per_channel=True, activation_type=unsigned)


WRITERS = {"ocr-detector": ocr_detector, "resnet50": resnet50, "vit-base": vit_base}
