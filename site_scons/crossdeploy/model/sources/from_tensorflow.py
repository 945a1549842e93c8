"""tf2onnx for TFLite, Keras and SavedModel, and their own answers. Runs in TensorFlow's environment."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.model.sources import tflite

_OPSET = 17
Function = Callable[..., dict[str, Any]]  # from inputs in order to outputs by name


def _is_lite(file: Path) -> bool:
    return file.suffix.lower() == ".tflite"


def _saved_model(folder: Path) -> tuple[Function, list[Any]]:
    loaded = tf.saved_model.load(str(folder))
    names = sorted(loaded.signatures, key=lambda name: (name != "serving_default", name))
    if not names:
        raise UserError("this SavedModel has no signature", "save it with signatures=", shown(folder))
    specs = dict(sorted(loaded.signatures[names[0]].structured_input_signature[1].items()))

    def function(*inputs: Any) -> dict[str, Any]:
        return loaded.signatures[names[0]](**dict(zip(specs, inputs, strict=True)))

    return function, [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()]


def _keras(file: Path) -> tuple[Function, list[Any]]:
    import keras

    model = keras.saving.load_model(file, compile=False)

    def function(*inputs: Any) -> dict[str, Any]:
        results = tf.nest.flatten(model(inputs[0] if len(inputs) == 1 else list(inputs), training=False))
        # Names like these sort into the model's own order.
        return {f"output_{n:0{len(str(len(results) - 1))}}": result for n, result in enumerate(results)}

    return function, [tf.TensorSpec(item.shape, item.dtype, item.name) for item in model.inputs]


def export(out: Path, file: Path, recipe: None) -> None:
    import tf2onnx

    if _is_lite(file):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                model, _ = tf2onnx.convert.from_tflite(
                    str(tflite.plain_copy(file, Path(scratch))), opset=_OPSET
                )
            except Exception:
                raise tflite.refusal(file) from None
    else:
        function, specs = (_saved_model if file.is_dir() else _keras)(file)
        model, _ = tf2onnx.convert.from_function(tf.function(function), specs, opset=_OPSET)
    # tf2onnx gives each open size a new name. The first is the batch, which `dims` can then set for all.
    for item in model.graph.input:
        for dim in item.type.tensor_type.shape.dim[:1]:
            if not dim.dim_value:
                dim.dim_param = "batch_size"
    model.graph.name, model.graph.doc_string = "model", ""
    (out / "model.onnx").write_bytes(model.SerializeToString(deterministic=True))


def run(out: Path, file: Path, recipe: None, sample: Path, inputs: Path) -> None:
    arrays = {
        item["name"]: np.load(sample / f"{item['position']}.npy") for item in json.loads(inputs.read_text())
    }
    if _is_lite(file):
        results = _run_lite(file, arrays)
    else:
        function, specs = (_saved_model if file.is_dir() else _keras)(file)
        named = function(*(tf.constant(arrays[spec.name]) for spec in specs))
        results = [np.asarray(named[name]) for name in sorted(named)]
    for position, result in enumerate(results):
        np.save(out / f"{position}.npy", result)


def _run_lite(file: Path, arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    interpreter = tf.lite.Interpreter(model_path=str(file))
    inputs = {item["index"]: arrays[item["name"]] for item in interpreter.get_input_details()}
    for index, array in inputs.items():
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in inputs.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(item["index"]) for item in interpreter.get_output_details()]
