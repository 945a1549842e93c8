"""Weights that came quantised give ONNX Runtime's answers, in integer kernels, and stay small."""

import numpy as np
import onnx
import pytest

from compiler import harness, small_weights
from compiler.small_weights import Graph
from crossdeploy.compiler.codegen.weights_file import WeightsFile
from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.frontend.coverage import coverage_of
from crossdeploy.compiler.frontend.importer import import_model
from crossdeploy.config.dimensions import read_dimension
from crossdeploy.config.model import Signature
from crossdeploy.model.onnx.signature import apply_signature
from crossdeploy.model.onnx.simplify import simplify

CASES = (
    small_weights.block_products,
    pytest.param(small_weights.rarer_products, marks=pytest.mark.full),
    small_weights.lookups,
    small_weights.dynamic_products,
    small_weights.exact_sums,
)


def imported(graph, left_whole=()):
    model = onnx.ModelProto.FromString(graph.model().SerializeToString())
    named = any(dim.dim_param for item in graph.inputs for dim in item.type.tensor_type.shape.dim)
    dims = {"t": read_dimension({"max": 300, "typical": 40})} if named else {}
    apply_signature(model, Signature(dims=dims, file=None))
    module, refused = import_model(simplify(model, None, left_whole), {})
    assert not refused
    return module


def assert_same(graph, executable, tolerance=1e-3, **sizes):
    feed = graph.feed(**sizes)
    pairs = zip(harness.run(executable, feed), harness.reference(graph.model(), feed), strict=True)
    for ours, theirs in pairs:
        harness.assert_close([ours], [theirs], tolerance if theirs.dtype.kind == "f" else 0)


@pytest.mark.parametrize("case", CASES)
def test_at_open_sizes(case):
    graph = Graph()
    case(graph, "t")
    executable = pipeline.build(imported(graph), harness.target())
    for length in (1, 2, 13, 31):
        assert_same(graph, executable, t=length)


@pytest.mark.full
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("cpu", "rows"), [(None, 1), (None, 9), ("haswell", 7), ("x86-64", 3), ("nehalem", 3)]
)
def test_at_fixed_sizes_in_each_instruction_set(case, cpu, rows):
    graph = Graph(rows)
    case(graph, rows)
    assert_same(graph, pipeline.build(imported(graph), harness.target(cpu)))


@pytest.mark.parametrize("cpu", ["haswell", "x86-64"])
def test_pairs_of_16_bits_hold_the_largest_sums(cpu):
    graph = Graph()
    small_weights.n_bits(graph, (9,), 96, 40, zeros="packed", bias=True)
    small_weights.n_bits(graph, (9,), 512, 20, bits=8, block=256)
    graph.weights[-2].raw_data = b"\0" * 5120 + b"\xff" * 5120
    feed = graph.feed()
    feed["x0"][0, 40], feed["x0"][1], feed["x1"][:2] = np.nan, 0, [[1], [-1]]
    outputs = harness.run(pipeline.build(imported(graph), harness.target(cpu)), feed)
    first, second = harness.reference(graph.model(), feed)
    assert np.isnan(outputs[0][0]).all()
    harness.assert_close([outputs[0][1:], outputs[1]], [first[1:], second])


def test_activations_of_eight_bits_are_rounded_as_onnx_runtime_rounds_them():
    graph = Graph()
    small_weights.n_bits(graph, (7,), 128, 32, block=64, level=4)
    assert_same(graph, pipeline.build(imported(graph), harness.target()))


def test_no_product_is_left_to_generic_code():
    graph = Graph()
    for case in (small_weights.block_products, small_weights.dynamic_products):
        case(graph, 4)
    products = {n.name for n in graph.nodes if n.op_type in ("MatMulNBits", "MatMulInteger", "ConvInteger")}
    assert len(products) == 7
    assert not products & coverage_of(imported(graph)).reasons.keys()


@pytest.mark.parametrize("case", [small_weights.block_products, small_weights.lookups])
def test_another_compiler_gets_only_onnx_operators(case):
    graph = Graph()
    case(graph, 3)
    model = onnx.ModelProto.FromString(graph.model().SerializeToString())
    prepared, feed = simplify(model, None, ["float weights"]), graph.feed()
    assert not any(node.domain for node in prepared.graph.node)
    harness.assert_close(harness.reference(prepared, feed), harness.reference(graph.model(), feed))


def test_a_nan_reaches_its_own_row_and_zeros_stay_zeros():
    graph = Graph()
    small_weights.n_bits(graph, (3,), 64, 16, level=4)
    x = graph.feed()["x0"]
    x[0, 40], x[1] = np.nan, 0
    (y,) = harness.run(pipeline.build(imported(graph), harness.target()), {"x": x})
    assert np.isnan(y[0]).all()
    assert not y[1].any()
    assert np.isfinite(y[2]).all()


@pytest.mark.full
def test_more_rows_than_stay_in_the_cache():
    graph = Graph()
    small_weights.n_bits(graph, ("t",), 2048, 16)
    assert_same(graph, pipeline.build(imported(graph), harness.target()), t=251)


def test_a_tied_table_of_floats_is_stored_once(tmp_path):
    graph = Graph()
    table = graph.random.normal(size=(203, 24)).astype("float32")
    rows = graph.op("Gather", table, graph.input(1, "t", dtype="int64", below=len(table)))
    graph.output(graph.op("MatMul", graph.op("Relu", rows), table.T))
    assert_same(graph, pipeline.build(imported(graph), harness.target()), t=300)
    weights = WeightsFile(tmp_path / "weights")
    pipeline.build(imported(graph), harness.target(), weights=weights)
    assert table.nbytes <= weights.size < 1.3 * table.nbytes
