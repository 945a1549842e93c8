"""Every kernel, in each instruction set, run under QEMU."""

import pytest

from compiler import cases
from support.models import write_model


@pytest.mark.parametrize(
    ("parent", "cpu"),
    [
        pytest.param("linux-arm64", "cortex-a76", marks=pytest.mark.ci),
        pytest.param("linux-arm64", "", marks=pytest.mark.full),
        pytest.param("linux-arm64", "cortex-a53", marks=pytest.mark.full),
        pytest.param("linux-armv7", "", marks=pytest.mark.full),
        pytest.param("linux-riscv64", "", marks=pytest.mark.full),
        pytest.param("linux-x86_64", "", marks=pytest.mark.full),
        pytest.param("linux-x86_64", "x86-64", marks=pytest.mark.full),
        pytest.param("linux-x86_64", "haswell", marks=pytest.mark.full),
    ],
)
def test_every_kernel_verifies(project, parent, cpu):
    project.warm(parent).write(
        "targets/board.yaml", f"extends: {parent}\n" + (f"cpu: {cpu}\n" if cpu else "")
    )
    write_model(project.folder / "models", "kernels", cases.together(cases.ALL, seed=3))
    assert "passed: board-kernels" in project.scons("verify", "target=board", "model=kernels").output
