"""A model file that cuts the graph at its start."""

import pytest

from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from support import model_steps
from support.models import make_model, node, write_model


def cut(folder, settings, first="Abs", **attributes):
    nodes = [
        node(first, "x", "a", **attributes),
        node("Split", "a", "left right", axis=1),
        node("Neg", "left", "b", name="negate"),
        node("Add", "b right", "y"),
    ]
    return write_model(folder, "net", make_model(nodes, {"x": ["n", 6]}, ["y"]), settings)


@pytest.mark.parametrize(
    ("settings", "inputs"),
    [
        ("dims: {n: {max: 9, typical: 2}}\ninputs: {a: {}}", {"a": [2, 6]}),
        ("dims: {n: 3}\ninputs: {left: {}}", {"x": [3, 6], "left": [3, 3]}),
        ("inputs: {left: {shape: [5, 3]}}\noutputs: [b]", {"left": [5, 3]}),
    ],
)
def test_a_tensor_becomes_an_input(tmp_path, settings, inputs):
    file = cut(tmp_path, settings)
    model_steps.assert_agrees(file)
    assert {
        item["name"]: item["shape"] for item in read_json(model_steps.plan(file).job.inputs.path)
    } == inputs


def test_an_operator_that_nobody_knows_is_cut_off(tmp_path):
    (found,) = model_steps.assert_agrees(
        cut(tmp_path, "inputs: {a: {shape: [2, 6]}}", "Decode", domain="acme")
    )
    assert found.shape == (2, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("inputs: {y: {}}", "'y' is an output"),
        ("inputs: {negate: {}}", "that is a node; its output is 'b'"),
        ("inputs: {left: {}, b: {}}", "no output depends on 'left'"),
    ],
)
def test_mistakes(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        model_steps.check(cut(tmp_path, f"dims: {{n: 1}}\n{settings}"))
