"""Every Linux board's bundle gives ONNX Runtime's answer, under QEMU as that board's CPU."""

import json
import subprocess

import numpy as np
import pytest

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.device.qemu import Qemu
from crossdeploy.model.accuracy.preprocess import load_input
from support import downloads
from support.models import one_node

BOARDS = [
    "rk3588",
    "raspberry-pi-5",
    "m4c-hat",
    "tda4vm",
    "qcs6490",
    "linux-x86_64",
    "linux-armv7",
    "linux-riscv64",
]
TOOLCHAINS = ["linux-arm64-gcc", "linux-arm64-clang"]


def verify(project, target, model):
    project.scons("verify", f"target={target}", f"model={model}")
    (note,) = project.folder.glob(
        f"dist/{target.rpartition('/')[2].removesuffix('.yaml')}-{model}.verify.json"
    )
    verdict = json.loads(note.read_text())
    assert verdict["status"] == "passed" and verdict["models"][model]["passed"]
    return verdict


@pytest.mark.ci
@pytest.mark.parametrize("target", BOARDS + TOOLCHAINS)
def test_tiny(shared, target):
    assert verify(shared, target, "tiny")["emulated"]


@pytest.mark.full
@pytest.mark.parametrize("target", ["host", "linux-arm64", "android-arm64-portable", *BOARDS, *TOOLCHAINS])
def test_resnet18(shared, target):
    verify(shared, target, "resnet18")


@pytest.mark.full
@pytest.mark.parametrize("target", ["host", "linux-arm64", "android-arm64-portable"])
def test_minilm(shared, target):
    verify(shared, target, "minilm")


@pytest.mark.ci
def test_softmax_on_hard_float_armv7(project):
    model = one_node(project.warm("linux-armv7").folder / "models", "Softmax")
    verify(project, "linux-armv7", model.stem)


@pytest.mark.ci
def test_resnet18_sees_a_cat_under_qemu(shared, tmp_path):
    folder = shared.bundle("linux-arm64", "resnet18")
    (model,) = json.loads((folder / "manifest.json").read_text())["models"]
    np.save(tmp_path / "cat.npy", load_input(downloads.cat_photo(), model["inputs"][0]))
    qemu = Qemu(load_board(Catalog(shared.folder), "linux-arm64"), downloads.store())
    words = ["--input", tmp_path / "cat.npy", "--output-dir", tmp_path]
    subprocess.run([*qemu.program(folder, "model_run"), *words], env={}, check=True)
    labels = (folder / "models/resnet18.labels.txt").read_text().splitlines()
    best = int(np.load(tmp_path / "0.npy").argmax())
    assert 281 <= best <= 285 and "cat" in labels[best]  # ImageNet's five domestic cats
