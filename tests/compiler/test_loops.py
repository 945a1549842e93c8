"""Loops over open lengths, and branches whose sizes differ, give ONNX Runtime's answers."""

import numpy as np
import onnx
import pytest

from compiler import harness
from compiler.test_open_sizes import Compiled, ints
from crossdeploy.compiler.frontend.importer import import_model

MODELS = {
    "lstm": """(float[t, n, 5] x, float[2, n, 6] first, float[2, 24, 5] W, float[2, 24, 6] Wr,
        float[2, 48] Wb) => (float[] y, float[] last, float[] memory) {
        y, last, memory = LSTM<hidden_size = 6, direction = "bidirectional">(x, W, Wr, Wb, , first) }""",
    "gru with lengths": """(float[t, n, 5] x, int32[n] some, float[1, 18, 5] W, float[1, 18, 6] Wr)
        => (float[] y, float[] last) <int32 one = {1}> {
        s = Shape<end = 1>(x) most = Cast<to = 6>(s) more = Add(some, one) lengths = Min(more, most)
        y, last = GRU<hidden_size = 6, direction = "reverse">(x, W, Wr, , lengths) }""",
    "rnn with an open batch": """(float[7, n, 5] x, float[1, 6, 5] W, float[1, 6, 6] Wr) => (float[] y) {
        y = RNN<hidden_size = 6>(x, W, Wr) }""",
    "scan": """(float[n, 4] first, float[n, t, 4] x, float[4, 4] W) => (float[] last, float[] y) {
        bias = Cos(first)
        last, y = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], body = b (float[n, 4] s, float[n, 4] row) => (float[] next, float[] out) {
                m = MatMul(s, W) a = Add(m, row) next = Tanh(a) out = Add(next, bias) }> }""",
    "nested loops": f"""(float[t, 3] x, int64 count) => (float[] total, float[] y)
        <float[3] start = {{0, 0, 0}}, bool yes = {{1}}, int64 zero = {{0}}> {{
        s = Shape(x) length = Gather(s, zero)
        total, y = Loop(length, yes, start) <
            body = b (int64 i, bool c, float[3] sum) => (bool d, float[] next, float[] out) {{
            d = Identity(c) row = Gather(x, i) {ints("wide", 1, -1)} out = Reshape(sum, wide)
            next = Loop(count, yes, sum) <body = e (int64 j, bool f, float[3] v) => (bool g, float[] w) {{
                g = Identity(f) w = Add(v, row) }}> }}> }}""",
    "a loop that the data ends": """(float[n, 2] x) => (float[] all, float[] sums)
        <bool yes = {1}, float enough = {20}, int64 most = {9223372036854775807}> {
        all, sums = Loop(most, yes, x) <
            body = b (int64 i, bool c, float[?, 2] so_far) => (bool d, float[] more, float sum) {
            e = Exp(x) more = Concat<axis = 0>(so_far, e) sum = ReduceSum<keepdims = 0>(more)
            d = Less(sum, enough) }> }""",
    "branches of different sizes": f"""(float[t, 3] x) => (float[] y) <float zero = {{0}}> {{
        sum = ReduceSum<keepdims = 0>(x) c = Greater(sum, zero)
        r = If(c) <then_branch = a () => (float[] twice) {{ twice = Concat<axis = 0>(x, x) }},
            else_branch = b () => (float[] two) {{ {ints("rows", 0, -1)} two = Gather(x, rows) }}>
        y = Softmax<axis = 0>(r) }}""",
    "a branch that needs enough rows": f"""(float[t] x) => (float[] y) {{
        {ints("three", 3)} s = Shape(x) c = Less(s, three)
        y = If(c) <then_branch = a () => (float[] none) {{ none = ConstantOfShape(three) }},
            else_branch = b () => (float[] best) {{ best, where = TopK(x, three) }}> }}""",
    "frames of a signal that the data cuts": f"""(float[100] x, float[8] W) => (float[] y)
        <float low = {{-0.5}}, int64 hop = {{3}}> {{
        m = Greater(x, low) kept = Compress(x, m) {ints("front", 0)} u = Unsqueeze(kept, front)
        y = STFT(u, hop, W) }}""",
}


@pytest.mark.parametrize("name", MODELS)
def test_loops_and_branches_take_open_sizes(name):
    compiled = Compiled(MODELS[name])
    onnx.checker.check_model(compiled.prepared)
    assert len(compiled.prepared.graph.node) < 100
    compiled.check()


def test_a_long_loop_is_neither_unrolled_nor_deep():
    compiled = Compiled("""(float[100000, 1, 2] x, float[1, 2, 2] W, float[1, 2, 2] Wr) => (float[] y) {
        y = RNN<hidden_size = 2>(x, W, Wr) }""")
    feed = compiled.feed()
    np.testing.assert_allclose(compiled.run(feed)[0], harness.reference(compiled.model, feed)[0], atol=1e-3)


def test_fixed_sizes_stay_flat():
    compiled = Compiled("""(float[3, 1, 2] x, float[1, 2, 2] W, float[1, 2, 2] Wr) => (float[] y) {
        y = RNN<hidden_size = 2>(x, W, Wr) }""")
    assert "Loop" not in {node.op_type for node in compiled.prepared.graph.node}
    assert not import_model(compiled.prepared, {})[1]
