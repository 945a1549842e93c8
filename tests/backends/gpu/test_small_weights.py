"""A GPU has no integer kernels, and computes the same layers in other ways."""

import pytest

from backends.gpu import harness
from compiler import small_weights
from compiler.harness import assert_close, reference
from crossdeploy.compiler.gpu.limits import Gpu


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(small_weights.block_products, marks=pytest.mark.ci),
        *(
            pytest.param(case, marks=pytest.mark.full)
            for case in (
                small_weights.rarer_products,
                small_weights.lookups,
                small_weights.dynamic_products,
                small_weights.exact_sums,
            )
        ),
    ],
)
def test_weights_that_came_quantised(runtime, api, tmp_path, case):
    graph = small_weights.Graph()
    case(graph, 3)
    model, feed = graph.model(), graph.feed()
    assert_close(harness.run(runtime, model, feed, Gpu(api=api), tmp_path), reference(model, feed))
