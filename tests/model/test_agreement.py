"""The rules that serve the check, `verify` and the gate: parts, the reference's noise, and stated limits."""

import numpy as np
import onnx
import pytest

from crossdeploy.config.model import Limits
from crossdeploy.model.accuracy.agreement import compare_arrays
from crossdeploy.model.accuracy.arrays import load_arrays
from crossdeploy.model.accuracy.metrics import Tally
from crossdeploy.model.accuracy.noise import Noise
from crossdeploy.model.accuracy.scores import Scores
from crossdeploy.model.precision.ranking import by_halving
from support import model_steps
from support.models import make_model, node, seeded, write_model

WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4}


def detections(seed=0):
    """Four rows of pixels above three rows of scores, of which a few are high."""
    random = np.random.default_rng(seed)
    rows = [random.uniform(0, 640, (4, 200)), random.random((3, 200)) ** 20]
    return np.concatenate(rows)[None].astype(np.float32)


def missed_at_int8(expected, found):
    scores = Scores(
        outputs=[{"name": "y", "shape": list(expected.shape), "dtype": "float32"}], takes_photos=False
    )
    scores.add([expected], [found])
    return scores.shortfalls(Limits(), "int8")


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_boxes_do_not_hide_an_error_in_the_scores_beside_them(order):
    expected, found = detections(), detections()
    found[0, :4] += 0.05
    assert compare_arrays("y", expected.transpose(order), found.transpose(order)).passed
    found[0, 5, 7] += 0.01
    assert not compare_arrays("y", expected.transpose(order), found.transpose(order)).passed


def test_the_gate_names_a_part_that_is_lost_or_shrunk():
    expected, lost, halved = detections(), detections(), detections()
    lost[0, 4:], halved[0, 4:] = 0.15, expected[0, 4:] / 2
    assert "for 'y'[:, 4:7] is below 0.99" in missed_at_int8(expected, lost)[0]
    assert missed_at_int8(expected, halved) == ["'y'[:, 4:7] is 0.5 times as large as the original's"]


def test_a_score_is_a_part_once_there_are_samples_enough_to_tell():
    scores = Scores(outputs=[{"name": "y", "shape": [1, 5], "dtype": "float32"}], takes_photos=False)
    for seed in range(10):
        expected = np.float32([[*np.random.default_rng(seed).uniform(100, 600, 4), 0.9]])
        scores.add([expected], [expected * np.float32([1, 1, 1, 1, 0])])
    assert "'y'[:, 4]" in scores.shortfalls(Limits(), "int8")[0]


def test_classes_that_are_absent_on_both_sides_are_no_part():
    random = np.random.default_rng(0)
    expected, found = (np.float32(random.random((1, 4, 8, 8)) * 1e-4) for _ in range(2))
    expected[0, 0] = found[0, 0] = 1
    assert not missed_at_int8(expected, found)


def resized_bytes(weights):
    nodes = [
        node("Resize", "x - - sizes", "small", mode="linear"),
        node("Cast", "small", "wide", to=onnx.TensorProto.FLOAT),
        node("Transpose", "wide", "planes", perm=[0, 3, 1, 2]),
        node("Sub", "planes middle", "centred"),
        node("Conv", "centred w", "y", **WINDOW),
    ]
    constants = {"sizes": [1, 16, 16, 3], "middle": np.float32(128), "w": weights(8, 3, 3, 3)}
    return make_model(nodes, {"x": ([1, 23, 30, 3], np.uint8)}, ["y"], constants)


def segmenter(weights):
    """Two of its classes have nearly the same weights, so that some pixels are near ties."""
    w = weights(4, 16, 3, 3)
    w[1] = w[0] * (1 + 1e-5 * seeded(9)(16, 3, 3))
    nodes = [node("Conv", "x w", "scores", **WINDOW), node("ArgMax", "scores", "y", axis=1)]
    return make_model(nodes, {"x": [1, 16, 32, 32]}, ["y"], {"w": w - w.mean((1, 2, 3), keepdims=True)})


def half_inside(weights):
    nodes, constants = [node("Cast", "x", "h0", to=onnx.TensorProto.FLOAT16)], {}
    for n in range(4):
        constants[f"w{n}"] = (weights if n == 1 else seeded(n))(64, 64).astype(np.float16)
        nodes += [node("MatMul", f"h{n} w{n}", f"p{n}"), node("Softsign", f"p{n}", f"h{n + 1}")]
    nodes.append(node("Cast", "h4", "y", to=onnx.TensorProto.FLOAT))
    return make_model(nodes, {"x": [16, 64]}, ["y"], constants)


def rounded_in_half(model):
    """Return what a CPU that keeps every tensor in fp16 would answer."""
    from onnx.reference import ReferenceEvaluator

    return lambda inputs: ReferenceEvaluator(model).run(None, {"x": inputs[0]})


def damaged(share):
    def weights(*shape):
        return seeded()(*shape) + np.float32(share) * seeded(5)(*shape)

    return weights


