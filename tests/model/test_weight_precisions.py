"""int8-weights and int4-weights: what is rounded, how well, and what the gate makes of it."""

import json
import re

import numpy as np
import onnx
import pytest

from compiler import harness
from compiler.small_weights import Graph
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy.arrays import load_arrays
from crossdeploy.model.accuracy.metrics import cosine
from crossdeploy.model.onnx.blocks import unpack_bits
from crossdeploy.model.precision.rounding import to_blocks
from crossdeploy.workflows.model import perplexity
from support import model_steps
from support.models import write_model

WORDS, WIDTH = 200, 48
OPEN = "dims: {t: {max: 12}}\ninputs: {x0: {range: [0, 199]}}\n"
CACHED = "dims: {t: {max: 12}, p: {min: 0, max: 40}}\nstate: {x1: present}\n"


def weight(g, *shape):
    return (g.random.normal(size=shape) / shape[0] ** 0.5).astype("float32")


def language_model(broken=False, cached=False, causal=True):
    """Each position sees the sum of those up to it. With `broken`, a layer cannot be rounded."""
    g = Graph()
    table = g.random.normal(size=(WORDS, WIDTH)).astype("float32") / 2
    table[:, ::16] = 0
    x = g.op("Gather", table, g.input(1, "t", dtype="int64"))
    seen = g.op("CumSum", x, np.int64(1), reverse=int(not causal))
    if cached:
        past = g.input(1, "p", WIDTH)
        seen = g.op("Add", seen, g.op("ReduceSum", past, np.array([1])))
        g.op("Concat", past, x, axis=1)
        g.nodes[-1].output[0] = "present"
    first = weight(g, WIDTH, 64)
    first[::16] = 1000 * broken  # they meet only zeros
    hidden = g.op("MatMul", g.op("Tanh", seen), first)
    g.nodes[-1].name = "first"
    g.op("MatMul", g.op("MatMul", g.op("Relu", hidden), 2 * weight(g, 64, WIDTH)), table.T)
    g.nodes[-1].output[0] = "logits"
    g.output("logits", *["present"] * cached)
    return g.model()


def planned(folder, model, settings, precision="int4-weights"):
    return model_steps.check(write_model(folder, "net", model, settings), precision=precision)


def bits_of(plan):
    nodes = onnx.load(plan.reduced.graph.path).graph.node
    return [item.i for node in nodes for item in node.attribute if item.name == "bits"]


def measured_perplexity(plan):
    result = perplexity.plan_perplexity(plan)
    model_steps.run(result.step)
    return read_json(result.path)


@pytest.mark.parametrize(("bits", "most"), [(4, 0.085), (8, 0.006)])
@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_rounding_loses_little_at_any_scale(bits, most, size):
    matrix = (np.random.default_rng(0).normal(size=(50, 96)) * size).astype("float32")
    matrix[3] = 0
    blocks = to_blocks(matrix, bits)
    values = (unpack_bits(blocks.codes, bits) - np.float32(blocks.middle)) * blocks.scales[..., None]
    assert np.linalg.norm(values.reshape(matrix.shape) - matrix) < most * np.linalg.norm(matrix)
    assert not values[3].any()


def test_every_form_of_layer_is_rounded(tmp_path):
    g = Graph()
    g.output(
        g.op(
            "Gemm",
            g.input(40, "t"),
            weight(g, 24, 40),
            weight(g, 24),
            transA=1,
            transB=1,
            alpha=2.0,
            beta=0.5,
        )
    )
    g.output(g.op("MatMul", g.input("t", 32, dtype="float16"), weight(g, 32, 16).astype("float16")))
    g.output(g.op("MatMul", g.input(2, "t", 32), g.op("Cast", weight(g, 32, 16).astype("float16"), to=1)))
    g.output(g.op("Gather", weight(g, 30, 20), g.input("t", dtype="int32", below=30)))
    cosines = np.cos(np.arange(30)[:, None] * 0.5 ** np.arange(16)).astype("float32")
    g.output(g.op("Gather", cosines, g.inputs[-1].name))  # which stay as they are
    plan, feed = planned(tmp_path, g.model(), "dims: {t: {max: 9}}", "int8-weights"), g.feed(t=7)
    assert bits_of(plan) == [8] * 4
    found = model_steps.compiled(plan)[0](list(feed.values()))
    for ours, theirs in zip(found, harness.reference(g.model(), feed), strict=True):
        assert ours.dtype == theirs.dtype
        assert np.linalg.norm(ours - theirs) < 0.015 * np.linalg.norm(theirs)


