"""A user's mistakes in a model, and in the file that describes it."""

import contextlib
import hashlib
import random

import numpy as np
import onnx
import pytest
import yaml

from crossdeploy.config.documents import Catalog
from crossdeploy.config.model import load_model
from crossdeploy.core.errors import UserError
from crossdeploy.core.execution import is_current
from crossdeploy.core.files import read_json
from support import model_steps
from support.models import make_model, node, tiny_classifier, write_model


def refusal(file, **request):
    with pytest.raises(UserError) as caught:
        model_steps.check(file, **request)
    return str(caught.value)


@pytest.mark.parametrize("size", ["N", -1, 0, None])
def test_an_open_dimension_stops_with_yaml_that_mends_it(tmp_path, size):
    model = make_model([node("Relu", "x", "y")], {"x": [size, 4]}, ["y"])
    file = write_model(tmp_path, "open", model)
    message = refusal(file)
    assert "input 'x' leaves axis 0" in message
    pasted = "\n".join(line[7:] for line in message.splitlines()[2:])
    assert yaml.safe_load(pasted) == {"inputs": {"x": {"shape": [1, 4]}}}
    model_steps.assert_agrees(write_model(tmp_path, "open", model, pasted))


def test_a_bare_onnx_file_is_told_to_get_a_model_file(tmp_path):
    write_model(tmp_path, "open", make_model([node("Relu", "x", "y")], {"x": ["N", 4]}, ["y"]))
    assert "source: {path: open.onnx}" in refusal(tmp_path / "open.onnx")


def awkward_names(folder, settings):
    inputs = {"gpu_0/data_0": ["batch", 4], "input:0": ["batch", 4], "input.1": ["batch", 4]}
    nodes = [node("Sub", "gpu_0/data_0 input:0", "a/b"), node("Mul", "a/b input.1", "out:0")]
    return write_model(folder, "names", make_model(nodes, inputs, ["out:0"]), settings)


def test_onnx_names_are_used_everywhere(tmp_path):
    file = awkward_names(tmp_path, 'dims: {batch: 2}\ninputs: {"input:0": {range: [5, 6]}}')
    (output,) = model_steps.assert_agrees(file)
    assert output.shape == (2, 4) and (output <= 0).all()
    names = [item["name"] for item in read_json(model_steps.plan(file).job.inputs.path)]
    assert names == ["gpu_0/data_0", "input:0", "input.1"]


def test_all_misspelt_names_come_in_one_run(tmp_path):
    settings = "dims: {bacth: 1}\ninputs:\n  gpu_0/data0: {shape: [1, 4]}\noutputs: [a/c]\n"
    message = refusal(awkward_names(tmp_path, settings))
    assert "names.yaml:4:3: error: the model has no input 'gpu_0/data0'" in message
    for meant in ("gpu_0/data_0", "batch", "a/b"):
        assert f"did you mean '{meant}'" in message


