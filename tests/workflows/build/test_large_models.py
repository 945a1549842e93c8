"""Weights that are too many for an ONNX file and for a library. Lower limits let a small model be such."""

import json
import shutil
import subprocess
import tarfile
from unittest import mock

import numpy as np
import onnx
import pytest
import tvm

from crossdeploy.backends.cpu import compiler
from crossdeploy.bundle.formats.aar import _refuse_separate_files
from crossdeploy.compiler.codegen import data_object
from crossdeploy.core.errors import UserError
from crossdeploy.device import rpc
from crossdeploy.device.spec import parse_device
from crossdeploy.model.onnx import wire
from runtime.serving import load, serving
from support import model_steps
from support.large_models import layered_model
from support.project import Project


@pytest.fixture(scope="module")
def built(shared, tmp_path_factory):
    """A project whose model has a file of weights. SCons takes up the steps that were run here."""
    project = Project(tmp_path_factory.mktemp("large") / "project", shared).warm("host")
    project.write("targets/lab.yaml", f"extends: host\ndevice_dir: {project.folder}/device")
    file = layered_model(project.folder, 160, 3)
    with (
        mock.patch.object(wire, "MOST_IN_A_MESSAGE", 10**5),
        mock.patch.object(data_object, "MOST_IN_A_LIBRARY", 10**5),
    ):
        plan = model_steps.plan(file, "lab")
        model_steps.run(plan.objects.step)
    assert list(plan.prepared.path.parent.glob("model.*.weights"))
    result = project.scons("target=lab", "model=large.yaml")
    assert "checked: large: " in result.output and "the board's own code" in result.output
    return project


@pytest.fixture(scope="module")
def apart(built):
    return built.folder / "dist/lab-large"


def model_run(bundle, *arguments):
    return subprocess.run(
        [bundle / "bin/model_run", "--repeat=1", *arguments], capture_output=True, text=True
    )


def test_the_file_of_weights_is_listed_like_any_other(apart):
    manifest = json.loads((apart / "manifest.json").read_text())
    assert (
        (apart / "models/large.so").stat().st_size < 10**5 < (apart / "models/large.weights").stat().st_size
    )
    assert "models/large.weights" in manifest["files"]
    assert "models/large.weights" in (apart / "sbom.cdx.json").read_text()
    assert model_run(apart, "--check").returncode == 0
    with pytest.raises(UserError, match=r"large\.weights"):
        _refuse_separate_files(manifest)


def unpacked(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="tar")
    return folder


@pytest.mark.ci
def test_the_file_of_weights_reaches_a_device_by_every_route(built, tmp_path):
    built.scons(".", "deploy", "target=lab", "model=large.yaml", "formats=deb,oci,update")
    dist = built.folder / "dist"
    subprocess.run(["dpkg-deb", "--extract", dist / "lab-large.deb", tmp_path / "deb"], check=True)
    image = f"{unpacked(dist / 'lab-large.oci.tar', tmp_path / 'image')}:latest"
    subprocess.run(["umoci", "unpack", "--rootless", "--image", image, tmp_path / "oci"], check=True)
    (script,) = unpacked(dist / "lab-large.update.tar.gz", tmp_path / "update").glob("*/update.sh")
    (tmp_path / "updated").mkdir()
    subprocess.run(["sh", script, "install", tmp_path / "updated", "--unsigned"], check=True)
    for folder in (
        built.folder / "device",
        *(tmp_path / name for name in ("deb/opt", "oci/rootfs/opt", "updated")),
    ):
        assert (folder / "lab-large/models/large.weights").is_file()
        result = model_run(folder / "lab-large")
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (None, "No such file"),
        (lambda data: data[:-1], "another size"),
        (lambda data: data[::-1], "from another"),
    ],
)
def test_the_wrong_file_of_weights_is_refused(apart, tmp_path, damage, words):
    shutil.copy(apart / "models/large.so", tmp_path / "moved.so")
    if damage:
        (tmp_path / "moved.weights").write_bytes(damage((apart / "models/large.weights").read_bytes()))
    result = model_run(apart, f"--model={tmp_path}/moved.so")
    assert result.returncode == 1 and "moved.weights" in result.stderr and words in result.stderr


