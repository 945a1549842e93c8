"""Optimum's SmolLM2 and Whisper, and Silero VAD, unedited and with their state in the handle."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from crossdeploy.model.accuracy.agreement import compare_arrays
from crossdeploy.model.accuracy.arrays import save_arrays
from model import generate
from support import downloads
from support.exports import exported
from support.stateful import CACHE, ByHand

pytestmark = pytest.mark.full
SMOLLM2 = """dims:
  batch_size: 1
  sequence_length: {max: 128}
  past_sequence_length: {min: 0, max: 2048}
last_position: logits
"""
WHISPER = """dims:
  batch_size: 1
  encoder_sequence_length: 1500
  decoder_sequence_length: {max: 32}
  past_decoder_sequence_length: {min: 0, max: 448}
last_position: logits
"""
SILERO = """inputs:
  input: {shape: [1, 576], range: [-1, 1]}
  state: {shape: [2, 1, 128]}
  sr: {value: 16000}
state: {state: stateN}
"""
PROMPT = [6403, 1980, 253, 655, 28, 665, 436, 253]


def checked_bundle(project, original, settings):
    project.write("models/net.yaml", f"source: {{path: {json.dumps(str(original))}}}\n{settings}")
    result = project.warm("host").scons("target=host", "model=net")
    assert "\nchecked: net" in result.output and " steps, with the board's own code" in result.output
    return project.folder / result.archives[0].removesuffix(".tar.gz")


def in_bundle(bundle, task, given):
    np.save(file := bundle.with_name("given.npy"), given)
    argv = [sys.executable, "-B", generate.__file__, bundle, "net", task, file]
    return json.loads(subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout)


def assert_agrees_on_a_cortex_a76(project, original, steps):
    files = save_arrays(project.folder / "steps", [array for step in steps for array in step.values()])
    given = f"input={','.join(map(str, files))}"
    output = project.scons(
        "run", "target=raspberry-pi-5", "model=net", "check=0", given, "outputs=out"
    ).output
    assert "qemu" in output.lower()
    expected = list(map(ByHand(original).run, steps))[-1]["logits"]
    verdict = compare_arrays("logits", expected, np.load(project.folder / "out/net/0.npy"))
    assert verdict.passed, verdict.summary


def test_smollm2(project):
    original = exported("smollm2") / "model.onnx"
    bundle = checked_bundle(project, original, CACHE + SMOLLM2)
    expected = generate.TASKS["continue"](ByHand(original), np.array(PROMPT))
    assert in_bundle(bundle, "continue", PROMPT) == expected and len(set(expected)) > 20
    steps = [generate.text_feed(PROMPT[a:b], a, None) for a, b in ((0, 5), (5, 6), (6, 7))]
    assert_agrees_on_a_cortex_a76(project, original, steps)


def test_whisper(project):
    original = exported("whisper") / "decoder_model_merged.onnx"
    bundle = checked_bundle(project, original, CACHE + WHISPER)
    features = np.random.default_rng(0).normal(0, 0.5, (1, 80, 3000)).astype(np.float32)
    encoder = onnxruntime.InferenceSession(original.with_name("encoder_model.onnx"))
    (heard,) = encoder.run(None, {"input_features": features})
    assert in_bundle(bundle, "transcribe", heard) == generate.TASKS["transcribe"](ByHand(original), heard)
    steps = [generate.speech_feed(generate.TRANSCRIBE[a:b], a, heard) for a, b in ((0, 2), (2, 3), (3, 4))]
    assert_agrees_on_a_cortex_a76(project, original, steps)


def test_silero_streams_and_does_not_grow(project):
    wheel = downloads.wheel("silero-vad==6.3")
    original = wheel / "silero_vad/data/silero_vad.onnx"
    # Bursts of a vowel-like buzz, with quiet between them.
    time = np.arange(1000 * 576) / 16000
    phase = 2 * np.pi * np.cumsum(130 + 30 * np.sin(5 * time)) / 16000
    buzz = sum(np.sin(n * phase) / (1 + (n - 5) ** 2 / 9) for n in range(1, 25))
    chunks = (0.05 * buzz * np.maximum(np.sin(9 * time), 0)).astype(np.float32).reshape(1000, 1, 576)
    heard, pages = in_bundle(checked_bundle(project, original, SILERO), "listen", chunks)
    session, state, expected = onnxruntime.InferenceSession(original), np.zeros((2, 1, 128), np.float32), []
    for chunk in chunks:
        output, state = session.run(None, {"input": chunk, "state": state, "sr": np.array(16000)})
        expected.append(output.item())
    np.testing.assert_allclose(heard, expected, atol=1e-4)
    assert np.ptp(expected) > 0.3
    # Allocators touch a page or two late. The smallest block, lost on each run, would take seven.
    assert pages[-1] - pages[100] <= 4
