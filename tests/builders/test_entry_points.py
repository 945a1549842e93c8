"""Another package's back end, toolchain kind and transport."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.elves import ZIG
from support.miniature import BOARD, miniature
from support.models import make_model, node, write_model

GROUPS = ("backends", "toolchain_kinds", "transports")


@pytest.fixture
def scons(project, tmp_path):
    site = tmp_path / "site"
    (site / "acme-2.0.dist-info").mkdir(parents=True)
    (site / "acme-2.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 2.0\n")
    entries = (f"[crossdeploy.{group}]\nacme = acme_plugin\nbroken = gone\n" for group in GROUPS)
    (site / "acme-2.0.dist-info/entry_points.txt").write_text("".join(entries))
    shutil.copy(Path(__file__).with_name("acme_plugin.py"), site)

    def scons(*words, **options):
        return project.scons(
            *words, env={"PYTHONPATH": f"{project.package_path}{os.pathsep}{site}"}, **options
        ).output

    return scons


def test_a_back_end(project, scons):
    model = make_model([node("Relu", "x", "y")], {"x": [2, 9]}, ["y"])
    write_model(project.warm("host").folder / "models", "relu", model, "inputs: {x: {range: [-1, 1]}}")

    def verify(settings, model="relu", **options):
        project.write("targets/b.yaml", f"extends: host\nbackends: {{acme: {settings}}}\n")
        return scons("verify", "target=b", f"model={model}", "backend=acme", **options)

    assert "passed: b-relu-acme" in verify("{}")
    (described,) = json.loads((project.folder / "dist/b-relu-acme/manifest.json").read_text())["models"]
    assert described["plugin"] == "acme==2.0"
    asleep = verify("{mood: asleep}", fails=True)
    assert "unchecked: relu: " in asleep and "failed: b-relu-acme" in asleep and "is asleep" in asleep
    assert "error: the accelerator is unwilling" in verify("{mood: unwilling}", fails=True)
    assert "MaxPool at 'pool'" in verify("{}", "tiny", fails=True)


def test_a_toolchain_kind(project, scons):
    miniature(project.warm("linux-arm64"))
    project.write("toolchains/own.yaml", f"kind: acme\nsource: {{path: {ZIG.parent}}}\n")
    project.write("targets/b.yaml", f"{BOARD}toolchain: own\n")
    scons("target=b")
    assert json.loads((project.folder / "dist/b-runtime/manifest.json").read_text())["tools"]["acme"] == "1.3"


def test_a_transport(project, scons, tmp_path):
    (tmp_path / "board").mkdir()
    words = ["target=host", "model=tiny", f"device=acme:{tmp_path / 'board'}"]
    project.warm("host")
    assert "passed: host-tiny on acme:" in scons("verify", "deploy", *words)
    assert (tmp_path / "board/crossdeploy/host-tiny/bin/model_run").is_file()
    assert "cannot forward a port" in scons("serve", *words, fails=True)


def test_a_package_that_does_not_import_is_named(scons):
    assert "acme==2.0: error: cannot load gone" in scons("new-board", "name=b", "device=broken:x", fails=True)