@pytest.mark.parametrize(
    ("content", "kind", "advice"),
    [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n",
            "Git LFS pointer",
            "git lfs pull",
        ),
        (b"\n\n<!DOCTYPE html>\n<html lang='en'>\xe2\x80\x94", "HTML page", "raw"),
        (b"", "empty file", "again"),
        (b"Entry not found", "text file", "error message"),
        (b"PK\x03\x04" + bytes(40), "zip archive", "unpack"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, kind, advice):
    (tmp_path / "m.onnx").write_bytes(content)
    message = refusal(tmp_path / "m.onnx")
    assert "m.onnx" in message and kind in message and advice in message


def test_damaged_models_never_raise_anything_else(tmp_path):
    whole = tiny_classifier(tmp_path).with_suffix(".onnx").read_bytes()
    chance, refused = random.Random(0), 0
    for attempt in range(150):
        damaged = bytearray(whole if attempt % 10 else whole[: chance.randrange(len(whole))])
        damaged[chance.randrange(-min(200, len(damaged)), min(350, len(damaged)))] = chance.randrange(256)
        (tmp_path / "tiny.onnx").write_bytes(damaged)
        try:
            model_steps.check(tmp_path / "tiny.yaml")
        except UserError:
            refused += 1
    assert refused > 50


def test_damaged_model_files_never_raise_anything_else(tmp_path):
    keys = "source inputs dims outputs labels converters passes calibration accuracy licenses keep_float"
    inner = "path recipe side_files x image shape value range data outputs scale std sample"
    chance = random.Random(0)

    def value(depth):
        kinds = [1, "a:b", None, [1, "x"], [], "1/255", [[0]], {}]
        return (
            {chance.choice(inner.split()): value(depth - 1)}
            if chance.random() < depth / 4
            else chance.choice(kinds)
        )

    loaded = 0
    for _ in range(300):
        (tmp_path / "m.yaml").write_text(
            yaml.dump({"source": {"path": "m.onnx"}, chance.choice(keys.split()): value(3)})
        )
        with contextlib.suppress(UserError):
            loaded += bool(load_model(Catalog(tmp_path), tmp_path / "m.yaml"))
    assert 0 < loaded < 300


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("{shape: [1, 3, 8, 8]}", "does not fit"),
        ("{image: {layout: nhwc}}", "is not an nhwc image"),
        ("{image: {mean: [1, 2]}}", "'mean' does not fit"),
        ("{image: {std: 0}}", "cannot be 0"),
        ("{image: {resize: 8}}", "too small"),
        ("{range: [1, 0]}", "backwards"),
        ("{value: [1, 2]}", "flat list of 768"),
    ],
)
def test_settings_that_do_not_fit_the_input(tmp_path, settings, words):
    file = tiny_classifier(tmp_path)
    file.write_text(f"source: {{path: tiny.onnx}}\ninputs:\n  input: {settings}\n")
    message = refusal(file)
    assert words in message and "tiny.yaml:3:" in message


def test_an_input_that_decides_axes_asks_for_its_value(tmp_path):
    model = make_model([node("Unsqueeze", "x to", "y")], {"x": [2, 3], "to": ([2], np.int64)}, ["y"])
    assert "give a 'value' to the input that decides it ('to')" in refusal(write_model(tmp_path, "m", model))
    (y,) = model_steps.assert_agrees(write_model(tmp_path, "m", model, "inputs: {to: {value: [1, -1]}}"))
    assert y.shape == (2, 1, 3, 1)


@pytest.fixture
def external(tmp_path):
    file = tiny_classifier(tmp_path)
    model = onnx.load(tmp_path / "tiny.onnx")
    onnx.save(
        model, tmp_path / "tiny.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    return file


def test_changed_external_weights_are_noticed(external):
    (before,) = model_steps.assert_agrees(external)
    weights = external.with_name("weights.bin")
    (np.fromfile(weights, np.float32) * 2).tofile(weights)
    assert not is_current(model_steps.plan(external).prepared.step)
    assert not np.allclose(before, model_steps.assert_agrees(external)[0])


def test_missing_short_and_mismatched_external_weights(external):
    weights = external.with_name("weights.bin")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-4])
    assert "weights.bin: error: the file is cut short" in refusal(external)
    weights.unlink()
    assert "weights.bin is missing" in refusal(external)
    external.with_name("elsewhere.bin").write_bytes(whole)
    pinned = "source:\n  path: tiny.onnx\n  side_files: {weights.bin: {path: elsewhere.bin, sha256: '%s'}}"
    external.write_text(pinned % hashlib.sha256(whole).hexdigest())
    model_steps.assert_agrees(external)
    external.write_text(pinned % ("0" * 64))
    assert hashlib.sha256(whole).hexdigest() in refusal(external)


def test_external_weights_may_not_leave_the_folder(external):
    model = onnx.load(external.with_suffix(".onnx"), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    external.with_suffix(".onnx").write_bytes(model.SerializeToString())
    assert "outside its folder" in refusal(external)


def test_a_recipe_that_fails_is_blamed_at_its_line(tmp_path):
    (tmp_path / "net.py").write_text("def build():\n    return 1 / 0\n")
    (tmp_path / "net.yaml").write_text("source: {recipe: net.py}")
    assert "net.py:2:1: error: ZeroDivisionError" in refusal(tmp_path / "net.yaml")


def test_words_for_people_rebuild_nothing(tmp_path):
    file = tiny_classifier(tmp_path)
    model_steps.run(model_steps.plan(file).objects.step)
    file.write_text("# a comment\ndescription: new\naccuracy: {min_cosine: 0.5}\n" + file.read_text())
    planned = model_steps.plan(file)
    assert all(map(is_current, (planned.prepared.step, planned.checked, planned.objects.step)))
