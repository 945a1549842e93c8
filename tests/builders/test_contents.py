"""A bundle that is the user's: its name, version, files, omissions and tests."""

import json
import os
import shutil
import subprocess

import pytest

from support import elves
from support.project import Project

SCONSTRUCT = """
import crossdeploy

env = Environment(tools=["crossdeploy"])
env.Default(env.Bundle(
    name="camera", version="1.4.0", programs=env.BoardProgram("camera", "camera.c"), models=["tiny"],
    files={"etc/camera.conf": "camera.conf", "share": "é $x", "bin/check.sh": "check.sh"},
    omit=["tvm_rpc", "model_run", "samples", "sdk"],
    tests=[["bin/camera", "etc/camera.conf"], "bin/check.sh"],
))
"""
CAMERA = """
#include <crossdeploy.h>
#include <stdio.h>
int main(int count, char** words) {
  FILE* file = fopen(words[count - 1], "r");
  int status = 9;
  if (file == NULL || fscanf(file, "%d", &status) != 1) return 8;
  printf("%s read %d\\n", cd_bundle_version(), status);
  return status;
}
"""
BOARD = "target=linux-arm64"


def write_project(project):
    project.warm("linux-arm64").write("SConstruct", SCONSTRUCT)
    project.write("camera.c", CAMERA)
    project.write("camera.conf", "0\n")
    project.write("é $x/deep/note.txt", "")
    project.write("check.sh", "#!/bin/sh\ntest -f share/deep/note.txt\n").chmod(0o755)
    return project


@pytest.fixture(scope="module")
def verified(tmp_path_factory, shared):
    project = write_project(Project(tmp_path_factory.mktemp("contents"), shared))
    project.result = project.scons("verify", BOARD)
    return project


def test_it_holds_what_was_asked_for_and_no_more(verified):
    assert verified.result.archives == ["dist/camera-linux-arm64-1.4.0.tar.gz"]
    folder = verified.folder / "dist/camera-linux-arm64"
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["version"] == "1.4.0"
    assert {name for name in manifest["files"] if not name.startswith("licenses/")} == {
        "bin/camera",
        "bin/check.sh",
        "etc/camera.conf",
        "lib/libtvm_runtime.so",
        "models/tiny.so",
        "sbom.cdx.json",
        "share/deep/note.txt",
    }
    runtime = (folder / "lib/libtvm_runtime.so").read_bytes()
    assert b"tvm.rpc" not in runtime and len(runtime) <= 1_500_000


def test_verify_still_compares_the_model_and_runs_the_tests(verified):
    output = verified.result.output
    assert "passed: camera-linux-arm64" in output and "\n  tiny: " in output
    assert "test passed: bin/camera etc/camera.conf\n  test passed: bin/check.sh" in output


def test_run_starts_any_program(verified):
    verified.write("two words", "0")
    assert "1.4.0 read 0" in verified.scons("run", BOARD, "program=camera", "args='two words'").output
    assert (
        "camera failed with status 8"
        in verified.scons("run", BOARD, "program=camera", "args=x", fails=True).output
    )
    assert "did you mean 'camera'?" in verified.scons("run", BOARD, "program=camra", fails=True).output
    assert "has no tvm_rpc" in verified.scons("serve", BOARD, fails=True).output


def test_a_failing_test_fails_verify_and_nightly(verified, tmp_path):
    project = Project(shutil.copytree(verified.folder, tmp_path / "copy"))
    project.write("camera.conf", "3\n")
    project.write("nightly.yaml", "targets: linux-arm64\n")
    for words in (["verify", BOARD], ["nightly"]):
        output = project.scons(*words, fails=True).output
        assert "the test bin/camera etc/camera.conf failed with status 3" in output and "read 3" in output


def test_our_programs_give_the_version(project):
    folder = project.warm("host").build("target=host").with_name("host-runtime")
    project.scons("target=host", "bundle_version=2.0~rc1")
    for program in ("model_run", "tvm_rpc"):
        printed = subprocess.check_output([folder / "bin" / program, "--version"], text=True)
        assert printed == f"{program} 2.0~rc1\n"


def test_files_keep_their_run_bits_and_cannot_replace_ours(project):
    def build(files, **options):
        project.write(
            "SConstruct", f"import crossdeploy\ncrossdeploy.environment().Bundle(files={files!r})\n"
        )
        return project.scons("target=host", **options).output

    script, shipped = project.warm("host").write("a.sh", ""), project.folder / "dist/host-runtime/bin/a.sh"
    build({"bin/": "a.sh"})
    assert not os.access(shipped, os.X_OK)
    script.chmod(0o755)
    build({"bin/": "a.sh"})
    assert os.access(shipped, os.X_OK)
    for place in ("manifest.json", "bin/model_run", "bin/model_run/a"):
        assert f"cannot go to {place}" in build({place: "a.sh"}, fails=True)
    elves.library(project.folder / "libarm.so", "int a() { return 1; }")
    assert "aarch64" in build({"lib/libarm.so": "libarm.so"}, fails=True)
