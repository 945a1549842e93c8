"""Optimum's ONNX exports of language and speech models, made once for each machine. For suite=full."""

import os
from pathlib import Path

from crossdeploy.core import process
from crossdeploy.core.digests import data_digest, file_digest
from support.downloads import store

_PINS = """optimum-onnx==0.1.0 optimum==2.1.0 transformers==4.57.6 torch==2.13.0 tokenizers==0.22.2
    huggingface_hub==0.36.2 safetensors==0.8.0 onnx==1.24.0 onnxruntime==1.32.0 protobuf==7.37.1
    numpy==2.4.6 ml_dtypes==0.7.0 jinja2==3.1.6 regex==2026.12.23 sympy==1.14.0"""
_SCRIPT = Path(__file__).with_name("run_optimum.py")


def python():
    """A Python that has Optimum, Transformers, tokenizers, PyTorch and ONNX Runtime."""
    return store().tool_environment(_PINS.split(), "Optimum exporter")


def exported(name):
    """Return the folder of smollm2 or whisper, with tokenizer files, or of tiny-llama or tiny-whisper.

    The tiny ones have the same architectures, with two layers of seeded weights.
    """
    folder = store().home / "test-exports" / f"{name}-{data_digest([_PINS, file_digest(_SCRIPT)])[:16]}"

    def export(fresh):
        process.run([python(), "-P", _SCRIPT, name, fresh], env=os.environ)

    return store().once(folder, "export", name, export)
