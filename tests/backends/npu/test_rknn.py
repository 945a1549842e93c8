"""The RKNN back end, with Rockchip's real toolkit and simulator."""

import json

import pytest

from backends.npu.vendors import gated, real_photos
from crossdeploy.backends.npu.rknn import operators
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.core.locations import home
from crossdeploy.provision import licenses
from crossdeploy.workflows.release.reproduce import first_difference
from support.miniature import BOARD, miniature
from support.models import make_model, node, photos, planted, tiny_classifier, write_model

RKNN = ("backend=rknn", "accept_licenses=rknn")


@pytest.mark.ci
def test_int8_and_fp16_pass_in_the_simulator(project):
    photos(project.warm("linux-arm64").folder / "photos", 20)
    words = ("target=rk3588", "model=tiny", "calibration=photos", *RKNN)
    for precision in ("int8", "fp16"):
        output = project.scons("verify", *words, f"precision={precision}").output
        assert f"passed: rk3588-tiny-rknn-{precision} on Rockchip's simulator" in output
        assert "on 4 held-out samples" in output and "'backends.rknn.headers'" in output
    folder = project.folder / "dist/rk3588-tiny-rknn-fp16"
    manifest = read_json(folder / "manifest.json")
    assert (folder / "models/tiny.rknn").read_bytes().startswith(b"RKNN")
    assert (
        manifest["npu"]["compiler"]["version"] == "2.5.0" and len(manifest["npu"]["compiler"]["hash"]) == 64
    )
    assert manifest["models"][0]["reproducible"] is False
    assert "models/tiny.rknn" in [part["name"] for part in read_json(folder / "sbom.cdx.json")["components"]]
    again = project.scons(*words, "build_dir=other", "out=other-dist")
    assert "cached    compile tiny with rknn-toolkit2" in again.output
    assert not first_difference(project.folder / again.archives[0], folder.with_suffix(".tar.gz"))
    assert "needs the board's NPU" in project.scons("bench", *words, fails=True).output


@pytest.fixture
def accepted():
    licenses.accept(home(), "rknn")


@pytest.mark.ci
def test_mixed_saves_a_model_that_int8_ruins(tmp_path, accepted):
    with pytest.raises(UserError, match=r"(?s)fails the accuracy gate.*precision=mixed"):
        gated(planted(tmp_path), "rknn", {})
    # `first` reads the model's own input, which the toolkit refuses to be told about.
    plan = gated(planted(tmp_path, "keep_float: first"), "rknn", {}, "mixed")
    assert read_json(plan.objects.path / "description.json")["wide_layers"] == ["first", "sensitive"]


@pytest.mark.ci
def test_an_operator_that_only_the_simulator_has(tmp_path, accepted, monkeypatch):
    photos(tmp_path / "data", 5)
    model = make_model([node("Atanh", "x", "y")], {"x": [1, 3, 4, 4]}, ["y"])
    with pytest.raises(UserError, match="Atanh at 'y': RKNN has no such operator"):
        gated(write_model(tmp_path, "known", model, "inputs: {x: {image: {std: 2}}}"), "rknn", {}, "fp16")
    # Where our table is wrong, the toolkit's log still stops the build.
    monkeypatch.setattr(operators, "OPERATORS", operators.OPERATORS | {"Atanh"})
    with pytest.raises(UserError, match="No lowering found for: y, node type = Atanh"):
        gated(write_model(tmp_path, "odd", model, "inputs: {x: {image: {std: 2}}}"), "rknn", {}, "fp16")


@pytest.mark.ci
def test_reproduce_names_the_file_that_varies_and_checks_the_rest(project):
    miniature(project)
    project.write("targets/mini.yaml", f"{BOARD}backends: {{rknn: {{}}}}\n")
    output = project.scons("reproduce", "target=mini", "model=tiny", *RKNN).output
    assert "identical, apart from the files below" in output
    assert "not reproducible: models/tiny.rknn" in output


def test_the_licence_comes_before_any_download(project, tmp_path):
    env = {"CROSSDEPLOY_HOME": str(tmp_path / "home")}
    result = project.scons("target=rk3588", "model=tiny", "backend=rknn", env=env, fails=True)
    assert "accept_licenses=rknn" in result.output
    assert result.work == ["  set up    toolchain zig"]


def test_a_runtime_older_than_the_toolkit(tmp_path):
    (tmp_path / "librknnrt.so").write_bytes(b"\0librknnrt version: 1.6.0 (9a7b5d24c)\0")
    for settings, version in (({"runtime_version": "2.3"}, "2.3"), ({"library": "librknnrt.so"}, "1.6.0")):
        with pytest.raises(UserError, match=f"the runtime {version} is older than rknn-toolkit2 2.5.0"):
            gated(tiny_classifier(tmp_path), "rknn", settings)


@pytest.mark.full
@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_resnet18(project, precision):
    real_photos(project.folder / "photos")
    words = ("target=rk3588", "model=resnet18", f"precision={precision}", "calibration=photos", *RKNN)
    print(project.scons("verify", *words).output)
    verdict = json.loads((project.folder / f"dist/rk3588-resnet18-rknn-{precision}.verify.json").read_text())
    assert (verdict["status"], verdict["where"]) == ("passed", "Rockchip's simulator")
    assert "on 24 held-out samples" in verdict["models"]["resnet18"]["summary"]
