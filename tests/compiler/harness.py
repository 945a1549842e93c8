"""Compiles an ONNX model in this process, and runs it beside ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm import relax
from tvm.target import codegen

from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.frontend.importer import import_model
from crossdeploy.model.onnx.simplify import simplify


def target(cpu=None, triple=None):
    triple = triple or codegen.llvm_get_system_triple()
    return tvm.target.Target(
        {"kind": "llvm", "mtriple": triple, "mcpu": cpu or codegen.llvm_get_system_cpu()}
    )


def prepared(model):
    return simplify(onnx.ModelProto.FromString(model.SerializeToString()), None)


def imported(model):
    """Return the module that a build's own preparation and importer make."""
    module, refused = import_model(prepared(model), {})
    assert not refused
    return module


def build(model, cpu=None, triple=None):
    return pipeline.build(imported(model), target(cpu, triple))


def run(executable, feed):
    result = relax.VirtualMachine(executable, tvm.cpu())["main"](*map(tvm.runtime.tensor, feed.values()))
    return [output.numpy() for output in ([result] if hasattr(result, "numpy") else result)]


def reference(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_close(outputs, expected, tolerance=1e-3):
    for ours, theirs in zip(outputs, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * np.abs(theirs).max() / 10)
