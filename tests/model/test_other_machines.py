"""What reaches a bundle must not depend on the build machine's CPU."""

import subprocess
import sys

import numpy as np
import pytest

from crossdeploy.core.digests import folder_digests
from support.models import make_model, node, photos, seeded, write_model
from support.project import REPOSITORY

BUILD = """
import sys
from pathlib import Path
from support import model_steps
model_steps.run(model_steps.plan(Path(sys.argv[1]), "linux-arm64", precision="int8").objects.step)
"""


@pytest.mark.ci
def test_a_cpu_without_avx_builds_the_same_bytes(tmp_path):
    weight = seeded()
    nodes = [
        node("MatMul", "a b", "product"),
        node("Exp", "product", "exp"),
        node("ReduceMean", "exp", "mean", axes=[1], keepdims=0),
        node("Sqrt", "mean", "root"),
        node("Conv", "input w", "conv"),
        node("BatchNormalization", "conv root root root mean", "output"),
    ]
    weights = {"a": weight(8, 64), "b": weight(64, 64), "w": weight(8, 3, 3, 3).astype(np.float32)}
    model = make_model(nodes, {"input": [1, 3, 8, 8]}, ["output"], weights)
    settings = "inputs: {input: {image: {interpolation: bicubic, std: 0.3}}}\ncalibration: {data: ../photos}"
    photos(tmp_path / "photos", 5)
    found = []
    for name, emulator in (("here", []), ("there", ["qemu-x86_64", "-cpu", "Nehalem"])):
        file = write_model(tmp_path / name, "m", model, settings)
        env = {
            "PYTHONPATH": f"{REPOSITORY}/site_scons:{REPOSITORY}/tests",
            "PATH": "/usr/bin",
            "HOME": str(tmp_path),
        }
        subprocess.run([*emulator, sys.executable, "-c", BUILD, file], env=env, check=True)
        shipped = [
            *file.parent.glob("build/models/*/cpu-*/objects"),
            *file.parent.glob("build/models/*/*/extras"),
        ]
        found.append([folder_digests(folder) for folder in shipped])
    assert len(found[0]) == 2 and found[0] == found[1]
