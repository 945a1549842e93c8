"""A slice of the differential run, and the cases that once showed a fault."""

from crossdeploy.compiler.frontend.importer import supported_operators
from differential import cases, judging
from differential.recipes import RECIPES


def assert_passes(name):
    result = judging.judge(name)
    assert result["outcome"] == "passed", f"{name}: {result}"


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