@pytest.mark.parametrize("make", [resized_bytes, segmenter, half_inside])
def test_the_references_noise_passes_and_damaged_weights_do_not(tmp_path, make):
    def answer(planned, model):
        run = rounded_in_half(model) if make is half_inside else model_steps.compiled(planned)[0]
        return run(load_arrays(good.sample.path))

    models = make(seeded()), make(damaged(0.05))
    good, bad = (model_steps.check(write_model(tmp_path / str(n), "net", models[n])) for n in range(2))
    verdict = model_steps.verdict_on(good, answer(good, models[0]))
    assert verdict.passed and "within the reference's own noise" in verdict.summary
    assert not model_steps.verdict_on(good, answer(bad, models[1])).passed


def test_one_unsteady_element_excuses_no_other(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[2.9999998, *np.linspace(0.2, 0.8, 63)]]))
    model = make_model([node("Floor", "x", "whole"), node("Sub", "x whole", "y")], {"x": [1, 64]}, ["y"])
    planned = model_steps.check(write_model(tmp_path, "net", model, "inputs: {x: {sample: x.npy}}"))
    found = np.load(tmp_path / "x.npy")
    found[0, 0] = 0
    assert model_steps.verdict_on(planned, [found]).passed
    assert not model_steps.verdict_on(planned, [found + np.float32(0.01)]).passed


def test_a_detection_at_the_threshold_may_come_or_go(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([0.9, 0.1, 0.5000001, 0.7]))
    nodes = [node("Greater", "x least", "kept"), node("Compress", "x kept", "y", axis=0)]
    model = make_model(nodes, {"x": [4]}, ["y"], {"least": np.float32(0.5)})
    planned = model_steps.check(write_model(tmp_path, "net", model, "inputs: {x: {sample: x.npy}}"))
    assert model_steps.verdict_on(planned, [np.float32([0.9, 0.7])]).passed
    assert not model_steps.verdict_on(planned, [np.float32([0.1, 0.3])]).passed


@pytest.mark.parametrize("shape", [(), (0, 4), (1,), (9, 1, 12)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "uint8", "bool"])
def test_every_kind_of_output_can_be_judged(shape, dtype):
    expected = np.asarray(np.random.default_rng(0).uniform(0, 99, shape)).astype(dtype)
    found = expected.copy()
    found.reshape(-1)[:1] = 0
    output = {"name": "y", "shape": [size or -1 for size in shape], "dtype": dtype}
    assert compare_arrays("y", expected, found).passed == (not expected.size)
    steady, moving = (Noise(output, expected, expected, found) for _ in range(2))
    for _ in range(2):
        steady.add(expected)
        moving.add(found)
    assert moving.covers_each_error() and "noise" in moving.summary()
    assert (steady.covers_each_error() or steady.is_as_wide()) == (not expected.size)
    tally = Tally(output)
    tally.add(expected, expected)
    assert tally.worst().score == pytest.approx(1)


def test_stated_limits_apply_at_fp32_and_a_pass_that_needed_them_says_so(tmp_path):
    model = make_model([node("Relu", "x", "y")], {"x": [1, 64]}, ["y"])

    def verdict(settings, error):
        planned = model_steps.check(write_model(tmp_path, "net", model, settings))
        (x,) = load_arrays(planned.sample.path)
        return model_steps.verdict_on(planned, [x + error * seeded()(1, 64)])

    assert not verdict("", 0.1).passed
    loose = verdict("accuracy: {min_cosine: 0.99}", 0.1)
    assert loose.passed and "only by the limit of 0.99 under 'accuracy'" in loose.summary
    assert "limit" not in verdict("accuracy: {min_cosine: 0.99}", 0).summary
    assert "is below 0.99999" in verdict("accuracy: {min_cosine: 0.99999}", 0.1).summary


@pytest.mark.parametrize(
    ("dtype", "settings", "ends"),
    [
        (np.uint8, "", (0, 255)),
        (np.int8, "", (-128, 127)),
        (np.uint8, "inputs: {x: {range: [3, 9]}}", (3, 9)),
        (np.int32, "", (0, 1)),
    ],
)
def test_a_sample_of_bytes_spans_their_type(tmp_path, dtype, settings, ends):
    model = make_model([node("Identity", "x", "y")], {"x": ([64, 64], dtype)}, ["y"])
    planned = model_steps.plan(write_model(tmp_path, "net", model, settings))
    model_steps.run(planned.sample.step)
    (sample,) = load_arrays(planned.sample.path)
    assert (sample.min(), sample.max()) == ends


def test_ranking_finds_the_worst_layers_in_few_tries_and_stops_when_time_is_up():
    layers, tries = [f"layer{n}" for n in range(512)], []

    def loss(names):
        tries.append(names)
        return sum({"layer7": 0.5, "layer300": 0.2, "layer301": 0.1}.get(name, 1e-6) for name in names)

    assert [names for names, _ in by_halving(layers, loss, np.inf)] == [
        ["layer7"],
        ["layer300"],
        ["layer301"],
    ]
    assert len(tries) < 40
    assert [names for names, _ in by_halving(layers, loss, 0)] == [layers]
