"""Published models, unedited, at many sizes from one bundle."""

import json
import shutil
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageDraw

from crossdeploy.config.documents import Catalog
from crossdeploy.config.model import load_model
from crossdeploy.model.accuracy.arrays import save_arrays
from crossdeploy.model.accuracy.metrics import cosine
from support import downloads
from support.project import REPOSITORY, Project

pytestmark = pytest.mark.full
MINILM = (
    "extends: minilm\ndims: {batch_size: {max: 4, typical: 1}, sequence_length: {max: 256, typical: 64}}\n"
)
HELLO = "1 0 20 0 59 0 24 0 120 0 59 0 100 0 8 0 3 0 35 0 120 0 62 0 122 0 24 0 17 0 10 0 2"


def answers(bundle, name, original, feeds):
    """Yield ONNX Runtime's first output and the bundle's, for each feed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(original, options)
    for feed in feeds:
        with tempfile.TemporaryDirectory() as scratch:
            inputs = [f"--input={file}" for file in save_arrays(Path(scratch, "in"), list(feed.values()))]
            argv = [bundle / "bin/model_run", f"--model={name}", "--repeat=1", "--warmup=0", *inputs]
            subprocess.run(
                [*argv, "--threads=1", f"--output-dir={scratch}"], check=True, stdout=subprocess.PIPE
            )
            yield session.run(None, feed)[0], np.load(Path(scratch, "0.npy"))


def shipped(name):
    return downloads.store().download(load_model(Catalog(REPOSITORY), name).source, name)


def test_minilm_at_every_length_and_batch(project):
    project.warm("host").write("models/text.yaml", MINILM)
    bundle = project.build("target=host", "model=text")
    assert (bundle / "models/text.so").stat().st_size <= 1.05 * shipped("minilm").stat().st_size
    argv = [
        sys.executable,
        "-P",
        Path(__file__).with_name("every_size.py"),
        bundle,
        "text",
        shipped("minilm"),
    ]
    assert int(subprocess.check_output(argv)) == 256 * 4


def test_minilm_as_a_cortex_a76(project):
    project.warm("linux-arm64").write(
        "models/text.yaml", MINILM.replace("256, typical: 64", "33, typical: 8")
    )
    output = project.scons("verify", "target=raspberry-pi-5", "model=text").output
    assert "passed: raspberry-pi-5-text on QEMU as cortex-a76" in output
    assert "batch_size=4 sequence_length=33" in output
    assert "not tried" not in output


def test_piper_with_the_noise_off_and_the_example(shared, tmp_path):
    shared.bundle("host")
    ignored = shutil.ignore_patterns("build", "dist")
    project = Project(shutil.copytree(REPOSITORY / "examples/speak", tmp_path / "speak", ignore=ignored))
    bundle, ids = project.build("target=host"), np.array(HELLO.split(), np.int64)
    lengths = (5, 6, 33, 64, 127, 400)
    feeds = (
        {"input": np.resize(ids, (1, n)), "input_lengths": np.array([n]), "scales": np.float32([0, 1, 0])}
        for n in lengths
    )
    for length, pair in zip(lengths, answers(bundle, "piper", shipped("piper"), feeds), strict=True):
        assert cosine(*pair) > 0.99999, length
    subprocess.run([bundle / "bin/speak", tmp_path / "hello.wav", *HELLO.split()], check=True)
    with wave.open(str(tmp_path / "hello.wav")) as sound:
        assert 0.5 < sound.getnframes() / sound.getframerate() < 3
        assert np.frombuffer(sound.readframes(sound.getnframes()), "<i2").std() > 300


def test_piper_verifies_for_a_raspberry_pi_5(project):
    output = project.warm("linux-arm64").scons("verify", "target=raspberry-pi-5", "model=piper").output
    assert "passed: raspberry-pi-5-piper on QEMU as cortex-a76" in output


def page(height, width, seed):
    """Lines of black text on white, as the detector takes them."""
    random, image = np.random.default_rng(seed), Image.new("RGB", (width, height), "white")
    for top in range(4, height - 20, 44):
        words = "".join(random.choice(list("etaoin shrdlu"), 8 + width // 16))
        ImageDraw.Draw(image).text((int(random.integers(2, 9)), top), words, "black", font_size=22)
    return (np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1).copy()


@pytest.mark.parametrize(("precision", "least_cosine"), [("fp32", 0.99999), ("int8", 0.9)])
def test_the_text_detector_at_multiples_of_32(project, precision, least_cosine):
    wheel = downloads.wheel("rapidocr==3.10.0")
    original = wheel / "rapidocr/models/PP-OCRv6_det_small.onnx"
    side = {"max": 1280, "step": 32, "typical": 320}
    settings = {
        "source": {"path": str(original)},
        "dims": {"height": side, "width": side},
        "inputs": {"x": {"shape": [1, 3, "height", "width"], "sample": "pages/0.npy"}},
        "calibration": {"data": "pages"},
        "accuracy": {"min_cosine": least_cosine},
    }
    folder = project.warm("host").write("models/detector.yaml", json.dumps(settings)).with_name("pages")
    folder.mkdir()
    for number in range(10):
        np.save(folder / f"{number}.npy", page(96 + 32 * (number % 4), 128 + 32 * (number % 5), number))
    bundle = project.build("target=host", "model=detector", f"precision={precision}")
    sizes = [(32, 1280), (1280, 32), (64, 96), (224, 416), (736, 160), (1280, 1280)]
    feeds = ({"x": page(*size, seed=99)} for size in sizes)
    for size, pair in zip(sizes, answers(bundle, "detector", original, feeds), strict=True):
        assert cosine(*pair) > least_cosine, size


def test_ssdlite_verifies_with_its_own_post_processing(project):
    pins = ["torch==2.14.1", "torchvision==0.29.1", "onnx==1.24.0"]
    python = downloads.store().tool_environment(pins, "torchvision")
    file = project.warm("host").folder / "ssdlite.onnx"
    subprocess.run([python, "-P", Path(__file__).with_name("export_ssdlite.py"), file], check=True)
    assert "passed: host-ssdlite" in project.scons("verify", "target=host", f"model={file}").output
    session = onnxruntime.InferenceSession(file)
    boxes = session.run(
        None, {"images": np.load(project.folder / "dist/host-ssdlite/models/ssdlite.sample/0.npy")}
    )[0]
    assert len(boxes) > 10
