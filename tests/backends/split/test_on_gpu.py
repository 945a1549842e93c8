"""Split models and lists of sizes on this machine's software renderers."""

import json

import numpy as np
import pytest

from backends.gpu.harness import model_run
from crossdeploy.core.files import read_json
from runtime.serving import serving
from support.models import detector, make_model, node, seeded, write_model

pytestmark = pytest.mark.ci
APIS = pytest.mark.parametrize("api", [pytest.param("opencl", marks=pytest.mark.full), "vulkan"])
WIDTH = 192


def text_model(folder):
    """It goes from the GPU to the CPU and back, at three lengths."""
    nodes = [
        node("MatMul", "x first", "hidden"),
        node("Softmax", "hidden", "weights", axis=0),
        node("CumSum", "weights zero", "running"),
        node("MatMul", "running second", "mixed"),
        node("Add", "mixed hidden", "y"),
        node("ArgMax", "y", "best", axis=1, keepdims=0),
    ]
    weights = {"first": seeded(1)(WIDTH, WIDTH), "second": seeded(2)(WIDTH, WIDTH), "zero": 0}
    model = make_model(nodes, {"x": ["length", WIDTH]}, ["y", "best"], weights)
    return write_model(folder, "text", model, "dims: {length: [8, 3, 5]}\nkeep_on_cpu: [weights]\n")


@pytest.fixture
def asked(project, api, tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSDEPLOY_KERNEL_CACHE", str(tmp_path / "kernels"))
    project.shared.bundle("host", None, f"backend={api}")
    return "target=host", f"backend={api}"


@APIS
def test_a_detector_ends_on_the_cpu(project, asked, api):
    detector(project.folder / "models")
    output = project.scons("verify", "model=detector", *asked).output
    assert f"passed: host-detector-{api}" in output and "with the board's own code" in output
    assert f"on {api}, 100.0% of the multiply-adds" in output and "NonMaxSuppression at 'indices'" in output
    (model,) = read_json(project.folder / f"dist/host-detector-{api}/manifest.json")["models"]
    assert [part["backend"] for part in model["splits"][0]["parts"]] == [api, "cpu"]
    assert [output["name"] for output in model["outputs"]] == ["indices", "boxes", "mask"]


@APIS
def test_a_list_of_sizes_shares_its_weights(project, asked, api, tmp_path):
    text_model(project.folder / "models")
    words = ("model=text", *asked)
    output = project.scons("verify", *words).output
    assert "passed: " in output and "length=8, length=3, length=5" in output
    folder = project.folder / f"dist/host-text-{api}"
    assert (folder / "models/text.so").stat().st_size < 2 * (2 * 4 * WIDTH**2)
    np.save(tmp_path / "four.npy", np.zeros((4, WIDTH), np.float32))
    assert "one of 3, 5, 8" in model_run(folder, "--input", tmp_path / "four.npy", fails=True).stderr

    np.save(tmp_path / "five.npy", np.zeros((5, WIDTH), np.float32))
    with serving([folder / "bin/tvm_rpc"], tmp_path) as server:
        device = f"device=rpc://{server.host}:{server.port}"
        assert "passed: " in project.scons("verify", *words, device).output
        output = project.scons("profile", *words, device, "repeat=1", f"input={tmp_path / 'five.npy'}").output
    assert f"all on {api}" in output and "all on cpu" in output
    events = json.loads(folder.with_name(f"{folder.name}.text.trace.json").read_text())["traceEvents"]
    assert sum(event["args"]["multiply_adds"] for event in events) == 2 * 5 * WIDTH**2


@pytest.mark.full
def test_fp16_narrows_only_the_gpus_parts(project):
    text_model(project.folder / "models")
    assert (
        "passed: "
        in project.scons("verify", "target=host", "model=text", "backend=vulkan", "precision=fp16").output
    )
