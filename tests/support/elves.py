"""Compiles small real ELF files for tests, with the Zig that the project installs."""

import os
import subprocess
import tempfile
from pathlib import Path

from crossdeploy.config.source import Source
from crossdeploy.core.locations import home, installed_version
from crossdeploy.native.kinds.zig import in_one_place
from support.downloads import store

_WHEEL = store().folder(Source(pip=f"ziglang=={installed_version('ziglang')}"), "toolchain zig")
ZIG = Path(in_one_place(_WHEEL / "ziglang", store()), "zig")
ARM64 = "aarch64-linux-gnu.2.28"


def zig(*arguments, cwd=None):
    with tempfile.TemporaryDirectory() as scratch:
        caches = {"ZIG_GLOBAL_CACHE_DIR": str(home() / "zig"), "ZIG_LOCAL_CACHE_DIR": scratch}
        argv = [ZIG, *map(str, arguments)]
        done = subprocess.run(argv, env=os.environ | caches, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def program(path, source, *flags, target=ARM64, language="c"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, f"unit.{language}").write_text(source)
        driver = "cc" if language == "c" else "c++"
        zig(
            driver,
            "-target",
            target,
            "-O2",
            "-fPIC",
            "-w",
            f"unit.{language}",
            "-o",
            path,
            *flags,
            cwd=scratch,
        )
    return path


def library(path, source, *flags, soname=None, **options):
    """The SONAME is the file's name unless given; an empty one is left out."""
    soname = Path(path).name if soname is None else soname
    naming = [f"-Wl,-soname,{soname}"] if soname else []
    return program(path, source, "-shared", *naming, *flags, **options)
