"""Which nodes run where. The parts of any graph, run in turn, must give the graph's own answer."""

import itertools

import numpy as np
import onnx
import pytest

from compiler.harness import prepared
from crossdeploy.backends.protocol import Boundary
from crossdeploy.backends.split.partition import partition, share_of
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.model.onnx.dataflow import Dataflow
from crossdeploy.model.onnx.runtime import open_session
from crossdeploy.workflows.reports.inspection import inspection
from support import model_steps
from support.models import detector, make_model, node, seeded, write_model

STRICT = Boundary(input_types=("float32",), output_types=("float32",), reduces_precision=True)


def random_graph(random):
    """Products, sums and detours through integers, on tensors of one shape."""
    names, nodes, weight = ["x", "y"], [], seeded(int(random.integers(1000)))
    weights = {"shared": weight(4, 4)}
    for at in range(int(random.integers(3, 30))):
        first, second = random.choice(names[-6:], 2)
        match random.integers(5):
            case 0:
                weights[f"w{at}"] = weight(4, 4)
                nodes.append(node("MatMul", f"{first} w{at}", f"t{at}"))
            case 1:
                nodes.append(node("MatMul", f"{first} shared", f"t{at}"))
            case 2:
                nodes.append(node("Cast", first, f"i{at}", to=onnx.TensorProto.INT32))
                nodes.append(node("Cast", f"i{at}", f"t{at}", to=onnx.TensorProto.FLOAT))
            case kind:
                nodes.append(node("Add" if kind == 3 else "Max", f"{first} {second}", f"t{at}"))
        names.append(f"t{at}")
    outputs = list(dict.fromkeys([names[-1], str(random.choice(names[2:]))]))
    return make_model(nodes, {"x": [3, 4], "y": [3, 4]}, outputs, weights)


@pytest.mark.parametrize("boundary", [Boundary(), STRICT])
def test_the_parts_of_random_graphs_compute_the_whole(boundary):
    for seed in range(60):
        random = np.random.default_rng(seed)
        flow = Dataflow(prepared(random_graph(random)))
        refused = {at: "no" for at in range(len(flow.nodes)) if random.random() < 0.2}
        parts, _ = partition(flow, refused, boundary)
        assert sorted(at for part in parts for at in part.nodes) == list(range(len(flow.nodes)))
        assert all(one.on_cpu != other.on_cpu for one, other in itertools.pairwise(parts))
        assert sum(share_of(flow, part.nodes) for part in parts) == pytest.approx(100)
        tensors = {name: random.normal(size=(3, 4)).astype(np.float32) * 3 for name in "xy"}
        expected = open_session(flow.model).run(None, tensors)
        for part in parts:
            inputs, outputs = flow.entering(part.nodes), flow.leaving(part.nodes)
            if not part.on_cpu:
                assert part.nodes.isdisjoint(refused)
                assert boundary != STRICT or set(map(flow.dtype, inputs + outputs)) == {"float32"}
            session = open_session(flow.extract(part.nodes, inputs, outputs))
            tensors |= zip(outputs, session.run(None, {name: tensors[name] for name in inputs}), strict=True)
        for name, array in zip(flow.outputs, expected, strict=True):
            np.testing.assert_array_equal(tensors[name], array, err_msg=f"seed {seed}")


def chain(folder, widths, settings):
    """The products m0, m1 and so on, each with its share of the work, and a Tanh after each."""
    nodes, weights, weight, last = [], {}, seeded(), "x"
    for at, shape in enumerate(itertools.pairwise(widths)):
        weights[f"w{at}"] = weight(*shape)
        nodes += [node("MatMul", f"{last} w{at}", f"m{at}"), node("Tanh", f"m{at}", f"t{at}")]
        last = f"t{at}"
    return write_model(folder, "chain", make_model(nodes, {"x": [1, widths[0]]}, [last], weights), settings)


def placed(file):
    plan = model_steps.check(file, backend="vulkan")
    return [
        (part["backend"], part["layers"])
        for part in read_json(plan.job.splits[0].path / "split.json")["parts"]
    ]


def test_a_gpu_takes_integer_convolutions_and_leaves_powers_of_integers(tmp_path):
    nodes = [node("ConvInteger", "x w", "sums"), node("Pow", "sums two", "y")]
    weights = {"w": np.ones((4, 3, 3, 3), np.uint8), "two": np.int32(2)}
    model = make_model(nodes, {"x": ([1, 3, 8, 8], np.uint8)}, ["y"], weights)
    assert placed(write_model(tmp_path, "sums", model)) == [("vulkan", ["sums"]), ("cpu", ["y"])]


def test_a_part_too_small_to_be_worth_its_copies_joins_the_cpu(tmp_path):
    assert placed(chain(tmp_path, [64, 64, 1, 1], "keep_on_cpu: [t1]")) == [
        ("vulkan", ["m0", "t0", "m1"]),
        ("cpu", ["t1", "m2", "t2"]),
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            "keep_on_cpu: [m0]",
            r"only 20.0% of chain's .* is 50:\s+on cpu, 80.0% .*'m0'\s+MatMul at 'm0': 'keep_on",
        ),
        ("keep_on_cpu: [t1]\nmin_accelerated: 100", "which 'min_accelerated: 100' forbids"),
        ("keep_on_cpu: ['*']\nmin_accelerated: 0", "none of chain would run on vulkan"),
        ("keep_on_cpu: [n0]", "'keep_on_cpu' names no layer with 'n0'"),
    ],
)
def test_an_accelerator_must_get_enough(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        placed(chain(tmp_path, [16, 8, 4], settings))


def test_inspect_shows_the_parts_of_a_detector(tmp_path):
    plan = model_steps.check(detector(tmp_path), backend="vulkan")
    text, builds = inspection(plan, plan.job.board)
    assert builds and "on vulkan, 100.0% of the multiply-adds" in text
    assert "NonMaxSuppression at 'indices': a GPU would run it in one work-item" in text


def test_what_a_gpu_takes_badly_stays_on_it_if_no_split_is_allowed(tmp_path):
    assert [backend for backend, _ in placed(detector(tmp_path, "min_accelerated: 100"))] == ["vulkan"]


def test_an_operator_that_the_cpu_lacks_too_is_named(tmp_path):
    model = make_model([node("Relu", "x", "r"), node("Odd", "r", "y", domain="mine")], {"x": [4]}, ["y"])
    with pytest.raises(UserError, match=r"mine\.Odd at 'y': there is no converter"):
        placed(write_model(tmp_path, "odd", model))
