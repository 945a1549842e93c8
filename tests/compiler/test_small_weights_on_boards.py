"""The integer kernels in each instruction set, run under QEMU."""

import pytest

from compiler import small_weights
from support.models import write_model


@pytest.mark.parametrize(
    ("parent", "cpu"),
    [
        pytest.param("linux-arm64", "cortex-a76", marks=pytest.mark.ci),
        pytest.param("linux-arm64", "", marks=pytest.mark.full),
        pytest.param("linux-arm64", "cortex-a53", marks=pytest.mark.full),
        pytest.param("linux-armv7", "", marks=pytest.mark.full),
        pytest.param("linux-riscv64", "", marks=pytest.mark.full),
    ],
)
def test_weights_that_came_quantised_verify(project, parent, cpu):
    project.warm(parent).write(
        "targets/board.yaml", f"extends: {parent}\n" + (f"cpu: {cpu}\n" if cpu else "")
    )
    graph = small_weights.Graph()
    for case in (small_weights.block_products, small_weights.lookups, small_weights.dynamic_products):
        case(graph, 9)
    write_model(project.folder / "models", "small", graph.model())
    output = project.scons("verify", "target=board", "model=small").output
    # A model that came quantised may pass on its cosine alone, and is then not described in this way.
    assert "checked: small: largest error" in output
    assert "passed: board-small" in output
