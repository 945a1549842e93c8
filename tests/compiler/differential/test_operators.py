"""A slice of the differential run, and the cases that once showed a fault."""

import numpy as np
import onnx.parser
import pytest

from compiler.differential import cases, judging, pipeline
from compiler.differential.recipes import RECIPES
from crossdeploy.compiler.frontend.importer import supported_operators

# One case of each operator, so that opsets and types vary from one to the next, and a few graphs.
SLICE = [
    *(f"{operator}-{position % 8}" for position, operator in enumerate(sorted(RECIPES))),
    *(f"{kind}-{index}" for kind in (cases.GRAPH, cases.SELECTED) for index in range(6, 14)),
]
ONCE_WRONG = """AffineGrid-2 ArgMax-1 Cast-1 Celu-1 Max-5 MaxPool-17 NonZero-3 ReduceL1-0
    ReduceMean-1 Resize-18 RoiAlign-1 ScatterElements-6 ScatterND-7 Sign-12"""


@pytest.mark.ci
@pytest.mark.parametrize("name", SLICE)
def test_a_slice_of_the_long_run(name):
    result = judging.judge(name)
    assert result["outcome"] not in judging.FAULTS, result["detail"]
    assert result["outcome"] == "passed" or not result["runs"], result["detail"]


@pytest.mark.parametrize("name", ONCE_WRONG.split())
def test_cases_that_once_showed_a_fault(name):
    result = judging.judge(name)
    assert result["outcome"] == "passed", result["detail"]


def test_pad_takes_int32_axes_with_pads_from_the_data():
    """ONNX Runtime does not load this, though the standard allows it."""
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 20]> g (float[2, 5] x, int64[2] pads) => (float[a, b] y)
        <int32[1] axes = {-1}> { y = Pad(x, pads, , axes) }"""
    )
    x = np.arange(10, dtype=np.float32).reshape(2, 5)
    (y,), _ = pipeline.run(model, {"x": x, "pads": np.array([1, 2])})
    np.testing.assert_array_equal(y, np.pad(x, [(0, 0), (1, 2)]))


def test_every_operator_that_we_claim_has_a_recipe():
    assert supported_operators() == set(RECIPES)


def test_a_case_depends_only_on_its_name():
    first, second = (cases.draw("graph-3") for _ in range(2))
    assert first.model == second.model
    assert first.model != cases.draw("graph-4").model


def test_a_wrong_answer_is_noticed(monkeypatch):
    run = judging.pipeline.run
    monkeypatch.setattr(judging.pipeline, "run", lambda *given: ([run(*given)[0][0] * 1.002], ()))
    assert judging.judge("Conv-0")["outcome"] == "wrong"
