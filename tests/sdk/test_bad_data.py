"""Data that ONNX calls an error, given to a bundle's own runtime."""

import numpy as np
import onnxruntime
import pytest

from compiler.bad_data import CASES
from runtime.sized_models import guarded_model


def test_each_error_names_its_node_and_the_handle_stays_usable(cd, bundle, tmp_path):
    model = cd.Model(bundle("host", str(guarded_model(tmp_path))) / "models/guarded.so")
    good = {
        f"c{index}_{name}": array
        for index, case in enumerate(CASES)
        for name, array in case.feed(case.good).items()
    }
    for index, case in enumerate(CASES):
        reference = onnxruntime.InferenceSession(case.model.SerializeToString())
        (expected,) = reference.run(["y"], case.feed(case.good))
        for bad, message in case.bad:
            with pytest.raises(cd.Error, match=f"node 'c{index}_under test': .*{message}") as failure:
                model.run(good | {f"c{index}_n": case.feed(bad)["n"]})
            assert failure.value.status == cd.Status.RUN
            np.testing.assert_allclose(model.run(good)[f"c{index}_y"], expected, rtol=1e-4, strict=True)
