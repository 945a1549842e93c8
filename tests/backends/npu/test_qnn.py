"""The QNN back end, with Qualcomm's real compiler, emulator and libraries."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from backends.npu.networks import recurrent, unet
from backends.npu.vendors import gated, open_twice, real_photos, write_board
from crossdeploy.backends.npu.qnn import libraries
from crossdeploy.backends.registry import find_backend
from crossdeploy.core.digests import file_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import files_under, read_json
from crossdeploy.core.locations import home
from crossdeploy.model.onnx.runtime import open_session
from crossdeploy.model.operators import read_verdicts
from crossdeploy.provision import licenses
from support import model_steps
from support.downloads import store
from support.fake_ndk import make_ndk
from support.miniature import miniature
from support.models import detector, make_model, node, photos, seeded, tiny_classifier, write_model

QNN = ("backend=qnn", "accept_licenses=qnn")
ci, full = pytest.mark.ci, pytest.mark.full


@pytest.fixture
def accepted():
    licenses.accept(home(), "qnn")


@ci
def test_model_run_on_this_machine(project):
    words = ("target=host", "model=tiny", "precision=fp16", *QNN)
    output = project.warm("host").scons("verify", *words, "device=local").output
    assert "passed: host-tiny-qnn-fp16 on this machine" in output and "no licence text" not in output
    folder = project.folder / "dist/host-tiny-qnn-fp16"
    done = subprocess.run([folder / "bin/model_run"], env={}, capture_output=True, text=True, check=True)
    assert "Qualcomm's emulator: it runs on the CPU" in done.stderr
    theirs = Path(libraries.compiler(store(), None))
    assert file_digest(folder / "lib/libQnnSystem.so") == file_digest(theirs / "libQnnSystem.so")
    open_twice(folder)


@ci
def test_the_board_passes_the_audit_and_the_gate(project):
    photos(project.warm("linux-arm64").folder / "photos", 20)
    output = project.scons("verify", "target=qcs6490", "model=tiny", "calibration=photos", *QNN).output
    assert "passed: qcs6490-tiny-qnn-int8 on Qualcomm's emulator" in output
    folder = project.folder / "dist/qcs6490-tiny-qnn-int8"
    expected = {"lib/libQnnHtpV68Stub.so", "lib/libQnnHtpV68Skel.so", "licenses/qnn/Qualcomm_LICENSE.pdf"}
    assert expected <= set(files_under(folder))
    assert "libcdsprpc.so" in read_json(folder / "manifest.json")["system_libraries"]
    compiled = onnx.load(folder / "models/tiny.qnn/model.onnx").graph.node
    assert [each.op_type for each in compiled] == ["EPContext"]


@full
def test_a_detector_in_several_parts_runs_on_this_machine(project):
    detector(project.warm("host").folder / "models", "keep_on_cpu: coarse\nmin_accelerated: 10\n")
    output = project.scons(
        "verify", "target=host", "model=detector", "precision=fp16", *QNN, "device=local"
    ).output
    assert "passed: host-detector-qnn-fp16 on this machine" in output
    assert len(list(project.folder.glob("dist/host-detector-qnn-fp16/models/*.qnn"))) == 2


def test_the_licence_comes_before_any_download(project, tmp_path):
    env, words = {"CROSSDEPLOY_HOME": str(tmp_path / "home")}, ("target=qcs6490", "model=tiny", "backend=qnn")
    assert "accept_licenses=qnn" in project.scons(*words, env=env, fails=True).output
    assert not (tmp_path / "home/wheels").exists()


def test_a_hexagon_without_halves(tmp_path):
    with pytest.raises(UserError, match=r"(?s)a Hexagon v68 has no fp16.*use int8"):
        gated(tiny_classifier(tmp_path), "qnn", {}, "fp16")


def refused(file, precision="int8", **settings):
    board = write_board(file.with_name("board.yaml"), "qcs6490", "qnn", settings)
    verdicts = find_backend("qnn").survey(
        model_steps.plan(file, board, backend="qnn", precision=precision).job
    )
    model_steps.run(verdicts.step)
    return {verdict.layer: verdict.problem for verdict in read_verdicts(verdicts.path) if verdict.problem}


@ci
def test_the_compiler_says_which_nodes_it_takes(tmp_path, accepted):
    nodes = [node("Conv", "x w", "conv"), node("Atanh", "conv", "odd"), node("Relu", "odd", "y")]
    model = make_model(nodes, {"x": [1, 3, 8, 8]}, ["y"], {"w": seeded()(4, 3, 3, 3)})
    assert refused(write_model(tmp_path, "odd", model)) == {
        "odd": "Qualcomm's compiler does not take it for a Hexagon v68 at int8"
    }
    assert {name for name in refused(detector(tmp_path)) if "size/" not in name} == {
        *("indices", "chosen", "picked", "boxes")
    }


@full
@pytest.mark.parametrize("write", [unet, recurrent])
@pytest.mark.parametrize(("precision", "version"), [("int8", 68), ("mixed", 68), ("fp16", 75)])
def test_other_networks(tmp_path, accepted, write, precision, version):
    gated(write(tmp_path), "qnn", {"htp_arch": version}, precision)


@full
@pytest.mark.parametrize("version", [69, 73, 75, 79, 81])
def test_each_hexagon_computes_in_halves_and_repeats_its_bytes(tmp_path, accepted, version):
    """For a chip that it was not told of, the emulator would compute in fp32."""
    plans = [gated(tiny_classifier(tmp_path / name), "qnn", {"htp_arch": version}, "fp16") for name in "ab"]
    answer = np.load(plans[0].simulation.answers.path / "sample/0.npy")
    np.testing.assert_allclose(answer, answer.astype(np.float16), rtol=1e-6)
    first, second = (plan.compiled.shipped.path for plan in plans)
    assert all(file_digest(first / name) == file_digest(second / name) for name in files_under(first))


@full
def test_kept_layers_get_16_bits(tmp_path, accepted):
    def error(name, settings):
        plan = gated(tiny_classifier(tmp_path / name, settings=settings), "qnn", {})
        frame = np.load(plan.sample.path / "0.npy")
        (expected,) = open_session(plan.prepared.path).run(None, {"input": frame})
        return np.median(np.abs(np.load(plan.simulation.answers.path / "sample/0.npy") - expected))

    assert error("wide", "keep_float: '*'") < error("narrow", "")


@full
def test_a_phone_is_told_what_it_needs(project, tmp_path):
    miniature(project)
    write_board(project.folder / "targets/phone.yaml", "android-arm64", "qnn", {"htp_arch": 75})
    env = {"ANDROID_NDK_HOME": str(make_ndk(tmp_path / "ndk"))}
    output = project.scons("target=phone", "model=tiny", "precision=fp16", *QNN, env=env).output
    assert re.search(r"model-only: .*'backends.qnn.library_dir'.*libQnnHtpV75Skel.so", output)


@full
def test_the_users_own_libraries(project, tmp_path):
    photos(project.warm("linux-arm64").folder / "photos", 20)
    words = ("model=tiny", "calibration=photos", *QNN)
    own = shutil.copytree(project.build("target=qcs6490", *words) / "lib", tmp_path / "own")
    write_board(project.folder / "targets/mine.yaml", "qcs6490", "qnn", {"library_dir": str(own)})
    assert "there is no libonnxruntime.so in" in project.scons("target=mine", *words, fails=True).output
    (own / "libonnxruntime.so.1").rename(own / "libonnxruntime.so")
    (own / "libQnnHtpV68Skel.so").write_text("mine")
    folder = project.build("target=mine", *words)
    assert (folder / "lib/libQnnHtpV68Skel.so").read_text() == "mine"
    assert str(tmp_path) not in (folder / "manifest.json").read_text()


@full
@pytest.mark.parametrize(("precision", "version"), [("int8", 68), ("fp16", 75)])
def test_resnet18(project, precision, version):
    real_photos(project.folder / "photos")
    write_board(project.folder / "targets/dragon.yaml", "qcs6490", "qnn", {"htp_arch": version})
    words = ("target=dragon", "model=resnet18", f"precision={precision}", "calibration=photos", *QNN)
    print(project.scons("verify", *words).output)
    name = f"dragon-resnet18-qnn-{precision}"
    verdict = read_json(project.folder / f"dist/{name}.verify.json")
    assert (verdict["status"], verdict["where"]) == ("passed", "Qualcomm's emulator")
    compiled = onnx.load(project.folder / f"dist/{name}/models/resnet18.qnn/model.onnx").graph.node
    assert [each.op_type for each in compiled] == ["EPContext"]
