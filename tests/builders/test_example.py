"""examples/classify."""

import shutil
import subprocess

import pytest
from PIL import Image

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.device.qemu import Qemu
from support import downloads
from support.project import REPOSITORY, Project

pytestmark = pytest.mark.ci
EXAMPLE = REPOSITORY / "examples/classify"


def test_it_names_the_cat_under_qemu(shared, tmp_path):
    shared.bundle("linux-arm64")
    project = Project(
        shutil.copytree(EXAMPLE, tmp_path / "classify", ignore=shutil.ignore_patterns("build", "dist"))
    )
    board = load_board(Catalog(project.folder), "rk3588")
    source = board.packages[0].source
    # Debian keeps a copy of the same archive, which serves machines that cannot reach GitHub.
    copy = downloads.debian_source("libj/libjpeg-turbo/libjpeg-turbo_2.1.5.orig.tar.gz", source.sha256)
    result = project.scons(f"mirror={source.url}={copy.as_uri()}")
    assert "warning" not in result.output
    folder = shutil.move(project.folder / "dist/rk3588-resnet18", tmp_path / "moved")
    photo = tmp_path / "cat.jpg"
    Image.open(downloads.cat_photo()).save(photo)

    def run(program, *words):
        argv = [*Qemu(board, downloads.store()).program(folder, program), *words]
        return subprocess.run(argv, env={}, capture_output=True, text=True, check=False)

    lines = run("classify", photo).stdout.splitlines()
    assert len(lines) == 5 and " cat" in lines[0]
    photo.write_bytes(photo.read_bytes()[:5000])
    assert "cut short" in run("classify", photo).stderr
