"""Times GPU bundles beside ncnn's Vulkan back end, and checks each answer against ONNX Runtime's.

    benchmarks/gpu.py build/models/resnet18-*/prepared/model.onnx dist/host-resnet18-vulkan ...

It needs numpy, onnx, onnxruntime and ncnn, and nothing of crossdeploy, so it can be copied to the machine
with the GPU. A time covers the input's way to the GPU, the run, and the output's way back. Each contender
has its own process, and they take turns. ncnn gets each of its settings, and its best one counts.
"""

import argparse
import ctypes
import json
import multiprocessing
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Runner = Callable[[np.ndarray], np.ndarray]
NCNN_ACTIVATIONS = {"Relu": "9=1", "Clip": "9=3 -23310=2,0.0,6.0"}
NCNN_SETTINGS = ("", "use_winograd_convolution", "use_winograd43_convolution", "use_sgemm_convolution")


def write_ncnn(file: Path, folder: Path) -> None:
    """Convert a ResNet or a MobileNetV2 to ncnn's files, with activations fused as its own optimiser does."""
    graph = onnx.load(file).graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    readers = Counter(name for node in graph.node for name in node.input)
    after = {node.input[0]: node for node in graph.node if readers[node.input[0]] == 1}
    layers, data, copies, fused = [], [], {}, set()

    def add(kind: str, inputs: list[str], output: str, settings: str = "") -> None:
        names = [copies[name].pop() if name in copies else name for name in inputs]
        layers.append((kind, names, [output], settings))
        if readers[output] > 1:
            copies[output] = [f"{output}#{index}" for index in range(readers[output])]
            layers.append(("Split", [output], list(copies[output]), ""))

    add("Input", [], graph.input[0].name)
    for node in graph.node:
        a = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        (output,), first = node.output, node.input[:1]
        if node.op_type in ("Conv", "Gemm"):
            kernel, bias = (weights[name] for name in node.input[1:])
            data += [bytes(4), kernel.tobytes(), bias.tobytes()]
        if node.op_type == "Conv":
            activation = after[output].op_type if output in after else ""
            fused.add(output := after[output].output[0] if activation in NCNN_ACTIVATIONS else output)
            geometry = f"1={kernel.shape[2]} 3={a['strides'][0]} 4={a['pads'][0]}"
            settings = (
                f"0={len(kernel)} {geometry} 5=1 6={kernel.size} {NCNN_ACTIVATIONS.get(activation, '')}"
            )
            if a.get("group", 1) > 1:
                add("ConvolutionDepthWise", first, output, f"{settings} 7={a['group']}")
            else:
                add("Convolution", first, output, settings)
        elif node.op_type == "Gemm":
            assert a["transB"]
            add("InnerProduct", first, output, f"0={len(kernel)} 1=1 2={kernel.size}")
        elif node.op_type == "MaxPool":
            add(
                "Pooling", first, output, f"1={a['kernel_shape'][0]} 2={a['strides'][0]} 3={a['pads'][0]} 5=1"
            )
        elif output not in fused:
            kinds = {"Relu": "ReLU", "Add": "BinaryOp", "GlobalAveragePool": "Pooling", "Flatten": "Flatten"}
            pools = node.op_type == "GlobalAveragePool"
            add(kinds[node.op_type], list(node.input), output, "0=1 4=1" * pools)
    lines = [
        " ".join([kind, f"layer{index}", str(len(inputs)), str(len(outputs)), *inputs, *outputs, settings])
        for index, (kind, inputs, outputs, settings) in enumerate(layers)
    ]
    counts = f"{len(layers)} {sum(len(layer[2]) for layer in layers)}"
    (folder / "net.param").write_text("\n".join(["7767517", counts, *lines, ""]))
    (folder / "net.bin").write_bytes(b"".join(data))


def ncnn_runner(folder: Path, precision: str, without: str) -> tuple[str, Runner]:
    import ncnn

    assert ncnn.get_gpu_count(), "ncnn finds no Vulkan device"
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_bf16_packed = net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = precision == "fp16"
    if without:
        setattr(net.opt, without, False)
    assert net.load_param(str(folder / "net.param")) == net.load_model(str(folder / "net.bin")) == 0
    first, last = net.input_names()[0], net.output_names()[0]

    def run(image: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input(first, ncnn.Mat(image[0]))
            return np.array(extractor.extract(last)[1])

    run.net = net
    return f"{ncnn.get_gpu_info(ncnn.get_default_gpu_index()).device_name()}, ncnn {ncnn.__version__}", run


def bundle_runner(bundle: Path, size: int) -> tuple[str, Runner]:
    api, model = ctypes.CDLL(str(bundle.resolve() / "lib/libtvm_runtime.so")), ctypes.c_void_p()
    api.cd_last_error.restype, api.cd_model_gpu.restype = ctypes.c_char_p, ctypes.POINTER(ctypes.c_char_p)
    (file,) = bundle.glob("models/*.so")
    assert not api.cd_model_open(bytes(file), ctypes.byref(model)), api.cd_last_error()

    def buffer(array: np.ndarray) -> tuple[ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t]:
        return ctypes.c_size_t(0), ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)

    def run(image: np.ndarray) -> np.ndarray:
        scores = np.empty(size, "float32")
        failed = api.cd_model_set_input(model, *buffer(image)) or api.cd_model_run(model)
        assert not (failed or api.cd_model_get_output(model, *buffer(scores))), api.cd_last_error()
        return scores

    return api.cd_model_gpu(model)[0].decode(), run


def measure(
    image: np.ndarray, runs: int, make: Callable[..., tuple[str, Runner]], *settings: object
) -> tuple:
    device, run = make(*settings)
    times = []
    for _ in range(2 * runs):
        start = time.perf_counter()
        scores = run(image)
        times.append((time.perf_counter() - start) * 1e3)
    return device, statistics.median(times[runs:]), scores.ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("onnx", type=Path, help="the prepared model")
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    image = np.load(next(arguments.bundles[0].glob("models/*.sample/0.npy")))
    session = onnxruntime.InferenceSession(arguments.onnx, providers=["CPUExecutionProvider"])
    expected = session.run(None, {session.get_inputs()[0].name: image})[0].ravel()
    del session

    with tempfile.TemporaryDirectory() as scratch:
        write_ncnn(arguments.onnx, Path(scratch))
        contenders = {str(bundle): (bundle_runner, bundle, expected.size) for bundle in arguments.bundles}
        manifests = [json.loads((bundle / "manifest.json").read_text()) for bundle in arguments.bundles]
        for precision in sorted({"fp16" if "-fp16" in each["name"] else "fp32" for each in manifests}):
            for without in NCNN_SETTINGS:
                name = f"ncnn {precision}" + f" without {without}" * bool(without)
                contenders[name] = (ncnn_runner, Path(scratch), precision, without)
        results = {name: [] for name in contenders}
        for name in [*contenders] * arguments.rounds:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[name].append(
                    process.submit(measure, image, arguments.runs, *contenders[name]).result()
                )
    for name, rounds in results.items():
        devices, medians, answers = zip(*rounds, strict=True)
        error = np.abs(answers[0] - expected).max() / np.abs(expected).max()
        spread = f"{min(medians):.3f} to {max(medians):.3f}"
        print(f"{name:48} {statistics.median(medians):7.3f} ms ({spread}), error {error:.1e}, {devices[0]}")


if __name__ == "__main__":
    main()
