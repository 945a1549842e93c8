"""Sizes and seeds through the Python module."""

import numpy as np
import pytest


def test_arrays_bring_their_shapes(cd, sized):
    model = cd.Model(sized / "sized.so")
    assert [axis.sizes for axis in model.input_axes("a")] == [(1, 2, 5), range(1, 100001)]
    assert model.input_axes("grid") == (("", range(2, 3), 2), ("g", range(4, 17, 4), 8))
    for t in (7, 1, 300):
        b, a = np.arange(t, dtype=np.float32), np.ones((2, t), np.float32)
        outputs = model.run({"a": a, "b": b, "past": [], "mask": b, "grid": np.ones((2, 4), np.float32)})
        np.testing.assert_array_equal(outputs["total"], a + b, strict=True)
        np.testing.assert_array_equal(outputs["masked"], b * b, strict=True)
    with pytest.raises(cd.Error, match="must be one of 1, 2, 5, not 3"):
        model.run({"a": np.ones((3, 300), np.float32)})
    with pytest.raises(cd.Error, match="t is 300 in input a and 2 in input b"):
        model.run({"b": [1, 2]})


def test_a_frame_is_fitted_to_the_chosen_shape(cd, sized):
    model = cd.Model(sized / "canvas.so")
    with pytest.raises(ValueError, match="cannot have the shape"):
        model.set_input_shape("x", [1, 3, 2**64 + 9, 5])
    model.set_input_shape("x", [1, 3, 9, 5])
    y = model.run({"x": cd.Frame(np.full((2, 2, 3), 7, np.uint8))})["y"]
    np.testing.assert_array_equal(y, np.full((1, 3, 9, 5), -7, np.float32), strict=True)


def test_a_seed_gives_one_series_of_runs(cd, sized):
    def series(model):
        return [model.run({"x": [0] * 20})["y"].tolist() for _ in range(2)]

    model = cd.Model(sized / "noise.so")
    first = series(model)
    assert first[0] != first[1] and list(model.inputs) == ["x"]
    model.set_seed(0)
    assert series(model) == first != series(cd.Model(sized / "noise.so", seed=2**64 - 1))
    with pytest.raises(ValueError, match="not -1"):
        model.set_seed(-1)
