"""A project that the first release built, with all that it stored: first_release/ must never be edited.

That release wrote the lock, the ranges, the mixed choices and the tuning records. The photos that it was
calibrated on are left out, so that the stored decisions have to serve.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from support.project import Project

STORED = Path(__file__).with_name("first_release")


@pytest.fixture(scope="module")
def old(tmp_path_factory, shared):
    shared.bundle("linux-arm64")
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("first") / "project")
    model = onnx.parser.parse_model((folder / "models/net.onnx.txt").read_text())
    onnx.save(model, folder / "models/net.onnx")
    return Project(folder)


def assert_stored_files_are_untouched(project):
    for file in filter(Path.is_file, STORED.rglob("*")):
        assert (project.folder / file.relative_to(STORED)).read_bytes() == file.read_bytes(), file.name


def test_it_builds_with_its_own_variables_and_its_program_gives_the_right_answer(old):
    output = old.scons("ship", "check=thorough", "formats=mp4").output
    assert "check: thorough formats: mp4" in output and "\nshipped\n" in output
    assert "warning" not in output  # as there would be for a tuning record that fits no kernel
    assert "3 kernels, from models/net.tuning.json" in output or "cached    compile net" in output
    assert "\nshipped\n" in old.scons("ship").output  # though nothing has changed
    printed = old.scons("run", "program=app", "args=dist/board-net/models/net.so").output
    described, _, scores = printed.partition("scores ")[2].splitlines()[0].partition(":")
    photo = (np.arange(3 * 16 * 16) % 7 / 3 - 1).astype(np.float32).reshape(1, 3, 16, 16)
    (expected,) = onnxruntime.InferenceSession(old.folder / "models/net.onnx").run(None, {"photo": photo})
    assert described == "float32 2 16"
    np.testing.assert_allclose(np.array(scores.split(), float), expected[0], atol=1e-4)
    assert_stored_files_are_untouched(old)


def test_its_ranges_and_mixed_choices_serve_without_the_data(old):
    output = old.scons("verify", "precision=mixed").output
    assert "1 of 3 layers in float: second" in output and "passed: board-net-mixed" in output
    assert "warning" not in output
    assert_stored_files_are_untouched(old)


def test_its_lock_is_still_enforced(old, tmp_path):
    project = Project(shutil.copytree(old.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("build")))
    with (project.folder / "models/net.onnx").open("ab") as model:
        model.write(b"\x32\x01x")  # a doc string
    assert "model net differs from the lock" in project.scons(fails=True).output
