"""A user's project in a temporary folder, driven through a real SCons process."""

import os
import platform
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.core.files import locked
from crossdeploy.core.locations import PACKAGE
from support.models import tiny_classifier

REPOSITORY = PACKAGE.parent.parent
SCONSTRUCT = "import crossdeploy\n\nenv = crossdeploy.environment()\nDefault(env.Bundle())\n"


@dataclass(frozen=True)
class Result:
    status: int
    output: str  # stdout and stderr together

    def steps(self, verb):
        """Return the subjects of the steps with this verb that did work, or came from the cache."""
        return re.findall(rf"^  (?:cached +)?{verb} +(.*)$", self.output, re.MULTILINE)

    @property
    def work(self):
        """Every line that announces a step."""
        return re.findall(r"^  (?!fix:|why:|with |to get|wait |\.\.\.)[a-z]+ .*$", self.output, re.MULTILINE)

    @property
    def archives(self):
        return re.findall(r"^bundle: (.*\.tar\.gz) \(", self.output, re.MULTILINE)


class Project:
    def __init__(self, folder, shared=None):
        self.folder = Path(folder)
        self.shared = shared
        self.package_path = PACKAGE.parent
        if shared:
            for part in ("targets", "models"):
                shutil.copytree(shared.folder / part, self.folder / part)
        if not (self.folder / "SConstruct").exists():
            self.write("SConstruct", SCONSTRUCT)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def start(self, *arguments, env=None, **options):
        """Start SCons and return the process, whose stdout holds stderr too."""
        return subprocess.Popen(
            [sys.executable, "-m", "SCons", "-Q", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": str(self.package_path), **(env or {})},
            **{
                "stdin": subprocess.DEVNULL,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.STDOUT,
                **options,
            },
            text=True,
        )

    def scons(self, *arguments, fails=False, env=None, timeout=3000):
        """Run SCons. It must succeed, or with `fails` must not; it may never show a traceback."""
        with self.start(*arguments, env=env) as process:
            try:
                output = process.communicate(timeout=timeout)[0]
            finally:
                process.kill()
        assert "Traceback" not in output, output
        assert bool(process.returncode) == fails, output
        return Result(process.returncode, output)

    def build(self, *arguments, **options):
        """Build one bundle and return its folder."""
        (archive,) = self.scons(*arguments, **options).archives
        return self.folder / archive.removesuffix(".tar.gz")

    def warm(self, *targets):
        """Have these boards' runtimes in the cache first, so that two workers never compile the same one."""
        for target in targets:
            self.shared.bundle(target)
        return self


class SharedProject(Project):
    def __init__(self, folder):
        self._bundles = {}
        with locked(folder.with_suffix(".lock"), "another worker"):
            super().__init__(folder)
            if not (folder / "targets").exists():
                self._fill()

    def _fill(self):
        shutil.copytree(Path(__file__).with_name("boards"), self.folder / "targets")
        gcc = self.folder / "targets/host-gcc.yaml"
        gcc.write_text(gcc.read_text().replace("GLIBC", platform.libc_ver()[1]))
        (self.folder / "models").mkdir()
        tiny_classifier(self.folder / "models")

    def model_folder(self, name, *writers):
        """Return a folder of models. Each writer is called with it, once for all workers."""
        folder = self.folder / name
        with locked(folder.with_suffix(".lock"), "another worker"):
            if not folder.exists():
                for write in writers:
                    write(folder)
        return folder

    def bundle(self, target, model="tiny", *arguments):
        key = (f"target={target}", f"model={model or ''}", *arguments)
        if key not in self._bundles:
            self._bundles[key] = self.build(*key)
        return self._bundles[key]
