"""What the build machine does for a model whose sizes are chosen at run time."""

import numpy as np
import onnx
import pytest

from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.accuracy.metrics import Tally, measure_name
from crossdeploy.model.precision.plan import SampleSet
from crossdeploy.model.precision.samples import Samples
from crossdeploy.workflows.model.accuracy import compare_at_sizes
from crossdeploy.workflows.starter.model_file import model_file
from support import model_steps
from support.models import make_model, node, seeded, write_model

LENGTH = "dims: {t: {max: 40, typical: 8}}\n"


def pick(folder, settings=LENGTH):
    """Returns row `at` of `x`, so an `at` beyond the length is refused."""
    inputs = {"x": ["t", 4], "mask": ["t", 1], "at": ([1], np.int64)}
    nodes = [node("Mul", "x mask", "kept"), node("Gather", "kept at", "y")]
    return write_model(folder, "pick", make_model(nodes, inputs, ["y", "kept"]), settings)


def picture(folder, settings):
    weight = seeded()
    nodes = [
        node("Conv", "x w1", "a", pads=[1] * 4, strides=[2, 2]),
        node("Relu", "a", "b"),
        node("Shape", "b", "shape"),
        node("Reshape", "b flat", "rows"),
        node("Transpose", "rows", "tokens", perm=[0, 2, 1]),
        node("MatMul", "tokens w2", "mixed"),
        node("Transpose", "mixed", "back", perm=[0, 2, 1]),
        node("Reshape", "back shape", "c"),
        node("Conv", "c w3", "y"),
    ]
    weights = {"w1": weight(8, 3, 3, 3), "w2": weight(8, 8), "w3": weight(4, 8, 1, 1), "flat": [1, 8, -1]}
    return write_model(
        folder, "picture", make_model(nodes, {"x": [1, 3, "h", "w"]}, ["y"], weights), settings
    )


def trials(planned):
    return [each["sizes"] for each in read_json(planned.size_trials["inputs"].path / "trials.json")["trials"]]


def verdict(planned, spoil=lambda outputs: outputs):
    compiled, _ = model_steps.compiled(planned)
    model_steps.run(planned.size_trials["expected"].step)
    on_sample = model_steps.verdict_on(planned, compiled(load_arrays(planned.sample.path)))

    def run(files, folder):
        save_arrays(folder, spoil(compiled([np.load(file) for file in files])))

    return compare_at_sizes(planned, run, on_sample)


def test_an_accelerator_asks_for_a_list_in_place_of_a_long_range(tmp_path):
    with pytest.raises(
        UserError, match=r"(?s)pick.yaml:2.*opencl .* at most 32; 'dims' allows 100.*'t: \[10, 100\]'"
    ):
        model_steps.plan(pick(tmp_path, "dims: {t: {max: 100}}"), backend="opencl")


def test_each_size_is_tried_and_inputs_that_the_reference_rejects_are_no_failure(tmp_path):
    planned = model_steps.check(pick(tmp_path, LENGTH + "inputs: {at: {sample: [5]}}"))
    result = verdict(planned)
    assert result.passed
    assert "these sizes: t=8, t=9, t=40; not tried: t=1 (the reference rejects" in result.summary
    result = verdict(planned, lambda outputs: [outputs[0], outputs[1] * (len(outputs[1]) < 40)])
    assert not result.passed
    assert result.summary.startswith("at t=40, largest error")


def test_a_users_sample_decides_the_sizes_and_a_range_may_follow_them(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(12.0).reshape(3, 4))
    planned = model_steps.check(pick(tmp_path, LENGTH + "inputs: {x: {sample: x.npy}, at: {range: [t, t]}}"))
    x, mask, at = load_arrays(planned.sample.path)
    assert (x.shape, mask.shape, at.tolist()) == ((3, 4), (3, 1), [3])
    assert trials(planned) == [{"t": 1}, {"t": 8}, {"t": 9}, {"t": 40}]
    x, _, at = load_arrays(planned.size_trials["inputs"].path / "1")
    assert (x[:, 0].tolist(), at.tolist()) == ([0, 4, 8, 0, 4, 8, 0, 4], [8])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{x: {sample: long.npy}}", r"takes float32 of \[t, 4\], where t is 1 to 40"),
        ("{x: {sample: x.npy}, mask: {sample: m.npy}}", "'t' is 3 in input 'x', but 2 in input 'mask'"),
        ("{at: {range: [0, length]}}", "'length' is neither a number nor a name in 'dims'"),
        ("{at: {sample: [0.5]}}", "which this sample does not fit"),
    ],
)
def test_samples_that_do_not_fit(tmp_path, settings, message):
    for name, shape in {"long": (41, 4), "x": (3, 4), "m": (2, 1)}.items():
        np.save(tmp_path / f"{name}.npy", np.zeros(shape))
    with pytest.raises(UserError, match=message):
        model_steps.check(pick(tmp_path, f"{LENGTH}inputs: {settings}"))


