"""Bundles for NPUs, as users build and run them. This machine is the board, with a stand-in runtime."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from backends.npu.vendors import LIBRARIES, fake_runtime, fake_sdk, open_twice, twice_model, write_board
from crossdeploy.backends.registry import find_backend
from crossdeploy.bundle.archive import ARCHIVE, pack
from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.core.digests import file_digest
from crossdeploy.core.files import read_json
from crossdeploy.device.local import Local
from crossdeploy.workflows.release.reproduce import first_difference
from support.downloads import store


def model_run(folder, **env):
    return subprocess.run([folder / "bin/model_run"], env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.ci
@pytest.mark.parametrize(
    ("backend", "without_device"),
    [("rknn", "rknn_init returned -3"), ("tidl", "no C7x answers"), ("pulsar2", "AXCL finds no card")],
)
def test_model_run_through_the_vendors_runtime(project, tmp_path, backend, without_device):
    twice_model(project.warm("host").folder / "models")
    settings = fake_runtime(backend, tmp_path / "sdk")
    settings |= fake_sdk(backend, tmp_path / "sdk") if backend != "rknn" else {"cores": 3}
    write_board(project.folder / "targets/lab.yaml", "host", backend, settings)
    words = ("target=lab", "model=twice", f"backend={backend}", "precision=fp16", "accept_licenses=rknn")
    output = project.scons("verify", *words, "device=local").output
    assert f"passed: lab-twice-{backend}-fp16 on this machine" in output and "warning: unused" not in output
    folder = project.folder / f"dist/lab-twice-{backend}-fp16"
    assert (folder / "lib" / LIBRARIES[backend]).is_file()
    assert str(tmp_path) not in (folder / "manifest.json").read_text()
    result = project.scons("bench", *words, "device=local", "repeat=3")
    assert "median" in result.output and not result.steps("compile")
    refused = model_run(folder, FAKE_NPU="absent")
    assert refused.returncode == 1 and without_device in refused.stderr
    open_twice(folder)
    if backend == "rknn":
        assert "core mask 7" in model_run(folder).stderr
        assert "correct 'backends.rknn.cores'" in model_run(folder, FAKE_ONE_CORE="1").stderr
    if backend == "tidl":
        assert "differs from its description in y" in model_run(folder, FAKE_SHORT_OUTPUT="1").stderr


@pytest.mark.ci
def test_a_model_only_bundle_says_what_it_lacks(project, tmp_path):
    twice_model(project.warm("host").folder / "models")
    sdk, board = fake_sdk("pulsar2", tmp_path / "sdk"), project.folder / "targets/lab.yaml"
    write_board(board, "host", "pulsar2", sdk, device_dir=str(tmp_path / "board"))
    words = ("target=lab", "model=twice", "backend=pulsar2")
    output = project.scons("deploy", *words, "device=local").output
    assert "is model-only" in output and "'backends.pulsar2.headers' to a folder that holds axcl.h" in output
    folder = project.folder / "dist/lab-twice-pulsar2-int8"
    assert "libaxcl_rt.so" in read_json(folder / "manifest.json")["model_only"]
    assert "this bundle is model-only" in model_run(folder).stderr
    assert "not run: " in project.scons("verify", *words, "device=local", fails=True).output

    # The board's own library is linked to and not shipped, and the model is not compiled again.
    runtime = fake_runtime("pulsar2", tmp_path / "sdk")
    write_board(board, "host", "pulsar2", sdk | runtime, system_libraries=["libaxcl_rt.so"])
    assert "with Pulsar2" not in project.scons(*words).output
    assert not (folder / "lib/libaxcl_rt.so").exists()
    assert model_run(folder, LD_LIBRARY_PATH=str(tmp_path / "sdk")).returncode == 0
    (folder / "models/twice.axmodel").unlink()
    assert "twice.axmodel: No such file" in model_run(folder, LD_LIBRARY_PATH=str(tmp_path / "sdk")).stderr


def test_the_sdk_is_locked(project, tmp_path):
    twice_model(project.folder / "models")
    write_board(project.folder / "targets/lab.yaml", "host", "tidl", fake_sdk("tidl", tmp_path / "sdk"))
    words = ("target=lab", "model=twice", "backend=tidl")
    project.scons("lock", *words)
    pin = read_json(project.folder / "crossdeploy.lock")["inputs"]["tidl compiler of lab"]
    assert pin["version"] == "11_00_06_00"
    (tmp_path / "sdk/tidl_tools/tidl_model_import_onnx.so").write_text("patched")
    assert "tidl compiler of lab differs from the lock" in project.scons(*words, fails=True).output


@pytest.mark.parametrize(
    ("target", "backend", "advice"),
    [("tda4vm", "tidl", "'backends.tidl.sdk'"), ("m4c-hat", "pulsar2", "'backends.pulsar2.command'")],
)
def test_a_missing_sdk_stops_the_build_before_it_starts(project, monkeypatch, target, backend, advice):
    monkeypatch.delenv("TIDL_TOOLS_PATH", raising=False)
    project.write("models/first.yaml", "extends: tiny\nfallback: tiny\n")
    words = (f"target={target}", "model=first", f"backend={backend}")
    result = project.scons(*words, fails=True)
    assert advice in result.output and not result.work and "fallback" not in result.output
    assert f"goes to {backend}'s compiler" in project.scons("inspect", *words).output


@pytest.mark.ci
def test_without_any_sdk_the_boards_verify_on_the_cpu(project):
    output = project.warm("linux-arm64").scons("verify", "target=rk3588,tda4vm,m4c-hat", "model=tiny").output
    assert all(f"passed: {name}-tiny on QEMU" in output for name in ("rk3588", "tda4vm", "m4c-hat"))


@pytest.mark.parametrize(
    ("backend", "printed", "stated", "other"),
    [
        ("rknn", "librknnrt version: 2.5.0", "2.5", "2.5.1"),
        ("tidl", "/usr/lib/libtivision_apps.so.11.0.0", "11.00.00.08", "10.01"),
        ("pulsar2", "| AXCL-SMI  V3.6.2_20250603154858    Driver  V3.6.2 |", "3.6.2", "2.26"),
    ],
)
def test_doctor_compares_the_boards_runtime(tmp_path, backend, printed, stated, other):
    def levels(device, version):
        file = write_board(tmp_path / "lab.yaml", "linux-arm64", backend, {"runtime_version": version})
        return [
            seen.level for seen in find_backend(backend).examine(load_board(Catalog(tmp_path), file), device)
        ]

    board = SimpleNamespace(name="the board", shell=lambda script: f"present\n{printed}\n")
    assert levels(board, stated) == ["absent", "ok"]
    assert levels(board, other) == ["absent", "problem"]
    assert levels(Local(store()), stated) == ["absent", "absent"]


def test_only_the_file_that_may_vary_is_excused(tmp_path):
    def archive(name, compiled, library="same", mode=0o644):
        folder = tmp_path / "bundle"
        (folder / "models").mkdir(parents=True)
        (folder / "models/m.rknn").write_text(compiled)
        (folder / "models/m.so").write_text(library)
        model = {"engine": {"file": "m.rknn"}, "reproducible": False}
        manifest = {"models": [model], "files": [file_digest(folder / "models/m.rknn")]}
        (folder / "manifest.json").write_text(json.dumps(manifest))
        (folder / "models/m.so").chmod(mode)
        pack(tmp_path, folder, "bundle", 0, "")
        shutil.rmtree(folder)
        return (tmp_path / ARCHIVE).rename(tmp_path / name)

    first = archive("first", "one")
    assert first_difference(first, archive("second", "another")) == ""
    assert first_difference(first, archive("third", "another", library="sane")).startswith("models/m.so")
    assert "modes" in first_difference(first, archive("fourth", "another", mode=0o755))
