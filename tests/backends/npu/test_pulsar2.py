"""The Pulsar2 back end, against a strict stand-in for AXERA's tool."""

import json
import re

import numpy as np
import pytest

from backends.npu.vendors import assert_normalised_once, fake_sdk, gated
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from support.models import make_model, node, photos, planted, tiny_classifier, write_model


@pytest.fixture
def pulsar2(tmp_path):
    def build(file=None, fault="", precision="int8", words=(), **settings):
        command = [*fake_sdk("pulsar2", tmp_path / "axera", fault)["command"], *words]
        return gated(
            file or tiny_classifier(tmp_path), "pulsar2", {"command": command, **settings}, precision
        )

    return build


def test_int8_through_a_container(pulsar2, tmp_path):
    plan = pulsar2(words=("container", "-v", "{folder}:/data", "pulsar2"), newest_compiler="4.2")
    seen = read_json(tmp_path / "axera/seen.json")
    assert_normalised_once(plan, seen)
    assert (seen["options"]["npu_mode"], seen["options"]["quant"]["layer_configs"]) == ("NPU3", [])
    assert (plan.objects.step.folder / "shipped/tiny.axmodel").is_file()


@pytest.mark.parametrize(
    ("precision", "selector"),
    [
        ("mixed", {"layer_names": ["sensitive"]}),
        ("fp16", {"start_tensor_names": ["DEFAULT"], "end_tensor_names": ["DEFAULT"]}),
    ],
)
def test_16_bits(pulsar2, tmp_path, precision, selector):
    pulsar2(planted(tmp_path), precision=precision)
    layers = read_json(tmp_path / "axera/seen.json")["options"]["quant"]["layer_configs"]
    assert layers == [selector | {"data_type": "U16"}]


def two_inputs(folder, first, second, opset=17):
    (folder / "data").mkdir()
    arrays = np.random.default_rng(0).normal(size=(2, 10, 1, 4)).astype(np.float32)
    np.savez(folder / "data/all.npz", **{first: arrays[0], second: arrays[1]})
    nodes = [node("Sub", f"{first} {second}", "out/0")]
    return write_model(
        folder, "two", make_model(nodes, {first: [1, 4], second: [1, 4]}, ["out/0"], opset=opset)
    )


def test_two_inputs_with_awkward_names_and_a_new_opset(pulsar2, tmp_path):
    pulsar2(two_inputs(tmp_path, "a:0", "b.1", opset=21))
    with np.load(tmp_path / "data/all.npz") as arrays:
        assert np.array_equal(
            read_json(tmp_path / "axera/seen.json")["frames"][1], [a[1] for a in arrays.values()]
        )


def test_names_that_it_would_confuse(pulsar2, tmp_path):
    with pytest.raises(UserError, match=r"cannot tell 'a:0' from 'a\.0'"):
        pulsar2(two_inputs(tmp_path, "a:0", "a.0"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no model", "reported no error, but left out/compiled.axmodel missing"),
        ("logged error", "went on after an error.*\n.*tiling failed"),
        ("no outputs", "left raw-out/sample/output.bin missing"),
        ("short output", r"gave 9 values for 'output', which has the shape \[1, 10\]"),
        ("wrong numbers", "fails the accuracy gate: cosine -1"),
        ("no licence", r"(?s)H0007.*fix: set up Pulsar2's licence"),
        ("hang", "did not finish within 1 s"),
    ],
)
def test_silent_failures(pulsar2, fault, message):
    with pytest.raises(UserError, match=message):
        pulsar2(fault=fault, time_limit=1 if fault == "hang" else 100)


def test_a_compiler_newer_than_the_firmware_takes(pulsar2):
    with pytest.raises(UserError, match=r"board\.yaml:1:\d+: error: Pulsar2 is 4\.2, .* up to 3\.4"):
        pulsar2(newest_compiler="3.4")


@pytest.mark.ci
def test_compare_lists_the_precisions_that_the_npu_has(project, tmp_path):
    command = json.dumps(fake_sdk("pulsar2", tmp_path / "axera", "")["command"], default=str)
    project.write("targets/b.yaml", f"extends: m4c-hat\nbackends: {{pulsar2: {{command: {command}}}}}\n")
    words = ["target=b", "model=tiny", "backend=pulsar2", f"calibration={photos(tmp_path / 'photos', 20)}"]
    output = project.warm("linux-arm64").scons("compare", *words).output
    assert re.findall(r"^ *(\w+) .* passes ", output, re.MULTILINE) == ["fp16", "int8", "mixed"]
