"""Real models as other tools quantise them, made once for each machine. For suite=full and benchmarks."""

import os
from pathlib import Path

from crossdeploy.config.source import Source
from crossdeploy.core import process
from crossdeploy.core.digests import data_digest, file_digest
from support.downloads import store

_PINS = """onnxruntime==1.32.0 onnx==1.24.0 onnx_ir==1.2.0 protobuf==7.37.1 numpy==2.4.6 ml_dtypes==0.7.0
    sympy==1.14.0 gguf==0.19.0 safetensors==0.8.0"""
_SCRIPT = Path(__file__).with_name("run_peers.py")
_MINILM = {
    "model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
    "model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}


def minilm(file):
    source = Source(huggingface="Xenova/all-MiniLM-L6-v2", file=f"onnx/{file}", sha256=_MINILM[file])
    return Path(store().file(source, "MiniLM"))


def _made(action, name, *arguments):
    """A file among the arguments is known by its path, which in the store holds its pin."""
    key = data_digest([_PINS, file_digest(_SCRIPT), action, *map(str, arguments)])[:16]

    def make(fresh):
        python = store().tool_environment(_PINS.split(), "peers' quantisers")
        fresh.mkdir(exist_ok=True)
        process.run([python, "-P", _SCRIPT, action, fresh / name, *map(str, arguments)], env=os.environ)

    return store().once(store().home / "test-exports" / f"{action}-{key}", "make", name, make) / name


def four_bit(file, accuracy_level=4):
    """Return the model from ONNX Runtime's MatMulNBitsQuantizer, in symmetric blocks of 32."""
    return _made("four_bit", "model.onnx", file, accuracy_level)


def gguf(weights, config):
    """Return a Llama model in llama.cpp's format, at fp16 and without a tokenizer."""
    return _made("to_gguf", "model.gguf", weights, config)
