"""An If runs only the branch that is taken."""

import numpy as np
import onnx.parser
import pytest

from compiler import harness

MODEL = """<ir_version: 8, opset_import: ["": 17]>
    g (float[4, 4] x, int64 i) => (float[] y, float[] z)
        <int64 four = {4}, int64 two = {2}, int64 zero = {0}> {
        inside = Less(i, four)
        y, z = If(inside) <
            then_branch = a () => (float[] row, float[] square) { row = Gather(x, i) square = MatMul(x, x) },
            else_branch = b () => (float[] other, float[] same) {
                j = Sub(i, four)
                near = Less(j, two)
                other = If(near) <
                    then_branch = c () => (float[] next) { next = Gather(x, j) },
                    else_branch = d () => (float[] first) { first = Gather(x, zero) }>
                same = Neg(x)
            }>
    }"""


def test_an_index_is_an_error_only_in_the_branch_that_is_taken():
    model = onnx.parser.parse_model(MODEL)
    executable, x = harness.build(model), np.arange(16, dtype="float32").reshape(4, 4)
    for index in (-4, 3, 5, 99):
        feed = {"x": x, "i": np.array(index)}
        harness.assert_close(harness.run(executable, feed), harness.reference(model, feed))
    with pytest.raises(ValueError, match="the index -5 is out of range"):
        harness.run(executable, {"x": x, "i": np.array(-5)})
