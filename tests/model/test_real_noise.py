"""MiniLM at fp16 and with dynamic int8 passes unedited, and fails with one layer damaged."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from crossdeploy.config.source import Source
from crossdeploy.model.accuracy.arrays import load_arrays
from support import downloads, model_steps
from support.models import write_model

pytestmark = pytest.mark.full
SETTINGS = "dims: {batch_size: 1, sequence_length: 128}\ninputs: {input_ids: {range: [1000, 30521]}}"


def minilm(file, sha256):
    source = Source(huggingface="Xenova/all-MiniLM-L6-v2", file=f"onnx/{file}", sha256=sha256)
    return onnx.load(downloads.store().file(source, "MiniLM"))


def quantised():
    return minilm("model_quantized.onnx", "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1")


def half():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = minilm("model.onnx", "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e")
    return convert_float_to_float16(model, keep_io_types=True)


@pytest.mark.parametrize("load", [quantised, half])
def test_minilm(tmp_path, load):
    model = load()
    good = model_steps.check(write_model(tmp_path / "good", "net", model, SETTINGS))
    sample = load_arrays(good.sample.path)
    verdict = model_steps.verdict_on(good, model_steps.compiled(good)[0](sample))
    assert verdict.passed, verdict.summary

    tensor = [tensor for tensor in model.graph.initializer if list(tensor.dims) == [384, 384]][10]
    shuffled = np.random.default_rng(0).permutation(numpy_helper.to_array(tensor))
    tensor.CopyFrom(numpy_helper.from_array(shuffled, tensor.name))
    bad = model_steps.check(write_model(tmp_path / "bad", "net", model, SETTINGS))
    assert not model_steps.verdict_on(good, model_steps.compiled(bad)[0](sample)).passed
