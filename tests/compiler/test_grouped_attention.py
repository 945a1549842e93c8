"""ONNX Runtime's GroupQueryAttention, and the kernel for attention over a cache."""

import numpy as np
import pytest

from compiler import harness
from support.models import make_model, node

HEADS, GROUPS, SIZE = 4, 2, 16
# The new tokens, the room in the past, where each sequence's last token is, and the total length.
SITUATIONS = {
    "prompt": (5, 0, [4, 4], 5),
    "padded prompt": (5, 0, [4, 2], 5),
    "token": (1, 6, [6, 3], 7),
    "later prompt": (3, 4, [6], 7),
    "shared buffer": (1, 9, [5, 2], 6),
}
OPTIONS = {
    "plain": {},
    "packed": {"scale": 0.4},
    "rotary": {"do_rotary": 1},
    "interleaved": {"do_rotary": 1, "rotary_interleaved": 1},
    "positions": {"do_rotary": 1},
    "window": {"local_window_size": 2, "softcap": 1.5},
    "both ways": {"causal": 0},
    "bias": {"smooth_softmax": 1},
    "sink": {},
}


def grouped(situation, option):
    (length, past, ends, total), random = SITUATIONS[situation], np.random.default_rng(0)
    batch, angles = len(ends), random.normal(size=(12, SIZE // 2)).astype(np.float32)
    shapes = {"q": (batch, length, (HEADS + 2 * GROUPS * (option == "packed")) * SIZE)}
    shapes |= dict.fromkeys("" if option == "packed" else "kv", (batch, length, GROUPS * SIZE))
    shapes |= dict.fromkeys(("past_k", "past_v") if past else (), (batch, GROUPS, past, SIZE))
    shapes |= {"bias": {"bias": (1, HEADS, length, total)}, "sink": {"sink": (HEADS,)}}.get(option, {})
    feed = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    feed["ends"], constants = np.int32(ends), {"total": np.int32(total)}
    if "do_rotary" in OPTIONS[option]:
        constants |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    if option == "positions":
        feed["positions"] = random.integers(0, 7, (batch, length))
    names = ["q", "k", "v", "past_k", "past_v", "ends", "total", "cos", "sin", "positions", "bias", "sink"]
    operands = " ".join(name if name in feed | constants else "-" for name in names)
    settings = {"domain": "com.microsoft", "num_heads": HEADS, "kv_num_heads": GROUPS, **OPTIONS[option]}
    nodes = [node("GroupQueryAttention", operands, "y new_k new_v", **settings)]
    inputs = {name: (array.shape, array.dtype) for name, array in feed.items()}
    return make_model(nodes, inputs, ["y", "new_k", "new_v"], constants), feed


def assert_same(ours, theirs, situation):
    """Nothing is promised for padding."""
    length, _, ends, _ = SITUATIONS[situation]
    assert [x.shape for x in ours] == [x.shape for x in theirs]
    for row, end in enumerate(ends):
        parts = [
            [y[row, : min(length, end + 1)], k[row, :, : end + 1], v[row, :, : end + 1]]
            for y, k, v in (ours, theirs)
        ]
        harness.assert_close(*parts)


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("situation", SITUATIONS)
def test_rewrite(situation, option):
    model, feed = grouped(situation, option)
    prepared = harness.prepared(model)
    assert not any(each.domain for each in prepared.graph.node)
    assert_same(harness.reference(prepared, feed), harness.reference(model, feed), situation)


def test_compiled():
    model, feed = grouped("token", "rotary")
    assert_same(harness.run(harness.build(model), feed), harness.reference(model, feed), "token")


@pytest.mark.parametrize(
    ("rows", "keys", "size", "cpu"), [(1, 3, 8, None), (2, 300, 24, "x86-64"), (50, 70, 7, None)]
)
def test_keys_are_read_where_they_lie(rows, keys, size, cpu):
    nodes = [
        node("Transpose", "k", "turned", perm=[0, 2, 1]),
        node("Div", "turned three", "scaled"),
        node("MatMul", "q scaled", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    shapes, random = (
        {"q": [3, rows, size], "k": [3, keys, size], "v": [3, keys, 21]},
        np.random.default_rng(0),
    )
    model = make_model(nodes, shapes, ["y"], {"three": np.float32(3)})
    feed = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    executable = harness.build(model, cpu)
    assert "cache_attention" in executable.as_text()
    harness.assert_close(harness.run(executable, feed), harness.reference(model, feed))
