"""Split models and lists of sizes through vendors' compilers."""

import re
import subprocess

import numpy as np
import pytest

from backends.npu.vendors import fake_runtime, fake_sdk, gated, write_board
from crossdeploy.core.files import read_json
from support.models import detector, make_model, node, seeded, write_model

RKNN = ("backend=rknn", "accept_licenses=rknn")


def segmenter(folder, settings=""):
    weights = {"w1": seeded(1)(8, 3, 3, 3), "w2": seeded(2)(8, 8, 3, 3)}
    nodes = [
        node("Conv", "x w1", "first", pads=[1] * 4),
        node("Elu", "first", "middle"),
        node("Conv", "middle w2", "y", pads=[1] * 4),
    ]
    model = make_model(nodes, {"x": [1, 3, "height", 8]}, ["y"], weights)
    return write_model(folder, "net", model, "inputs: {x: {image: {mean: 0.5, std: 0.25}}}\n" + settings)


@pytest.mark.parametrize("backend", ["pulsar2", "tidl"])
def test_each_part_is_compiled_for_each_size(tmp_path, backend):
    settings = "dims: {height: [8, 4]}\nkeep_on_cpu: [middle]\nkeep_float: [first]\n"
    plan = gated(segmenter(tmp_path, settings), backend, fake_sdk(backend, tmp_path / "sdk"))
    described = read_json(plan.objects.path / "description.json")
    assert described["outputs"][0]["shape"] == [1, 8, -1, 8] and described["wide_layers"] == ["first"]
    for split, height in zip(described["splits"], (8, 4), strict=True):
        assert [part["backend"] for part in split["parts"]] == [backend, "cpu", backend]
        assert split["parts"][2]["inputs"][0]["shape"] == [1, 8, height, 8]
        assert all(
            (plan.compiled.shipped.path / part["engine"]["file"]).exists() for part in split["parts"][::2]
        )
    # The last part was calibrated on what the float layers before it give.
    frames = np.array(read_json(tmp_path / "sdk/seen.json")["frames"])
    assert frames.shape == (8, 1, 1, 8, 4, 8) and -1 < frames.min() < -0.5


@pytest.mark.ci
def test_a_detector_passes_in_rockchips_simulator(project):
    detector(project.warm("linux-arm64").folder / "models")
    output = project.scons("verify", "target=rk3588", "model=detector", *RKNN).output
    assert "passed: rk3588-detector-rknn-fp16 on Rockchip's simulator" in output
    assert "on rknn, 100.0% of the multiply-adds" in output and "NonMaxSuppression at 'indices'" in output
    assert (project.folder / "dist/rk3588-detector-rknn-fp16/models/detector.0.rknn").is_file()


@pytest.mark.ci
def test_a_split_model_runs_through_the_vendors_runtime(project, tmp_path):
    """The stand-in for RKNN's runtime computes the first two nodes."""
    nodes = [
        node("Conv", "x w", "y"),
        node("Relu", "x", "z"),
        node("Reshape", "y four", "boxes"),
        node("Reshape", "y scored", "scores"),
        node("NonMaxSuppression", "boxes scores most overlap", "kept"),
    ]
    weights = {
        "w": 2 * np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1),
        "four": [1, 18, 4],
        "scored": [1, 4, 18],
        "most": [3],
        "overlap": np.float32([0.5]),
    }
    model = make_model(nodes, {"x": [1, 3, 4, 6]}, ["kept", "y", "z"], weights)
    write_model(project.warm("host").folder / "models", "boxes", model)
    write_board(project.folder / "targets/lab.yaml", "host", "rknn", fake_runtime("rknn", tmp_path / "sdk"))
    output = project.scons("verify", "target=lab", "model=boxes", *RKNN, "device=local").output
    assert "passed: lab-boxes-rknn-fp16 on this machine" in output and "on cpu, 0.0%" in output
    output = project.scons("profile", "target=lab", "model=boxes", *RKNN, "device=local", "repeat=1").output
    assert re.search(r"part on rknn +y, z\n", output) and "all on cpu" in output
    assert (
        "tune does not work" in project.scons("tune", "target=lab", "model=boxes", *RKNN, fails=True).output
    )
    program = project.folder / "dist/lab-boxes-rknn-fp16/bin/model_run"
    refused = subprocess.run(
        [program], env={"FAKE_NPU": "absent"}, capture_output=True, text=True, timeout=60
    )
    assert refused.returncode == 1 and "rknn_init returned -3" in refused.stderr
