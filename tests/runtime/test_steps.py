"""Models with state through model_run, an RPC server and the C++ wrapper."""

import json
import platform

import numpy as np
import pytest

from crossdeploy.device.rpc import RunningServer
from crossdeploy.device.runner import Run, run_in_turn
from crossdeploy.device.spec import parse_device
from crossdeploy.model.accuracy.arrays import save_arrays
from runtime.bundles import PROGRAMS, Built
from runtime.serving import serving
from support.stateful import ByHand, stateful_bundle, tokens

STEPS = [tokens([1, 2, 3], 0), tokens([4], 3), tokens([5, 6], 4)]


@pytest.fixture(scope="module")
def stateful(shared, tmp_path_factory):
    return Built(stateful_bundle(shared)[0], platform.machine(), tmp_path_factory.mktemp("stateful"))


@pytest.fixture
def files(tmp_path):
    return save_arrays(tmp_path / "in", [array for step in STEPS for array in step.values()])


@pytest.fixture(scope="module")
def expected(shared):
    return list(map(ByHand(stateful_bundle(shared)[1] / "decoder.onnx").run, STEPS))[-1]["logits"]


def test_model_run_takes_the_inputs_once_for_each_step_and_repeats_the_last(
    stateful, files, expected, tmp_path
):
    given = [f"--input={file}" for file in files]
    result = stateful.run("model_run", "--model=decoder", *given, "--repeat=200", "--output-dir", tmp_path)
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(np.load(tmp_path / "0.npy"), expected, atol=2e-5, strict=True)
    result = stateful.run("model_run", "--model=decoder", *given[:3])
    assert result.returncode == 1 and "(input_ids, attention_mask) for each step, and got 3" in result.stderr


def test_a_server_steps_as_model_run_does(stateful, files, expected, tmp_path):
    runs = [Run(model="decoder", inputs=files, outputs=tmp_path, repeat=3, warmup=1)] * 2
    with serving(stateful.command("tvm_rpc"), tmp_path) as server:
        device = RunningServer(parse_device(f"rpc://{server.host}:{server.port}"))
        run_in_turn(device, str(stateful.path), runs)
    np.testing.assert_allclose(np.load(tmp_path / "0.npy"), expected, atol=2e-5, strict=True)


def test_the_manifest_lists_state_apart_and_caches_have_room(stateful):
    models = {
        each["name"]: each for each in json.loads((stateful.path / "manifest.json").read_text())["models"]
    }
    assert [item["name"] for item in models["stream"]["inputs"]] == ["i", "x"]
    assert [item["name"] for item in models["stream"]["state"]] == ["sum", "last", "count"]
    assert [item.get("room_axis") for item in models["decoder"]["state"]] == [2] * 4
    assert [item.get("room_axis") for item in models["merged"]["state"]] == [2, 2, None, None]


def test_bound_buffers(stateful):
    program = stateful.scratch / "state_test"
    stateful.zig("c++", "-std=c++17", PROGRAMS / "state_test.cc", *stateful.api_flags, "-o", program)
    result = stateful.run(program, stateful.model("stream"), stateful.model("decoder"))
    assert (result.returncode, result.stderr) == (0, "")
