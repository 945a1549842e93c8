"""A back end may ask for operators as the model has them."""

import onnx

from crossdeploy.backends.cpu import BACKEND
from support import model_steps
from support.models import detector


def operators(planned):
    model_steps.run(planned.prepared.step)
    return {node.op_type for node in onnx.load(planned.prepared.path).graph.node}


def test_an_operator_that_is_wanted_whole_is_not_rewritten(tmp_path, monkeypatch):
    file = detector(tmp_path)
    usual = model_steps.plan(file)
    monkeypatch.setattr(BACKEND, "left_whole", frozenset(["ConvTranspose"]))
    whole = model_steps.plan(file)
    assert "ConvTranspose" in operators(whole) - operators(usual)
    assert whole.prepared.path != usual.prepared.path
