"""TFLite files with features that the exporter lacks."""

import json
import subprocess

import numpy as np
import onnx
import pytest

from compiler.differential import pipeline
from crossdeploy.core.locations import PACKAGE
from crossdeploy.model.sources.frameworks import TENSORFLOW
from support import downloads

pytestmark = pytest.mark.ci

# One process makes and exports all the files, since TensorFlow takes long to load.
MAKE_AND_EXPORT = """
import json, pathlib, numpy as np, tensorflow as tf
from crossdeploy.core.errors import UserError
from crossdeploy.model.sources import from_tensorflow, tflite

random = np.random.default_rng(0)

def convert(name, function, shape, owner=None, optimisations=()):
    traced = tf.function(function).get_concrete_function(tf.TensorSpec(shape, name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], owner or tf.Module())
    converter.optimizations = list(optimisations)
    pathlib.Path(f"{name}.tflite").write_bytes(converter.convert())

def pruned(*shape, block=1):
    kept = (random.random((*shape[:-1], shape[-1] // block)) < 0.15).repeat(block, -1)
    return np.float32(random.normal(size=shape) * kept)

filters, table = pruned(1, 1, 16, 32), pruned(24, 128, block=4).T
def sparse(x):
    return tf.reshape(tf.nn.conv2d(x, filters, 1, "SAME"), [1, 128]) @ table
convert("sparse", sparse, [1, 2, 2, 16], optimisations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY])
layouts = [item.sparsity for item in tflite.read("sparse.tflite").subgraphs[0].tensors if item.sparsity]
assert sorted(len(layout.dimMetadata) for layout in layouts) == [3, 4]  # one in blocks, and one plain
np.save("x.npy", x := np.float32(random.normal(size=(1, 2, 2, 16))))
np.save("y.npy", sparse(x))

counter = tf.Module()
counter.total = tf.Variable(np.zeros(4, np.float32))
convert("variables", lambda x: counter.total.assign_add(x), [4], counter)
pathlib.Path("short.tflite").write_bytes(pathlib.Path("sparse.tflite").read_bytes()[:300])

refusals = {}
for name in ("sparse", "variables", "short"):
    try:
        from_tensorflow.export(pathlib.Path(), pathlib.Path(f"{name}.tflite"), None)
    except UserError as error:
        refusals[name] = error.cause
pathlib.Path("refusals.json").write_text(json.dumps(refusals))
"""


def test_sparse_weights_build_and_other_features_are_named(tmp_path):
    store = downloads.store()
    python = store.tool_environment(TENSORFLOW.requirements(()), "TensorFlow exporter")
    env = {"PYTHONPATH": str(PACKAGE.parent), "HOME": str(tmp_path), "TF_CPP_MIN_LOG_LEVEL": "3"}
    subprocess.run([python, "-c", MAKE_AND_EXPORT], cwd=tmp_path, env=env, check=True)

    refusals = json.loads((tmp_path / "refusals.json").read_text())
    assert set(refusals) == {"variables", "short"}
    assert "keeps variables" in refusals["variables"] and "ASSIGN_VARIABLE" in refusals["variables"]
    assert "cut short" in refusals["short"]

    model = onnx.load(tmp_path / "model.onnx")
    (found,), _ = pipeline.run(model, {model.graph.input[0].name: np.load(tmp_path / "x.npy")})
    np.testing.assert_allclose(found, np.load(tmp_path / "y.npy"), rtol=1e-4, atol=1e-5)
