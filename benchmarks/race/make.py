"""make.py ACTION SOURCE FOLDER exports, quantises or converts one model, in the peers' own Python."""

import shutil
import sys
from pathlib import Path

import no_telemetry  # noqa: F401
import numpy as np


def _save_reference(folder: Path, sample: np.ndarray) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    np.save(folder / "input.npy", sample)
    np.save(folder / "output.npy", session.run(None, {"x": sample})[0])


def export(name: str, folder: Path) -> None:
    """With the exporter that Optimum uses, which leaves the model's own Pad nodes in."""
    import architectures
    import torch

    model, sample = architectures.build(name)
    settings = {"input_names": ["x"], "output_names": ["y"], "opset_version": 17, "dynamo": False}
    torch.onnx.export(model, (sample,), folder / "model.onnx", **settings)
    _save_reference(folder, sample.numpy())


def detector(file: str, folder: Path) -> None:
    """Give a published text detector one size, and a picture with lines of something like print."""
    import onnx

    model, shape = onnx.load(file), (1, 3, 320, 320)
    for dimension, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        dimension.dim_value = size
    onnx.save(model, folder / "model.onnx")
    ink = np.random.default_rng(0).random((160, 160)).repeat(2, 0).repeat(2, 1) < 0.4
    ink[np.arange(320) % 40 >= 14] = False
    _save_reference(folder, np.broadcast_to(1 - 2 * ink, shape).astype("float32", order="C"))


def quantise(original: str, folder: Path) -> None:
    """With unsigned activations, which is the form that ONNX Runtime runs fastest on x86."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = iter([{"x": np.load(Path(original, "input.npy"))}])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.left, None)

    file, unsigned = folder / "model.onnx", quantization.QuantType.QUInt8
    quantization.quant_pre_process(Path(original, "model.onnx"), file, skip_symbolic_shape=True)
    quantization.quantize_static(file, file, Samples(), per_channel=True, activation_type=unsigned)
    for name in ("input.npy", "output.npy"):
        shutil.copy(Path(original, name), folder)


def mnn(original: str, folder: Path) -> None:
    import _tools  # the converter itself, without the script that reports each use

    files = ["--modelFile", f"{original}/model.onnx", "--MNNModel", str(folder / "model.mnn")]
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", *files, "--keepInputFormat=1"])
    if not (folder / "model.mnn").exists():
        sys.exit("MNN's converter wrote nothing")


def xnnpack(name: str, folder: Path) -> None:
    """ExecuTorch reads no ONNX, so it starts from the same PyTorch model, and has its own quantiser."""
    import architectures
    import to_executorch

    model, sample = architectures.build(name.removesuffix("-int8"))
    (folder / "model.pte").write_bytes(to_executorch.convert(model, sample, int8=name.endswith("-int8")))


if __name__ == "__main__":
    action, source, folder = sys.argv[1:]
    actions = {function.__name__: function for function in (export, detector, quantise, mnn, xnnpack)}
    Path(folder).mkdir(exist_ok=True)
    actions[action](source, Path(folder))
