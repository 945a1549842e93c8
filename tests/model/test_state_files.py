"""What the build machine does for a model with state."""

import re

import numpy as np
import onnx
import pytest

from crossdeploy.compiler.frontend.state import described_state, import_with_state
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy.arrays import load_arrays
from crossdeploy.model.precision.layers import Probe
from crossdeploy.model.precision.plan import SampleSet
from crossdeploy.model.precision.samples import Samples
from crossdeploy.workflows.reports.inspection import inspection
from crossdeploy.workflows.starter.model_file import model_file
from support import model_steps
from support.models import make_model, node, seeded, write_model
from support.stateful import CACHE, VOCABULARY, decoder, decoder_file, merged_file, stream_file


def prepared(file, **request):
    planned = model_steps.plan(file, **request)
    model_steps.run(planned.prepared.step)
    return planned


def steps_of(planned):
    """Return each trial's steps, as the new tokens and those before them."""
    trials = read_json(planned.size_trials["inputs"].path / "trials.json")["trials"]
    return [[(s["sequence_length"], s["past_sequence_length"]) for s in trial["steps"]] for trial in trials]


def room_axes(planned):
    module, _ = import_with_state(onnx.load(planned.prepared.path), {})
    return [entry.get("room_axis") for entry in described_state(module)]


def test_the_sample_and_the_trials_reach_their_sizes_in_steps(tmp_path):
    planned = prepared(decoder_file(tmp_path, most=25, longest=9))
    sample = load_arrays(planned.sample.path)
    assert [array.shape[1] for array in sample] == [4, 4, 1, 5, 3, 8]
    assert all(mask.all() for mask in sample[1::2])
    trials = steps_of(planned)
    assert (trials[0], trials[-1]) == ([(1, 0)], [(9, 0), (7, 9), (9, 16)])


def test_no_trial_overfills_the_state(tmp_path):
    planned = prepared(decoder_file(tmp_path, most=5, longest=40))
    assert [mask.size for mask in load_arrays(planned.sample.path)[1::2]] == [1, 2, 5]
    assert all(new + past <= 5 for trial in steps_of(planned) for new, past in trial)


def test_a_mask_with_a_name_of_its_own_follows_the_cache(tmp_path):
    model = decoder()
    for item in (model.graph.input[1], *model.graph.output[1:]):
        item.type.tensor_type.shape.dim[1 if item.name == "attention_mask" else 2].dim_param = "total"
    dims = "sequence_length: {max: 9}, past_sequence_length: {min: 0, max: 25}, total: {max: 25}"
    file = write_model(tmp_path, "named", model, f"{CACHE}dims: {{batch_size: 1, {dims}}}\n")
    assert [mask.sum() for mask in load_arrays(prepared(file).sample.path)[1::2]] == [4, 5, 8]
    file.write_text(model_file(tmp_path / "named.onnx", tmp_path))
    mask = read_json(prepared(file).job.inputs.path)[1]
    assert mask["dims"][1]["sum_of"] == ["past_sequence_length", "sequence_length"]


def test_a_new_model_file_for_a_merged_decoder_starts_both_caches_first(tmp_path):
    file = merged_file(tmp_path)
    file.write_text(text := model_file(tmp_path / "merged.onnx", tmp_path))
    assert CACHE in text and len(text.splitlines()) <= 10
    assert [flag.item() for flag in load_arrays(prepared(file).sample.path)[2::3]] == [False, True, True]


def test_only_the_last_position_is_multiplied(tmp_path):
    graph = onnx.load(
        prepared(decoder_file(tmp_path, settings="last_position: logits\n")).prepared.path
    ).graph
    shapes = [[dim.dim_value for dim in item.type.tensor_type.shape.dim] for item in graph.value_info]
    assert [shape for shape in shapes if shape[-1:] == [VOCABULARY]] == [[1, 1, VOCABULARY]]


