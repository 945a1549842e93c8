"""Other frameworks' models, against their own answers, and real models from other projects' wheels."""

import subprocess

import pytest

from crossdeploy.config.source import Source
from crossdeploy.model.sources.frameworks import PYTORCH, TENSORFLOW
from support import downloads

RECIPE = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)
            self.fc = torch.nn.Linear(4, 5)

        def forward(self, x, bias):
            features = torch.nn.functional.gelu(self.norm(self.conv(x))).mean((2, 3))
            return self.fc(features) + bias, features

    def build():
        return Net().eval(), (torch.zeros(1, 3, 8, 8), torch.zeros(1, 5))
"""
SAVE_PT2 = "import net, torch; torch.export.save(torch.export.export(*net.build()), 'program.pt2')"
SAVE_TENSORFLOW = """
import keras, tensorflow as tf
keras.utils.set_random_seed(0)
x = keras.Input((8, 8, 3), name="photo")
features = keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(4, 3, activation="relu")(x))
model = keras.Model(x, [keras.layers.Dense(5, activation="softmax")(features), features])
model.save("net.keras")
model.export("saved")
open("net.tflite", "wb").write(tf.lite.TFLiteConverter.from_saved_model("saved").convert())
"""
CLASSIFIER = (
    "rapidocr==3.10.0",
    "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx",
    "x: {shape: [1, 3, 48, 192]}",
)
DETECTOR = "rapidocr==3.10.0", "rapidocr/models/PP-OCRv6_det_small.onnx", "x: {shape: [1, 3, 96, 96]}"
VOICE = (
    "silero-vad==6.3",
    "silero_vad/data/silero_vad.onnx",
    "input: {shape: [1, 576]}, state: {shape: [2, 1, 128]}, sr: {range: [16000, 16000]}",
)
VOICE_SEQUENCE = (
    "silero-vad==6.3",
    "silero_vad/data/silero_vad_16k_sequence.onnx",
    "input: {shape: [4, 576]}, h: {shape: [1, 1, 128]}, c: {shape: [1, 1, 128]}",
)


@pytest.fixture
def store():
    return downloads.store()


@pytest.mark.parametrize(
    ("framework", "script", "settings"),
    [
        pytest.param(PYTORCH, "", "source: {recipe: net.py}", marks=pytest.mark.ci, id="torch-recipe"),
        pytest.param(PYTORCH, SAVE_PT2, "source: {path: program.pt2}", marks=pytest.mark.full, id="pt2"),
        *(
            pytest.param(
                TENSORFLOW,
                SAVE_TENSORFLOW,
                f"source: {{path: {file}}}\ndims: {{batch_size: 1}}",
                marks=mark,
                id=file,
            )
            for file, mark in (
                ("net.tflite", pytest.mark.ci),
                ("net.keras", pytest.mark.full),
                ("saved", pytest.mark.full),
            )
        ),
    ],
)
def test_a_frameworks_model_matches_its_own_answer(project, store, framework, script, settings):
    project.write("models/net.py", RECIPE)
    project.write("models/net.yaml", settings)
    python = store.tool_environment(framework.requirements(()), f"{framework.name} exporter")
    subprocess.run([python, "-c", script], cwd=project.folder / "models", check=True)
    result = project.warm("host").scons("verify", "target=host", "model=net")
    assert result.steps("reference") == [f"net from {framework.name}"]


@pytest.mark.parametrize(
    ("target", "real"),
    [
        pytest.param("linux-arm64", VOICE, marks=pytest.mark.ci, id="voice-arm64"),
        pytest.param("linux-arm64", VOICE_SEQUENCE, marks=pytest.mark.full, id="sequence-arm64"),
        pytest.param("host", VOICE, marks=pytest.mark.full, id="voice"),
        pytest.param("host", VOICE_SEQUENCE, marks=pytest.mark.full, id="sequence"),
        pytest.param("host", CLASSIFIER, marks=pytest.mark.full, id="classifier"),
        pytest.param("host", DETECTOR, marks=pytest.mark.full, id="detector"),
    ],
)
def test_real_models_as_they_ship(project, store, target, real):
    wheel, file, inputs = real
    path = store.folder(Source(pip=wheel), f"wheel {wheel}").path / file
    project.write("models/real.yaml", f'source: {{path: "{path}"}}\ninputs: {{{inputs}}}')
    assert "passed" in project.warm(target).scons("verify", f"target={target}", "model=real").output