def assert_a_server_agrees(bundle, folder):
    inputs = list(bundle.glob("models/large.sample/*.npy"))
    with serving([bundle / "bin/tvm_rpc"], folder) as server:
        run = rpc.RemoteRun(bundle / "models/large.so", inputs, folder, repeat=1, warmup=0)
        rpc.run_remotely(parse_device(f"rpc://{server.host}:{server.port}"), [run], 1800, "cpu")
    assert model_run(bundle, f"--output-dir={folder}/local").returncode == 0
    np.testing.assert_array_equal(np.load(folder / "0.npy"), np.load(folder / "local/0.npy"))


def test_a_server_is_sent_the_weights_in_parts(apart, tmp_path, monkeypatch):
    monkeypatch.setattr(rpc, "_PART_BYTES", 70_000)
    assert_a_server_agrees(apart, tmp_path)


@pytest.mark.parametrize("name", ["tiny", "large"])
def test_tvms_own_client_runs_a_model_whose_weights_are_mapped(apart, shared, tmp_path, name):
    bundle = apart if name == "large" else shared.bundle("host")
    assert model_run(bundle, f"--output-dir={tmp_path}").returncode == 0
    with serving([bundle / "bin/tvm_rpc"], tmp_path) as server:
        session = server.connect()
        for weights in bundle.glob("models/*.weights"):
            session.upload(str(weights))
        machine = tvm.relax.VirtualMachine(load(session, bundle / f"models/{name}.so"), session.cpu())
        sample = np.load(bundle / f"models/{name}.sample/0.npy")
        machine.set_input("main", tvm.runtime.tensor(sample, session.cpu()))
        assert machine.time_evaluator("invoke_stateful", session.cpu())("main").mean > 0
        np.testing.assert_array_equal(machine.get_outputs("main").numpy(), np.load(tmp_path / "0.npy"))


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4-weights"])
def test_precisions_read_and_write_weights_beside_the_graph(tmp_path, monkeypatch, precision):
    file, graphs = layered_model(tmp_path, 384, 2), []
    np.save(tmp_path / "ids.npy", np.arange(64).reshape(32, 2))
    file.write_text(file.read_text() + "calibration: {data: ids.npy}\n")
    for most in (wire.MOST_IN_A_MESSAGE, 10**5):
        monkeypatch.setattr(wire, "MOST_IN_A_MESSAGE", most)
        shutil.rmtree(tmp_path / "build", ignore_errors=True)
        reduced = model_steps.check(file, precision=precision).reduced.graph.path
        graphs.append({each.name: each.raw_data for each in onnx.load(reduced).graph.initializer})
    assert list(reduced.parent.glob("model.*.weights")) and graphs[0] == graphs[1]


def test_a_32_bit_board_refuses_what_it_cannot_map(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "MOST_IN_A_LIBRARY", 10**5)
    with pytest.raises(UserError, match=r"307\.2 kB of weights, and a 32-bit board takes at most"):
        model_steps.run(model_steps.plan(layered_model(tmp_path, 160, 3), "linux-armv7").objects.step)


@pytest.mark.full
def test_a_model_of_3_gb_builds_and_runs(project, tmp_path):
    """It needs 22 GB of disk."""
    bundle = project.warm("host").folder / "dist/host-large"
    try:
        layered_model(project.folder / "models", 8192, 12)
        output = project.scons("target=host", "model=large").output
        assert "checked: large: " in output and "the board's own code" in output
        refusal = project.scons("target=linux-armv7", "model=large", fails=True).output
        assert "3.2 GB of weights, and a 32-bit board takes at most 2.0 GB" in refusal
        shutil.rmtree(project.folder / "build")
        assert (bundle / "models/large.weights").stat().st_size > 3e9
        assert bundle.with_suffix(".tar.gz").stat().st_size > 2**31
        assert model_run(bundle, "--check").returncode == 0
        assert_a_server_agrees(bundle, tmp_path)
    finally:
        shutil.rmtree(project.folder)