def test_sizes_that_are_too_much_together_are_tried_in_turn(tmp_path):
    model = make_model([node("Mul", "a b", "y")], {"a": ["m", 1], "b": [1, "n"]}, ["y"])
    planned = model_steps.plan(
        write_model(tmp_path, "outer", model, "dims: {m: {max: 20000}, n: {max: 30000}}")
    )
    model_steps.run(planned.prepared.step)
    assert [each for each in trials(planned) if max(each.values()) > 200] == [
        {"m": 20000, "n": 1},
        {"m": 1, "n": 30000},
    ]


def test_a_photo_is_fitted_to_the_typical_size(tmp_path):
    dims = "dims: {h: {max: 64, step: 8, typical: 16}, w: [24, 48]}\n"
    planned = model_steps.plan(picture(tmp_path, dims + "inputs: {x: {image: {}}}"))
    model_steps.run(planned.prepared.step)
    assert load_arrays(planned.sample.path)[0].shape == (1, 3, 16, 24)
    assert trials(planned) == [{"h": 8, "w": 24}, {"h": 24, "w": 48}, {"h": 64, "w": 48}]
    model = make_model([node("Relu", "x", "y")], {"x": [1, "c", 8, 8]}, ["y"])
    with pytest.raises(UserError, match="number of channels cannot be open"):
        model_steps.check(write_model(tmp_path, "any", model, "dims: {c: [3, 1]}\ninputs: {x: {image: {}}}"))


@pytest.mark.parametrize("precision", ["fp16", "int8", "mixed"])
def test_lower_precisions_keep_the_sizes_open_and_take_data_of_mixed_sizes(tmp_path, precision):
    (tmp_path / "data").mkdir()
    for number, shape in enumerate([(1, 3, 5, 9), (3, 20, 7), (8, 1, 3, 12, 12), (5, 3, 30, 2)]):
        np.save(tmp_path / f"data/{number}.npy", np.random.default_rng(number).random(shape))
    settings = "dims: {h: {max: 33, typical: 16}, w: {max: 40}}\ncalibration: {data: data}"
    planned = model_steps.check(picture(tmp_path, settings), precision=precision)
    if precision == "mixed":  # it compiles as int8 does
        assert (
            onnx.load(planned.reduced.graph.path).graph.output
            == onnx.load(planned.prepared.path).graph.output
        )
        return
    result = verdict(planned)
    assert result.passed, result.summary
    assert result.summary.startswith("cosine")
    assert result.summary.endswith("h=33 w=40")


def test_a_calibration_file_whose_arrays_disagree(tmp_path):
    planned = model_steps.plan(pick(tmp_path))
    model_steps.run(planned.prepared.step)
    np.savez(tmp_path / "a.npz", x=np.zeros((3, 4)), mask=np.zeros((2, 1)), at=[0])
    source = SampleSet(folder=tmp_path, files=(tmp_path / "a.npz",), part="all", limit=5)
    with pytest.raises(UserError, match=r"a.npz.*'t' is 3 in input 'x', but 2"):
        Samples(source, read_json(planned.job.inputs.path))


def test_an_output_that_follows_the_inputs_sizes_is_judged_by_cosine():
    output = {"name": "y", "dtype": "float32", "shape": [-1, -1], "data_axes": []}
    tally = Tally(output)
    for shape in ((1, 1), (3, 50), (2, 7)):
        tally.add(np.ones(shape), np.ones(shape))
    assert tally.worst().score == pytest.approx(1)
    assert (measure_name(output), measure_name(output | {"data_axes": [1]})) == ("cosine", "match")


def test_a_new_model_file_offers_ranges_that_work(tmp_path):
    file = picture(tmp_path, "")
    text = model_file(tmp_path / "picture.onnx", tmp_path)
    file.write_text(text.replace("# dims", "dims").replace("#   ", "  ").replace("# shape", "shape"))
    assert model_steps.plan(file).model.signature.open_names() == ["h", "w"]


def test_a_bundle_is_checked_verified_run_profiled_and_tuned_at_other_sizes(project):
    picture(project.folder / "models", "dims: {h: {max: 33, typical: 16}, w: {max: 40, step: 4, typical: 8}}")
    np.save(project.folder / "x.npy", np.ones((3, 7, 12), np.float32))
    common = ("target=host", "model=picture")
    output = project.warm("host").scons("verify", *common).output
    assert output.count("these sizes: h=16 w=8, h=1 w=4, h=17 w=20, h=33 w=40") == 2
    assert "y: float32 [1, 4, 4, 6]" in project.scons("run", *common, "input=x.npy").output
    assert "median" in project.scons("bench", *common, "input=x.npy", "repeat=2").output
    assert "in all" in project.scons("profile", *common, "input=x.npy", "repeat=1").output
    assert "kernels are faster" in project.scons("tune", *common, "input=x.npy", "budget=1").output
    report = project.scons("inspect", *common).output
    assert "[1, 3, h, w]" in report
    assert "4 to 40 in steps of 4" in report
