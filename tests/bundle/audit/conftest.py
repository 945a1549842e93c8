import shutil
import subprocess

import pytest

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.device.qemu import Qemu
from support import downloads
from support.miniature import miniature


class Board:
    """A board whose own files are under vendor/. The runtime is not the subject, so it is the miniature."""

    def __init__(self, project):
        miniature(project)
        self.project = project
        self.vendor = project.folder / "vendor"
        self.vendor.mkdir()
        self.catalog = Catalog(project.folder)
        self.store = downloads.store()

    def describe(self, settings, parent="linux-arm64"):
        return str(self.project.write("board.yaml", f"extends: {parent}\n{settings}\n"))

    def build(self, settings, parent="linux-arm64"):
        return self.project.build(f"target={self.describe(settings, parent)}")

    def refusal(self, settings, parent="linux-arm64"):
        return self.project.scons(f"target={self.describe(settings, parent)}", fails=True).output

    def run_moved(self, bundle, name, *arguments):
        """Run a program under QEMU with an empty environment, from elsewhere, with the originals gone."""
        moved = shutil.move(bundle, self.project.folder.parent / "moved away")
        for folder in (self.vendor, self.project.folder / "build"):
            shutil.rmtree(folder)
        qemu = Qemu(load_board(self.catalog, self.bare()), self.store)
        done = subprocess.run(
            [*qemu.program(moved, name), *arguments], env={}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def bare(self):
        kept = (self.project.folder / "board.yaml").read_text().splitlines()
        lines = [line for line in kept if line.startswith(("extends", "libc", "cpu"))]
        return str(self.project.write("bare.yaml", "\n".join([*lines, "sysroot: null"])))


@pytest.fixture
def board(project):
    return Board(project)
