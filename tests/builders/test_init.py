"""`crossdeploy init`."""

import json
import os
import subprocess
import sys

import jsonschema
import onnx
import pytest
import yaml
from onnx import TensorProto, helper

from crossdeploy.config.documents import Catalog
from crossdeploy.config.model import load_model
from support.project import REPOSITORY, Project


def init(folder, *arguments, fails=False):
    argv = [sys.executable, "-c", "from crossdeploy.cli import main; main()", "init", *map(str, arguments)]
    env = {**os.environ, "PYTHONPATH": str(REPOSITORY / "site_scons")}
    done = subprocess.run(
        argv, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert bool(done.returncode) == fails and "Traceback" not in done.stdout, done.stdout
    return done.stdout


def adder(path, **shapes):
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    output = helper.make_tensor_value_info("sum: all", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node("Sum", list(shapes), [output.name])], "g", inputs, [output])
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)


def test_a_new_project_verifies_the_model_that_it_was_given(tmp_path, shared):
    adder(tmp_path / "it's $1 é.onnx", **{"input:0": ["batch", 3, 8, 8], "null": [1, 1, 1, 1]})
    output = init(tmp_path, "new one", "it's $1 é.onnx")
    assert "its batch size is set to 1" in output and "next: cd 'new one' && scons verify" in output
    project = Project(tmp_path / "new one")
    shared.bundle("linux-arm64")
    assert "passed:" in project.scons("verify", "target=my-board", "model=it's $1 é").output
    assert os.access(project.folder / "sconsw", os.X_OK)


def test_the_files_follow_the_schemas_that_editors_are_pointed_to(tmp_path):
    init(tmp_path)
    for file in (tmp_path / "targets/my-board.yaml", tmp_path / "models/my-model.yaml"):
        schema = file.parent / file.read_text().partition("\n")[0].partition("$schema=")[2]
        jsonschema.validate(yaml.safe_load(file.read_text()), json.loads(schema.read_text()))
    assert load_model(Catalog(tmp_path), "my-model").recipe


def test_sizes_that_are_open_are_left_to_the_user(tmp_path):
    adder(tmp_path / "net.onnx", x=[1, 3, "height", -1])
    assert "to do: net.onnx: input 'x' is [1, 3, height, N]" in init(tmp_path, "net.onnx")
    assert (
        "axis 2 (height)" in Project(tmp_path).scons("inspect", "target=host", "model=net", fails=True).output
    )


def test_nothing_is_overwritten(tmp_path):
    own = {"SConstruct": "Program('a.c')\n", "requirements.txt": "flask\n", "targets/my-board.yaml": "mine\n"}
    for name, text in own.items():
        Project(tmp_path).write(name, text)
    assert "Add these lines to your SConstruct" in init(tmp_path)
    assert own == {name: (tmp_path / name).read_text() for name in own}
    assert 'install("requirements-crossdeploy.txt")' in (tmp_path / "sconsw").read_text()
    adder(tmp_path / "my-model.onnx", x=[1])
    assert "already" in init(tmp_path, "my-model.onnx", fails=True)


@pytest.mark.parametrize(
    ("name", "message"), [("gone.onnx", "there is no file"), ("page.onnx", "HTML"), ("net.pt2", "neither")]
)
def test_a_file_that_is_no_onnx_model_starts_nothing(tmp_path, name, message):
    for file in ("page.onnx", "net.pt2"):
        (tmp_path / file).write_text("<!DOCTYPE html><html></html>")
    assert message in init(tmp_path, name, fails=True)
    assert not (tmp_path / "SConstruct").exists()
