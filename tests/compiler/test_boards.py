"""Every kernel, in each instruction set, run under QEMU."""

import pytest

from compiler import cases, small_weights
from support.models import write_model

ARM_AND_RISCV = [
    pytest.param("linux-arm64", "cortex-a76", marks=pytest.mark.ci),
    pytest.param("linux-arm64", "", marks=pytest.mark.full),
    pytest.param("linux-arm64", "cortex-a53", marks=pytest.mark.full),
    pytest.param("linux-armv7", "", marks=pytest.mark.full),
    pytest.param("linux-riscv64", "", marks=pytest.mark.full),
]
X86 = [pytest.param("linux-x86_64", cpu, marks=pytest.mark.full) for cpu in ("", "x86-64", "haswell")]


def verify(project, parent, cpu, name, model):
    """Return what `verify` prints for the model, on a board with this CPU."""
    project.warm(parent).write(
        "targets/board.yaml", f"extends: {parent}\n" + (f"cpu: {cpu}\n" if cpu else "")
    )
    write_model(project.folder / "models", name, model)
    return project.scons("verify", "target=board", f"model={name}").output


@pytest.mark.parametrize(("parent", "cpu"), [*ARM_AND_RISCV, *X86])
def test_every_kernel_verifies(project, parent, cpu):
    output = verify(project, parent, cpu, "kernels", cases.together(cases.ALL, seed=3))
    assert "passed: board-kernels" in output


@pytest.mark.parametrize(("parent", "cpu"), ARM_AND_RISCV)
def test_weights_that_came_quantised_verify(project, parent, cpu):
    graph = small_weights.Graph()
    for case in (small_weights.block_products, small_weights.lookups, small_weights.dynamic_products):
        case(graph, 9)
    output = verify(project, parent, cpu, "small", graph.model())
    # A model that came quantised may pass on its cosine alone, and is then not described in this way.
    assert "checked: small: largest error" in output
    assert "passed: board-small" in output
