"""MiniLM and SmolLM2 with small weights, through real builds."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from support import exports, peers
from support.project import REPOSITORY

pytestmark = pytest.mark.full
MINILM = "dims: {batch_size: 1, sequence_length: {max: 128}}\ninputs: {input_ids: {range: [1000, 30521]}}\n"
SMOLLM2 = """dims: {batch_size: 1, sequence_length: {max: 128}, past_sequence_length: {min: 0, max: 2048}}
state: {"past_key_values.*": "present.*"}
last_position: logits
"""
TEXT = REPOSITORY / "LICENSE"
# It runs apart from the tests, which have loaded TVM.
SCORE = """
import sys, numpy as np, crossdeploy_runtime
model, tokens, rows = crossdeploy_runtime.Model(sys.argv[1]), np.load(sys.argv[2]), []
for place, token in enumerate(tokens):
    feed = {"input_ids": [[token]], "attention_mask": [[1] * (place + 1)], "position_ids": [[place]]}
    rows.append(model.run(feed)["logits"][0].copy())
np.save(sys.argv[3], np.concatenate(rows))
"""


def write_model_file(project, file, settings, name="minilm"):
    project.warm("host").write(
        f"models/{name}.yaml", f"source: {{path: {json.dumps(str(file))}}}\n{settings}"
    )


def model_file(project):
    (file,) = project.folder.glob("dist/host-*/models/*.so")
    return file


@pytest.mark.parametrize("level", [None, 0, 4])
def test_minilm_that_came_quantised_verifies_and_stays_small(project, level):
    file = (
        peers.minilm("model_quantized.onnx")
        if level is None
        else peers.four_bit(peers.minilm("model.onnx"), level)
    )
    write_model_file(project, file, MINILM)
    output = project.scons("verify", "target=host", "model=minilm").output
    assert "passed: host-minilm" in output
    assert "slow generic code" not in output
    assert model_file(project).stat().st_size <= 1.1 * file.stat().st_size


@pytest.mark.parametrize(("precision", "most"), [("int8-weights", 26e6), ("int4-weights", 14e6)])
def test_minilm_passes_the_gate(project, precision, most):
    write_model_file(project, peers.minilm("model.onnx"), MINILM)
    output = project.scons("verify", "target=host", "model=minilm", f"precision={precision}").output
    assert "passed: host-minilm" in output
    assert model_file(project).stat().st_size <= most


def perplexity(scores, tokens):
    scores = scores[:-1].astype("float64")
    return np.exp(np.mean(np.log(np.exp(scores).sum(1)) - scores[range(len(scores)), tokens[1:]]))


def perplexity_in_onnx_runtime(file, tokens):
    session, places = onnxruntime.InferenceSession(file), np.arange(len(tokens))[None]
    feed = {item.name: np.zeros((1, 3, 0, 64), "float32") for item in session.get_inputs()}
    feed |= {"input_ids": tokens[None], "attention_mask": np.ones_like(places), "position_ids": places}
    return perplexity(session.run(["logits"], feed)[0][0], tokens)


@pytest.mark.parametrize("precision", ["int4-weights", "int8-weights"])
def test_smollm2_keeps_its_perplexity(project, tmp_path, precision):
    original = exports.exported("smollm2") / "model.onnx"
    write_model_file(project, original, f"{SMOLLM2}accuracy: {{text: {json.dumps(str(TEXT))}}}\n", "smollm2")
    output = project.scons("target=host", "model=smollm2", f"precision={precision}").output
    print(output)
    assert re.search(r"perplexity \S+ against \S+ .* on 1,022 tokens of LICENSE", output)

    (file,) = Path(project.folder).glob("build/models/*/tokens/tokens.json")
    np.save(tmp_path / "tokens.npy", tokens := np.array(json.loads(file.read_text())[:512]))
    library = model_file(project)
    argv = [sys.executable, "-c", SCORE, library, tmp_path / "tokens.npy", tmp_path / "scores.npy"]
    subprocess.run(argv, env=os.environ | {"PYTHONPATH": str(library.parents[1] / "python")}, check=True)
    ours = perplexity(np.load(tmp_path / "scores.npy"), tokens)
    theirs = perplexity_in_onnx_runtime(
        peers.four_bit(original) if precision == "int4-weights" else original, tokens
    )
    print(f"{precision}: {library.stat().st_size:,} bytes; perplexity {ours:.3f} against {theirs:.3f}")
    if precision == "int4-weights":
        assert ours <= theirs
        assert library.stat().st_size <= 110e6
    else:
        assert ours == pytest.approx(theirs, rel=0.02)
