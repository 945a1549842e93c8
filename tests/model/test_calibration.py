"""Samples, ranges, the file that keeps them, and the graphs made from them."""

import shutil

import numpy as np
import onnx
import pytest

from crossdeploy.core.errors import UserError
from crossdeploy.core.execution import is_current
from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy.metrics import cosine
from crossdeploy.model.precision.mixed import fewest
from crossdeploy.model.precision.samples import Samples
from support import model_steps
from support.models import make_model, node, photos, planted, seeded, tiny_classifier, write_model


def product(folder, settings=""):
    model = make_model([node("MatMul", "x w", "y")], {"x": [1, 64]}, ["y"], {"w": seeded()(64, 8)})
    return write_model(folder, "product", model, settings)


def ranges_of(file, **request):
    return read_json(model_steps.check(file, precision="int8", **request).reduced.ranges.path)


def test_no_data_is_an_error(tmp_path):
    file = tiny_classifier(tmp_path)
    with pytest.raises(UserError, match="needs calibration data"):
        model_steps.plan(file, precision="int8")
    with pytest.raises(UserError, match="there is no folder"):
        model_steps.plan(file, precision="int8", calibration=tmp_path / "typo")
    with pytest.raises(UserError, match="holds no samples"):
        model_steps.plan(file, precision="int8", calibration=tmp_path)


def test_stray_files_are_passed_over_and_few_samples_are_a_warning(tmp_path, capsys):
    folder = photos(tmp_path / "photos/cats", 10).parent
    (folder / "cats/0000.png").rename(folder / "SHOUTING.PNG")
    for stray in ("Thumbs.db", "notes.txt", "._0001.png"):
        (folder / stray).write_text("not a photo")
    assert ranges_of(tiny_classifier(tmp_path), calibration=folder)["samples"] == 8
    assert "warning: calibrating on only 8 samples" in capsys.readouterr().err


def test_unreadable_files_are_named_together(tmp_path):
    folder = photos(tmp_path / "photos", 10)
    (folder / "0001.png").write_bytes((folder / "0001.png").read_bytes()[:200])
    (folder / "0002.png").write_bytes(b"")
    with pytest.raises(UserError, match=r"(?s)0001.png: error: cannot read.*0002.png: error: cannot read"):
        ranges_of(tiny_classifier(tmp_path), calibration=folder)


@pytest.mark.parametrize(
    ("array", "cut", "words"),
    [
        (np.zeros((9, 63), np.float32), 0, r"takes float32 of \[1, 64\]"),
        (np.full((9, 64), np.nan), 0, "NaN"),
        (np.array([None]), 0, "takes float32"),
        (np.zeros((9, 64)), 1000, "cannot read"),
    ],
)
def test_arrays_that_cannot_serve(tmp_path, array, cut, words):
    np.save(tmp_path / "x.npy", array)
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[: -cut or None])
    with pytest.raises(UserError, match=f"x.npy: error: .*{words}"):
        ranges_of(product(tmp_path), calibration=tmp_path / "x.npy")


def test_held_out_samples_are_never_calibrated_on(tmp_path):
    (tmp_path / "data").mkdir()
    np.savez_compressed(tmp_path / "data/all.npz", x=np.arange(20.0).repeat(64).reshape(20, 64))
    planned = model_steps.check(product(tmp_path), precision="int8", calibration=tmp_path / "data")
    held_out = Samples(planned.reduced.held_out, read_json(planned.job.inputs.path))
    assert [sample.inputs[0][0, 0] for sample in held_out] == [4, 9, 14, 19]
    assert read_json(planned.reduced.ranges.path)["ranges"] == {"x": [0, 18]}


@pytest.mark.parametrize(
    ("method", "low", "high"), [("minmax", 30, 30), ("percentile", 2.5, 4.5), ("entropy", 3, 10)]
)
def test_what_each_method_makes_of_an_outlier(tmp_path, method, low, high):
    data = np.random.default_rng(0).normal(size=(400, 64))
    data[1, 0] = 30
    np.save(tmp_path / "x.npy", data)
    file = product(tmp_path, f"calibration: {{data: x.npy, method: {method}, percentile: 99.9}}")
    assert low <= ranges_of(file)["ranges"]["x"][1] <= high


def test_committed_decisions_build_the_same_graph_without_photos(tmp_path):
    file = planted(tmp_path, "calibration: {data: photos, ranges: planted.ranges.json}")
    photos(tmp_path / "photos", 30)
    first = model_steps.check(file, precision="mixed")
    graph = first.reduced.graph.path.read_bytes()
    assert list(read_json(tmp_path / "planted.mixed.json")["float_layers"]) == ["sensitive"]
    assert all(map(is_current, model_steps.plan(file, precision="mixed").reduced.graph.step.needs))
    for folder in ("photos", "build"):
        shutil.rmtree(tmp_path / folder)
    assert model_steps.check(file, precision="mixed").reduced.graph.path.read_bytes() == graph
    kept = tmp_path / "planted.ranges.json"
    text = kept.read_text()
    for damaged, words in (
        (text[:50], "not a file of calibration"),
        (text.replace('"relu"', '"x"'), "lacks part"),
    ):
        kept.write_text(damaged)
        with pytest.raises(UserError, match=words):
            model_steps.check(file, precision="int8")
    kept.write_text(text)
    file.write_text(file.read_text().replace("mean: 0.5", "mean: 0.4"))
    with pytest.raises(UserError, match="made for another model or preprocessing"):
        model_steps.check(file, precision="int8")


def test_the_search_drops_layers_that_rank_high_and_do_not_matter():
    assert fewest(list("abcdef"), lambda names: {"b", "d"} <= set(names)) == ["b", "d"]


@pytest.mark.parametrize(
    ("precision", "narrow"), [("int8", onnx.TensorProto.INT8), ("fp16", onnx.TensorProto.FLOAT16)]
)
def test_tables_and_products_shrink_unless_pinned(tmp_path, precision, narrow):
    weight = seeded()
    nodes = [
        node("Gather", "table ids", "embed"),
        node("MatMul", "embed w1", "block.0"),
        node("Softmax", "block.0", "soft"),
        node("MatMul", "soft w2", "head.0"),
    ]
    weights = {"table": weight(200, 32) * 9, "w1": weight(32, 32), "w2": weight(32, 32)}
    model = make_model(nodes, {"ids": ([1, 6], np.int64)}, ["head.0"], weights)
    np.save(tmp_path / "ids.npy", np.random.default_rng(0).integers(0, 200, (50, 6)))
    file = write_model(tmp_path, "m", model, "calibration: {data: ids.npy}\nkeep_float: [head.*]")
    planned = model_steps.check(file, precision=precision)
    large = [
        t.data_type for t in onnx.load(planned.reduced.graph.path).graph.initializer if np.prod(t.dims) > 999
    ]
    assert sorted(large) == [onnx.TensorProto.FLOAT, narrow, narrow]
    model_steps.run(planned.reference.step)
    (found,) = model_steps.compiled(planned)[0]([np.load(planned.sample.path / "0.npy")])
    assert found.dtype == np.float32 and cosine(np.load(planned.reference.path / "0.npy"), found) > 0.999
    file.write_text(file.read_text().replace("head.*", "haed.0"))
    with pytest.raises(UserError, match=r"did you mean 'head\.0'"):
        model_steps.check(file, precision=precision)