@pytest.mark.parametrize("sizes", [{"fused": True}, {"groups": 1, "size": 12, "dtype": np.float16}])
def test_other_decoders_append_in_place(tmp_path, sizes):
    planned = model_steps.check(decoder_file(tmp_path, settings="last_position: logits\n", **sizes))
    model_steps.run(planned.reference.step)
    (found,) = model_steps.compiled(planned)[0](load_arrays(planned.sample.path))
    np.testing.assert_allclose(found, load_arrays(planned.reference.path)[0], atol=5e-3, strict=True)
    assert room_axes(planned) == [2] * 4


@pytest.mark.parametrize("operator", ["Attention", "MultiHeadAttention"])
def test_fused_attention_with_a_past_appends_in_place(tmp_path, operator):
    inputs = {name: [1, "s", 32] for name in "qkv"} | {f"past_{name}": [1, 2, "p", 16] for name in "kv"}
    if operator == "Attention":
        gap, settings = "-", {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": 1}
    else:
        gap, settings = "- - -", {"domain": "com.microsoft", "num_heads": 2, "unidirectional": 1}
    nodes = [node(operator, f"q k v {gap} past_k past_v", "y present_k present_v", **settings)]
    model = make_model(nodes, inputs, ["y", "present_k", "present_v"], opset=23)
    model.ir_version = 11
    file = write_model(
        tmp_path, "net", model, "state: {past_*: present_*}\ndims: {s: {max: 4}, p: {min: 0, max: 30}}"
    )
    model_steps.assert_agrees(file)
    assert room_axes(model_steps.plan(file)) == [2, 2]


def test_keys_may_be_kept_turned(tmp_path):
    nodes = [
        node("Concat", "past_k k", "present_k", axis=2),
        node("Concat", "past_v v", "present_v", axis=1),
        node("Mul", "present_k half", "scaled"),
        node("MatMul", "q scaled", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights present_v", "y"),
    ]
    inputs = {
        "q": [2, "s", 8],
        "k": [2, 8, "s"],
        "v": [2, "s", 8],
        "past_k": [2, 8, "p"],
        "past_v": [2, "p", 8],
    }
    model = make_model(nodes, inputs, ["y", "present_k", "present_v"], {"half": np.float32(0.5)})
    settings = "state: {past_*: present_*}\ndims: {s: {max: 4}, p: {min: 0, max: 30}}"
    model_steps.assert_agrees(file := write_model(tmp_path, "net", model, settings))
    assert room_axes(model_steps.plan(file)) == [2, 1]


def test_a_choice_of_fixed_sizes_may_leave_the_state_alone(tmp_path):
    def side(*nodes):
        results = [onnx.helper.make_tensor_value_info(each.output[0], 1, None) for each in nodes]
        return onnx.helper.make_graph(nodes, "side", [], results)

    nothing = onnx.numpy_helper.from_array(np.zeros(0, np.float32))
    sides = {
        "then_branch": side(node("Add", "x h", "a"), node("Constant", "", "b", value=nothing)),
        "else_branch": side(node("Neg", "x", "c"), node("Exp", "x", "d")),
    }
    inputs = {"x": [2, 3], "h": [2, 3], "use": ([], bool)}
    model = make_model([node("If", "use", "y next", **sides)], inputs, ["y", "next"])
    file = write_model(tmp_path, "net", model, "state: {h: next}")
    first, _, _, _, last, _ = load_arrays(prepared(file).sample.path)
    np.testing.assert_allclose(model_steps.assert_agrees(file)[0], last + np.exp(first), rtol=1e-5)


def test_a_sliding_window_is_replaced(tmp_path):
    nodes = [node("Concat", "h x", "all", axis=0), node("Slice", "all a b", "kept"), node("Neg", "all", "y")]
    model = make_model(nodes, {"x": ["s", 3], "h": ["p", 3]}, ["y", "kept"], {"a": [-7], "b": [99]})
    settings = "state: {h: kept}\ndims: {s: {max: 9, typical: 2}, p: {min: 0, max: 7, typical: 7}}"
    (y,) = model_steps.assert_agrees(write_model(tmp_path, "net", model, settings))
    assert y.shape == (9, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("state: {hh: y}", "the model has no input 'hh'"),
        ("state: {y: h}", "'y' is an output"),
        ("state: {h: z}", "the model has no output 'z' to feed 'h'"),
        ("state: {h*: y}", "'y' cannot be filled in from 'h*'"),
        ("state: {h: y, 'h*': 'both*'}", "both 'y' and 'both' would feed 'h'"),
        ("state: {h: both}", "'both' is float32 of [8], so it cannot feed 'h', which is float32 of [4]"),
        ("state: {h: y, x: both}", "every output feeds the state"),
        ("state: {h: y}\ninputs: {h: {range: [1, 2]}}", "'h' is state, which starts as zeros"),
        ("state: {h: y}\nlast_position: y", "the model has no output 'y'"),
        ("last_position: y", "'last_position' needs [batch, position, ...], and this is [4]"),
    ],
)
def test_mistakes(tmp_path, settings, message):
    nodes = [node("Add", "x h", "y"), node("Concat", "x h", "both", axis=0)]
    file = write_model(tmp_path, "net", make_model(nodes, {"x": [4], "h": [4]}, ["y", "both"]), settings)
    with pytest.raises(UserError) as error:
        prepared(file)
    assert message in str(error.value) and "net.yaml" in str(error.value)


def test_an_accelerator_refuses_state(tmp_path):
    with pytest.raises(UserError, match="the opencl back end cannot hold state"):
        model_steps.plan(stream_file(tmp_path), backend="opencl")


def test_inspect_lists_state_apart(tmp_path):
    planned = model_steps.check(stream_file(tmp_path))
    before, _, after = inspection(planned, planned.job.board)[0].partition("State, kept in the handle:")
    assert "last" not in before and "from new_last" in after


def recurrent_file(folder):
    nodes = [
        node("MatMul", "x w", "a"),
        node("MatMul", "h u", "b"),
        node("Add", "a b", "c"),
        node("Tanh", "c", "y"),
    ]
    weight = seeded()
    model = make_model(nodes, {"x": [1, 32], "h": [1, 32]}, ["y"], {"w": weight(32, 32), "u": weight(32, 32)})
    np.save(folder / "stream.npy", np.random.default_rng(0).normal(size=(30, 1, 32)).astype(np.float32))
    return write_model(folder, "rnn", model, "state: {h: y}\noutputs: y\ncalibration: {data: stream.npy}\n")


def test_a_stack_is_a_stream_so_calibration_sees_the_state(tmp_path):
    planned = model_steps.check(recurrent_file(tmp_path), precision="int8")
    low, high = read_json(planned.reduced.ranges.path)["ranges"]["h"]
    assert low < -0.9 and high > 0.9
    stream = SampleSet(files=(tmp_path / "stream.npy",), limit=30, folder=tmp_path)
    samples = list(Samples(stream, read_json(planned.job.inputs.path)))
    assert [len(sample.inputs) for sample in samples[:10]] == [1, 2, 3, 4, 5, 6, 7, 8, 8, 8]
    (found,) = model_steps.compiled(planned)[0](samples[-1].inputs)
    np.testing.assert_allclose(
        found, Probe(onnx.load(planned.prepared.path))(samples[-1].inputs)[0], atol=0.1
    )


def test_a_bundle_is_checked_verified_and_run_in_steps(project):
    recurrent_file(project.folder / "models")
    np.save(project.folder / "x.npy", np.ones((1, 32), np.float32))
    common = ("target=host", "model=rnn")
    assert "on the sample, in 3 steps" in project.warm("host").scons("verify", *common).output
    answers = []
    for given in ("input=x.npy", "input=x.npy,x=x.npy"):
        project.scons("run", *common, given, "outputs=out")
        answers.append(np.load(project.folder / "out/rnn/0.npy"))
    assert not np.allclose(*answers)


def test_a_profile_shows_the_side_that_a_merged_decoder_takes(project):
    merged_file(project.folder / "models")
    output = (
        project.warm("host").scons("profile", "target=host", "model=merged", "check=0", "repeat=1").output
    )
    kernels = re.findall(r"\b\w*attention(?=_\d)", output)
    assert kernels == ["cache_attention"] * 2
