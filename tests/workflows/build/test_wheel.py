"""The package as users install it."""

import subprocess
import sys

import pytest

from crossdeploy.core.archives import unpack
from support import elves
from support.project import REPOSITORY


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, REPOSITORY], check=True
    )
    (wheel,) = folder.glob("crossdeploy-*.whl")
    unpack(wheel, folder / "site-packages")
    return folder / "site-packages"


@pytest.mark.ci
def test_the_manuals_sconstruct_as_written(project, installed):
    """A library of one function stands in for libjpeg; examples/camera uses Debian's."""
    project.warm("linux-arm64").package_path = installed
    manual = (REPOSITORY / "docs/programs.md").read_text()
    project.write("SConstruct", manual.split("```python\n")[1].split("```")[0])
    project.write("export.py", "import shutil, sys\nshutil.copy('models/tiny.onnx', sys.argv[1])\n")
    project.write("camera.cc", 'extern "C" int jpeg_status();\nint main() { return jpeg_status(); }\n')
    project.write("camera.conf", "")
    elves.library(project.folder / "vendor/libjpeg.so", "int jpeg_status() { return 0; }")
    project.write("targets/board.yaml", "extends: linux-arm64\nlibrary_dirs: ../vendor\n")
    project.scons("target=board")
    subprocess.run(["sha256sum", "--check", "camera.sum"], cwd=project.folder, check=True)
    assert "dist/camera-board-1.4.0.tar.gz" in (project.folder / "camera.sum").read_text()
    assert len(list(project.folder.glob("dist/camera*1.4.0*"))) == 4  # three formats, and the symbols
    project.scons("-q", "target=board")
    assert "test passed: bin/camera --self-test" in project.scons("verify", "target=board").output


@pytest.mark.ci
def test_a_wheel_builds_the_same_bundle_outside_the_checkout(project, installed, bundle):
    project.package_path = installed
    expected = bundle("linux-arm64").with_suffix(".tar.gz").read_bytes()
    assert project.build("target=linux-arm64", "model=tiny").with_suffix(".tar.gz").read_bytes() == expected
    commands = (project.folder / "build/compile_commands.json").read_text()
    assert str(project.package_path / "crossdeploy/shipped/runtime/library.cc") in commands
    listed = project.scons("list").output
    assert all(name in listed for name in ("rk3588", "resnet18", "ndk-r27d")) and "mistake" not in listed
    assert (project.package_path / "crossdeploy/shipped/models/recipes").is_dir()
