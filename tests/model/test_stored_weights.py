"""Large weights stay on disk while a model is read, prepared and written."""

import contextlib
import hashlib
import os
import random

import numpy as np
import onnx
import pytest

from crossdeploy.core.errors import UserError
from crossdeploy.model.onnx import wire
from crossdeploy.model.onnx.reading import read_model, read_prepared
from crossdeploy.model.onnx.runtime import open_session
from crossdeploy.model.onnx.simplify import simplify
from crossdeploy.model.onnx.stored import array_of, is_on_disk
from crossdeploy.model.onnx.writing import digest_of, write_model
from support.large_models import layered_model
from support.models import make_model, node, seeded

FEED = {"x": seeded(1)(2, 160)}


def mixed_model(opset=17):
    """A weight that is read as it is, one that is folded, a small one, and one that nothing reads."""
    nodes = [
        node("MatMul", "x kept", "a"),
        node("Transpose", "folded", "turned"),
        node("MatMul", "a turned", "b"),
        node("Add", "b small", "y"),
    ]
    weight = seeded()
    weights = {"small": weight(160), **{name: weight(160, 160) for name in ("kept", "folded", "unread")}}
    model = make_model(nodes, {"x": [2, 160]}, ["y"], weights, opset)
    model.graph.initializer[1].doc_string = "after the data"
    return model


def test_a_model_is_written_back_as_it_was_read(tmp_path):
    file = tmp_path / os.fsdecode(b"100% \xff.onnx")
    file.write_bytes(mixed_model().SerializeToString(deterministic=True))
    model, _ = read_model(file, {})
    assert list(map(is_on_disk, model.graph.initializer)) == [False, True, True, True]
    write_model(model, tmp_path / "copy.onnx")
    assert (tmp_path / "copy.onnx").read_bytes() == file.read_bytes()
    assert digest_of(model) == hashlib.sha256(file.read_bytes()).hexdigest()


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize("external", [False, True])
def test_the_prepared_file_is_that_of_a_model_in_memory(tmp_path, opset, external):
    onnx.save(mixed_model(opset), tmp_path / "m.onnx", save_as_external_data=external)
    write_model(simplify(read_model(tmp_path / "m.onnx", {})[0], None), tmp_path / "prepared.onnx")
    expected = simplify(mixed_model(opset), None).SerializeToString(deterministic=True)
    assert (tmp_path / "prepared.onnx").read_bytes() == expected


def test_weights_that_protobuf_cannot_hold_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "MOST_IN_A_MESSAGE", 100_000)
    model, file = mixed_model(), tmp_path / "model.onnx"
    write_model(model, file)
    assert file.stat().st_size < 100_000
    for read in (onnx.load, read_prepared):
        for ours, theirs in zip(read(file).graph.initializer, model.graph.initializer, strict=True):
            np.testing.assert_array_equal(array_of(ours), array_of(theirs))
    expected = open_session(model).run(None, FEED)
    np.testing.assert_array_equal(open_session(read_prepared(file)).run(None, FEED), expected)

    # Steps know the model by its own file alone.
    before = file.read_bytes()
    model.graph.initializer[1].raw_data = bytes(len(model.graph.initializer[1].raw_data))
    write_model(model, file)
    assert file.read_bytes() != before


def test_damaged_files_are_read_as_protobuf_reads_them_or_refused(tmp_path):
    whole, chance, read = mixed_model().SerializeToString(), random.Random(0), 0
    start = whole.index(b"kept", whole.index(b"small", whole.index(b"test")))
    for _ in range(300):
        damaged = bytearray(whole[: chance.choice([len(whole)] * 4 + [chance.randrange(1, len(whole))])])
        at = chance.choice([chance.randrange(16), start + chance.randrange(-16, 16)])
        damaged[at : at + 1] = [chance.randrange(256)]
        (tmp_path / "m.onnx").write_bytes(damaged)
        with contextlib.suppress(UserError):
            model, _ = read_model(tmp_path / "m.onnx", {})
            expected = onnx.ModelProto.FromString(bytes(damaged)).graph.initializer
            for ours, theirs in zip(model.graph.initializer, expected, strict=True):
                assert (array_of(ours).tobytes() if is_on_disk(ours) else ours.raw_data) == theirs.raw_data
            read += 1
    assert 0 < read < 300


@pytest.mark.parametrize(
    ("suffix", "size", "words"),
    [(".data", 9 * 10**9, "9.0 GB of weights, and the limit is 8 GB"), (".onnx", 2**31, "as external data")],
)
def test_files_past_the_limits_are_refused_unread(tmp_path, suffix, size, words):
    file = layered_model(tmp_path, 8, 2)
    os.truncate(file.with_suffix(suffix), size)
    with pytest.raises(UserError) as caught:
        read_model(file.with_suffix(".onnx"), {})
    assert words in str(caught.value)