def test_the_vocabulary_keeps_eight_bits_and_pinned_layers_stay_float(tmp_path):
    assert bits_of(planned(tmp_path / "all", language_model(), OPEN)) == [8, 4, 4, 8]
    assert bits_of(planned(tmp_path / "some", language_model(), OPEN + "keep_float: [first]")) == [8, 4, 8]


def test_code_that_departs_from_the_rounded_graph_fails_even_within_the_limit(tmp_path):
    plan = planned(tmp_path, language_model(), OPEN)
    (right,) = model_steps.compiled(plan)[0](load_arrays(plan.sample.path))
    assert model_steps.verdict_on(plan, [right]).passed
    wrong = (right + np.random.default_rng(0).normal(size=right.shape) * 0.25 * right.std()).astype("float32")
    assert cosine(load_arrays(plan.reference.path)[0], wrong) > 0.9
    verdict = model_steps.verdict_on(plan, [wrong])
    assert not verdict.passed
    assert "against the quantised graph" in verdict.summary


@pytest.mark.parametrize(
    ("settings", "cached", "context"),
    [
        (OPEN, False, 12),
        pytest.param("dims: {t: 12}\n", False, 12, marks=pytest.mark.full),
        pytest.param(CACHED, True, 40, marks=pytest.mark.full),
        (CACHED + "last_position: logits\n", True, 40),
    ],
)
def test_perplexity_is_that_of_the_given_tokens_however_the_model_takes_them(
    tmp_path, settings, cached, context
):
    tokens = np.random.default_rng(1).integers(0, WORDS, context)
    (tmp_path / "tokens.txt").write_text(json.dumps(tokens.tolist()))
    plan = planned(
        tmp_path, language_model(cached=cached), settings + "accuracy: {tokens: tokens.txt}", "int8-weights"
    )
    (scores,) = harness.reference(language_model(), {"x0": tokens[None]})
    logs = scores[0] - np.log(np.exp(scores[0]).sum(1, keepdims=True))
    expected = np.exp(-logs[range(context - 1), tokens[1:]].mean())
    found = measured_perplexity(plan)
    ours, theirs = map(float, re.match(r"perplexity (\S+) against (\S+)", found["summary"]).groups())
    assert theirs == pytest.approx(expected, rel=1e-3)
    assert ours == pytest.approx(expected, rel=0.03)
    assert not found["missed"]


def test_with_no_text_a_language_model_is_judged_on_its_own(tmp_path):
    assert not measured_perplexity(planned(tmp_path / "good", language_model(), OPEN))["missed"]
    assert measured_perplexity(planned(tmp_path / "bad", language_model(broken=True), OPEN))["missed"]
    assert measured_perplexity(planned(tmp_path / "other", language_model(causal=False), OPEN)) is None


@pytest.mark.parametrize(
    ("content", "causal", "message"),
    [
        ("1 2 200", True, "knows only 0 to 199"),
        ("some words", True, "cannot read token numbers"),
        pytest.param("7", True, "at least two tokens", marks=pytest.mark.full),
        pytest.param("1 2 3", False, "depend on later tokens", marks=pytest.mark.full),
    ],
)
def test_tokens_that_cannot_be_measured(tmp_path, content, causal, message):
    (tmp_path / "tokens.txt").write_text(content)
    with pytest.raises(UserError, match=message):
        measured_perplexity(
            planned(tmp_path, language_model(causal=causal), OPEN + "accuracy: {tokens: tokens.txt}")
        )


@pytest.mark.ci
def test_the_gate_names_a_layer_that_cannot_be_rounded_and_measures_text(project):
    folder = project.warm("host").folder / "models"
    vocabulary = {f"w{n}": n for n in range(WORDS)}
    tokenizer = {
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
        "pre_tokenizer": {"type": "Whitespace"},
    }
    project.write("models/tokenizer.json", json.dumps(tokenizer))
    project.write("models/text.txt", "\ufeffw5 w17 w3\r\nw150 w9 w9 w42")
    write_model(
        folder,
        "net",
        language_model(broken=True),
        OPEN + "accuracy: {text: text.txt}\nprecision: int4-weights",
    )
    output = project.scons("target=host", "model=net", fails=True).output
    assert 'keep_float: ["first"]' in output
    assert "precision=int8-weights" in output
    project.write("models/pinned.yaml", "extends: net\nkeep_float: [first]")
    output = project.scons("target=host", "model=pinned").output
    assert re.search(r"checked: pinned at int4-weights: perplexity .* on 6 tokens of text.txt", output)
