"""Data that ONNX calls an error ends the run with a message, and the model stays usable."""

import numpy as np
import onnx
import pytest
import tvm
from tvm import relax

from compiler import harness
from compiler.bad_data import CASES, parse
from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.frontend.loading import stage_writer, to_relax
from crossdeploy.model.prepare import simplify


def relax_of(model, folder):
    onnx.save(simplify(onnx.ModelProto.FromString(model.SerializeToString()), "test"), folder / "m.onnx")
    return to_relax(folder / "m.onnx", {}, (), stage_writer(None))[0]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_bad_data_is_an_error_and_the_next_run_is_right(case, tmp_path):
    executable = pipeline.build(relax_of(case.model, tmp_path), harness.target())
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    for bad, message in case.bad:
        with pytest.raises(ValueError, match=f"node 'under test': .*{message}"):
            main(*map(tvm.runtime.tensor, case.feed(bad).values()))
        feed = case.feed(case.good)
        result = main(*map(tvm.runtime.tensor, feed.values()))
        result = result if isinstance(result, tvm.runtime.Tensor) else result[0]
        harness.assert_close([result.numpy()], harness.reference(case.model, feed)[:1])


@pytest.mark.parametrize(
    ("indices", "guarded"),
    [
        ("i = ArgMax<axis = 1>(x)", False),
        ("k = Constant<value_ints = [2]>() v, i = TopK(x, k)", False),
        ("a = Constant<value_int = 0>() b = Constant<value_int = 3>() i = Clip(n, a, b)", False),
        ("a = Constant<value_int = 0>() b = Constant<value_int = 4>() i = Clip(n, a, b)", True),
        ("a = Constant<value_int = 4>() i = Mod(n, a)", False),
        ("a = Constant<value_int = 4>() i = Mod<fmod = 1>(n, a)", True),
        ("a = Constant<value_int = 1>() m = ArgMax<axis = 1>(x) i = Add(m, a)", True),
    ],
)
def test_there_is_no_guard_where_the_range_is_proved(indices, guarded, tmp_path):
    model = parse("float[4, 4] x, int64[2] n", "float[]", f"{indices} y = Gather(x, i)")
    assert ("crossdeploy.guard" in relax_of(model, tmp_path)["main"].script()) == guarded


@pytest.mark.parametrize(("operator", "expected"), [("Div", [-(2**31), -7, -3]), ("Mod", [0, 0, 1])])
def test_the_least_integer_over_minus_one_wraps_round(operator, expected, tmp_path):
    model = parse("int32[3] x, int32[3] n", "int32[]", f"y = {operator}(x, n)")
    feed = {"x": np.int32([-(2**31), 7, -7]), "n": np.int32([-1, -1, 2])}
    (result,) = harness.run(pipeline.build(relax_of(model, tmp_path), harness.target()), feed)
    assert result.tolist() == expected
