"""QEMU is the board's CPU, and sees only the board's libraries."""

import shutil
import signal
import subprocess
import sys

import pytest

from crossdeploy.config.architectures import ARCHITECTURES, cpu_names, this_machine
from crossdeploy.config.cpu_features import features_by_cpu, needed_features, tracked_features
from crossdeploy.core.errors import Unavailable
from crossdeploy.device.connect import open_device
from crossdeploy.device.emulator import emulated_cpu, find_emulator


@pytest.mark.parametrize("arch", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_the_table_of_features_is_llvms(arch):
    from tvm.target import Target, codegen

    triple = f"{arch.llvm_arch}-{arch.gnu_triple.partition('-')[2]}"
    targets = {
        name: Target({"kind": "llvm", "mtriple": triple, "mcpu": name}) for name in cpu_names(arch.name)
    }
    assert features_by_cpu(arch.name) == {
        name: set(map(str, codegen.llvm_get_cpu_features(target))) & tracked_features(arch.name)
        for name, target in targets.items()
    }


@pytest.mark.parametrize(
    ("cpu", "option", "note"),
    [
        ("cortex-a72", "cortex-a72", ""),
        ("cortex-a73", "cortex-a72", "has the same instructions"),
        ("cortex-x2\ncpu_features: [+sve, +sve2]", "cortex-a710", "has the same instructions"),
        ("cortex-a710", "cortex-a710", "also has sve, sve2"),
        ("apple-m4\ncpu_features: [+sme]", "max", "every instruction"),
    ],
)
def test_the_nearest_cpu_stands_in_and_says_so(board_from, device_store, cpu, option, note):
    board = board_from(f"extends: linux-arm64\ncpu: {cpu}")
    chosen = emulated_cpu(find_emulator(device_store, board.arch), board.cpu)
    assert (chosen.option, bool(chosen.note)) == (option, bool(note))
    assert note in chosen.note


@pytest.mark.parametrize("added", [[], ["sve", "sve2"]])
def test_a_model_needs_sve_only_if_its_board_asks_for_it(board_from, added):
    from crossdeploy.compiler.codegen.llvm import cpu_features, llvm_target

    cpu = board_from(f"extends: linux-arm64\ncpu: cortex-x4\ncpu_features: {[f'+{n}' for n in added]}").cpu
    compiled_for = set(cpu_features(llvm_target(cpu))) & tracked_features("aarch64")
    assert compiled_for == needed_features(cpu) >= {"dotprod", "i8mm", "fullfp16"}
    assert sorted(name for name in compiled_for if name.startswith("sve")) == added


def test_a_bionic_board_has_nothing_to_run_on(board_from, device_store):
    with pytest.raises(Unavailable, match="only a phone"):
        open_device("", board_from("extends: android-arm64"), device_store)


@pytest.mark.ci
@pytest.mark.parametrize(
    ("arch", "cpu", "instruction", "runs"),
    [
        ("aarch64", "cortex-a72", ".inst 0x4e809400", False),  # sdot
        ("aarch64", "cortex-a77", ".inst 0x4e809400", True),
        ("armv7", "cortex-a9", ".inst 0xe710f010", False),  # sdiv
        ("armv7", "cortex-a17", ".inst 0xe710f010", True),
        ("riscv64", "sifive-u74", ".word 0x20a52533", False),  # sh1add
        ("riscv64", "sifive-x280", ".word 0x20a52533", True),
        ("x86_64", "x86-64-v2", "vpaddd %ymm0, %ymm0, %ymm0", False),
        ("x86_64", "x86-64-v3", "vpaddd %ymm0, %ymm0, %ymm0", True),
    ],
)
def test_an_instruction_runs_only_if_the_cpu_has_it(
    board_from, device_store, tmp_path, arch, cpu, instruction, runs
):
    leave = {
        "aarch64": "mov x0, 0; mov x8, 93; svc 0",
        "armv7": "mov r0, #0; mov r7, #1; svc 0",
        "riscv64": "li a0, 0; li a7, 93; ecall",
        "x86_64": "xor %edi, %edi; mov $60, %eax; syscall",
    }
    board = board_from(
        f"os: linux\narch: {arch}\ncpu: {cpu}\nlibc: {{kind: glibc, version: 2.28, bundled: true}}"
    )
    (tmp_path / "program.s").write_text(f".globl _start\n_start: {instruction}; {leave[arch]}\n")
    assemble = [sys.executable, "-m", "ziglang", "cc", "-target", board.arch.gnu_triple, "-nostdlib"]
    subprocess.run([*assemble, "program.s", "-o", "program"], cwd=tmp_path, check=True)
    qemu = open_device("qemu", board, device_store)
    result = qemu.run([*qemu.prefix, str(tmp_path / "program")], timeout=60)
    assert result.returncode == (0 if runs else 128 + signal.SIGILL)


@pytest.mark.ci
def test_this_machines_libraries_are_hidden_from_the_emulated_board(board_from, device_store):
    board = board_from(f"os: linux\narch: {this_machine()}\nlibc: {{kind: glibc, version: 2.28}}")
    qemu = open_device("qemu", board, device_store)
    result = qemu.run([*qemu.prefix, shutil.which("ssh"), "-V"], timeout=60)
    assert "cannot open shared object file" in result.stderr
