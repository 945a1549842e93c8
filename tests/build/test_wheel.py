"""The package as users install it."""

import subprocess
import sys

import pytest

from crossdeploy.core.archives import unpack
from support.project import REPOSITORY


@pytest.mark.ci
def test_a_wheel_builds_the_same_bundle_outside_the_checkout(project, tmp_path, bundle):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, REPOSITORY], check=True
    )
    (wheel,) = tmp_path.glob("crossdeploy-*.whl")
    project.package_path = tmp_path / "site-packages"
    unpack(wheel, project.package_path)
    expected = bundle("linux-arm64").with_suffix(".tar.gz").read_bytes()
    assert project.build("target=linux-arm64", "model=tiny").with_suffix(".tar.gz").read_bytes() == expected
    commands = (project.folder / "build/compile_commands.json").read_text()
    assert str(project.package_path / "crossdeploy/shipped/runtime/library.cc") in commands
    listed = project.scons("list").output
    assert all(name in listed for name in ("rk3588", "resnet18", "ndk-r27d")) and "mistake" not in listed
    assert (project.package_path / "crossdeploy/shipped/models/recipes").is_dir()
