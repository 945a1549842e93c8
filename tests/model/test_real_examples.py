"""examples/chat and examples/transcribe, with only what their requirements.txt names."""

import os
import shutil
import subprocess
import wave

import numpy as np
import onnxruntime
import pytest

from crossdeploy.config.documents import Catalog
from crossdeploy.config.model import load_model
from support import downloads, exports
from support.project import REPOSITORY, Project

pytestmark = pytest.mark.full
# "The quick brown fox jumps over the lazy dog." So small a model mishears some of it.
PHONEMES = """41 59 3 23 35 120 74 23 3 15 88 120 14 100 26 3 19 120 51 122 23 31 3 17 108 120 102 25 28 31 3
    121 27 100 34 60 3 41 59 3 24 120 18 74 38 21 3 17 120 51 122 66 10"""
# Optimum's own use of ONNX Runtime, which shares nothing with the examples.
TRANSCRIBE = """import sys, wave, numpy, transformers
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
folder, file = sys.argv[1:]
processor = transformers.AutoProcessor.from_pretrained(folder)
sound = numpy.frombuffer(wave.open(file).readframes(10**6), "<i2") / 32768
features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
tokens = ORTModelForSpeechSeq2Seq.from_pretrained(folder).generate(features, language="en", task="transcribe")
print(processor.decode(tokens[0], skip_special_tokens=True).strip())
"""


def built(shared, tmp_path, name, export):
    """Return the command that starts an example's program, once its bundle has passed the check."""
    shared.bundle("host")
    ignored = shutil.ignore_patterns("build", "dist", "export")
    project = Project(shutil.copytree(REPOSITORY / "examples" / name, tmp_path / name, ignore=ignored))
    (project.folder / "export").symlink_to(exports.exported(export))
    assert "unchecked" not in project.scons("target=host").output
    bundle = project.folder / f"dist/{name}-host"
    requirements = (bundle / "requirements.txt").read_text().split()
    return [
        downloads.store().tool_environment(requirements, f"{name} example"),
        "-B",
        bundle / f"python/{name}.py",
    ]


def printed(*argv, typed=""):
    result = subprocess.run(argv, input=typed, capture_output=True, text=True, env=os.environ)
    assert result.returncode == 0, result.stderr
    return result.stdout


def spoken():
    """The shipped voice's 22,050 samples a second."""
    voice = downloads.store().file(load_model(Catalog(REPOSITORY), "piper").source, "model piper")
    ids = [1, *(n for phoneme in PHONEMES.split() for n in (0, int(phoneme))), 0, 2]
    feed = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
    return onnxruntime.InferenceSession(voice).run(None, feed)[0].ravel()


def write_sound(file, sound, rate, channels):
    count = len(sound) * rate // 22050
    resampled = np.fft.irfft(np.fft.rfft(sound), count)
    samples = np.repeat(resampled / np.abs(resampled).max() * 20000, channels).astype("<i2")
    with wave.open(str(file), "wb") as out:
        out.setparams((channels, 2, rate, count, "NONE", ""))
        out.writeframes(samples.tobytes())
    return file


def test_a_spoken_sentence_is_transcribed_as_onnx_runtime_does(shared, tmp_path):
    transcribe, sound = built(shared, tmp_path, "transcribe", "whisper"), spoken()
    plain = write_sound(tmp_path / "plain.wav", sound, 16000, 1)
    expected = printed(exports.python(), "-c", TRANSCRIBE, exports.exported("whisper"), plain)
    assert printed(*transcribe, plain) == expected
    assert "quick brown" in expected and "over the lazy" in expected
    assert "quick brown" in printed(*transcribe, write_sound(tmp_path / "stereo.wav", sound, 44100, 2))


def test_chat_answers_and_remembers(shared, tmp_path):
    chat = built(shared, tmp_path, "chat", "smollm2")
    typed = f"What is the capital of France?\n{'word ' * 3000}\n"
    assert "Paris" in printed(*chat, typed=typed)
    first, *later = printed(*chat, typed="What is the capital of France?\nAnd of Italy?\n").splitlines()
    assert "Paris" in first and "Rome" in " ".join(later)
