import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from crossdeploy.config.architectures import this_machine


def note(project, name):
    return json.loads((project.folder / "dist" / f"{name}.verify.json").read_text())


@pytest.mark.parametrize(
    ("target", "where"),
    [
        ("host", "this machine"),
        ("linux-arm64", "QEMU as cortex-a53"),
        ("android-arm64-portable", "QEMU as cortex-a53"),
    ],
)
def test_a_bundle_passes_where_its_board_runs(shared, target, where):
    assert (
        f"passed: {target}-tiny on {where}" in shared.scons("verify", f"target={target}", "model=tiny").output
    )
    verdict = note(shared, f"{target}-tiny")
    assert (verdict["status"], verdict["emulated"]) == ("passed", target != "host")
    assert verdict["models"]["tiny"]["largest_error"] < 1e-4
    assert verdict["loader"].endswith("files load with every symbol bound")


def test_without_a_model_the_programs_must_start(shared):
    assert "tvm_rpc listens" in shared.scons("verify", "target=linux-arm64").output


def test_no_device_is_not_run_and_not_a_success(user):
    result = user.scons("verify", "target=host", "model=tiny", "device=adb", env={"PATH": ""}, fails=True)
    assert "not run: host-tiny\n  why: there is no adb" in result.output
    assert note(user, "host-tiny")["status"] == "not run"


def test_a_device_of_another_kind_is_not_run(shared):
    target = "linux-x86_64" if this_machine() == "aarch64" else "linux-arm64"
    result = shared.scons("verify", f"target={target}", "device=local", fails=True)
    assert f"not run: {target}-runtime on this machine" in result.output


def test_a_mistyped_device_costs_no_build(project):
    result = project.scons("verify", "target=host", "model=tiny", "device=qemy", fails=True)
    assert "did you mean 'qemu'" in result.output
    assert not result.work


DAMAGE = """
import tarfile
import crossdeploy
from crossdeploy.workflows.device import verify

def damaged(plan, request, store, real=verify.verify_bundle):
    {damage}
    with tarfile.open(plan.archive, "w:gz") as archive:
        archive.add(plan.folder, plan.name)
    return real(plan, request, store)

verify.verify_bundle = damaged
Default(crossdeploy.environment().Bundle())
"""


def verify_damaged(project, damage, target="host"):
    """A build would mend the archive, so this changes it between the build and the run."""
    project.write("SConstruct", DAMAGE.format(damage=damage))
    return project.scons("verify", f"target={target}", "model=tiny", fails=True).output


def test_one_changed_weight_fails_with_the_largest_error(user):
    weights = {item.name: item for item in onnx.load(user.folder / "models/tiny.onnx").graph.initializer}
    bias = numpy_helper.to_array(weights["fc.bias"])[3]
    old, new = bias.tobytes(), np.float32(bias + 0.5).tobytes()
    change = f"so = plan.folder / 'models/tiny.so'; so.write_bytes(so.read_bytes().replace({old!r}, {new!r}))"
    output = verify_damaged(user, change)
    assert "failed: host-tiny" in output
    assert "largest error 0.5 in output 'output' at [0, 3]" in output


def test_a_bundle_that_does_not_load_fails(user):
    output = verify_damaged(user, "(plan.folder / 'lib/libtvm_runtime.so').unlink()")
    assert "failed: host-tiny" in output
    assert "libtvm_runtime.so: cannot open" in output


def test_a_program_that_verify_does_not_run_must_still_load(user):
    change = "f = plan.folder / 'bin/tvm_rpc'; f.write_bytes(f.read_bytes().replace(b'libtvm', b'libxyz'))"
    output = verify_damaged(user, change)
    assert "bin/tvm_rpc does not load on this machine" in output
    assert "libxyz_runtime.so is not found" in output


def test_a_library_of_the_boards_is_taken_from_its_sysroot_or_the_bundle_is_not_run(project, bundle):
    runtime = bundle("linux-arm64") / "lib/libtvm_runtime.so"
    leave_to_board = (
        "(plan.folder / 'lib/libtvm_runtime.so').unlink(); "
        "(plan.folder / 'manifest.json').write_text('{\"system_libraries\": [\"libtvm_runtime.so\"]}')"
    )
    output = verify_damaged(project, leave_to_board, "linux-arm64")
    assert "not run" in output
    assert "needs the board's libtvm_runtime.so" in output

    project.write("targets/lab.yaml", "extends: linux-arm64\nsysroot: {path: ../root}")
    shutil.copy(runtime, project.write("root/opt/runtime.so", ""))
    (project.folder / "root/usr/lib").mkdir(parents=True)
    (project.folder / "root/usr/lib/libtvm_runtime.so").symlink_to("/opt/runtime.so")
    assert "passed: lab-tiny" in project.scons("verify", "target=lab", "model=tiny").output
