"""CMake, pkg-config and the C++ wrapper, from a moved bundle."""

import os
import re
import shutil
import subprocess

import pytest

from crossdeploy.core.version import VERSION
from sdk.samples import PROGRAMS
from support.project import REPOSITORY

pytestmark = pytest.mark.ci
MANUAL = REPOSITORY / "docs/applications.md"


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_manuals_cmake_project_builds_the_cxx_wrappers_test(moved, sized, tmp_path):
    bundle = shutil.copytree(moved, tmp_path / "a bundle")
    (tmp_path / "CMakeLists.txt").write_text(MANUAL.read_text().split("```cmake\n")[1].split("```")[0])
    shutil.copy(PROGRAMS / "wrapper_test.cc", tmp_path / "app.cc")
    flags = "-DCMAKE_CXX_FLAGS=-std=c++11 -Wall -Wextra -Wpedantic -Werror -fsanitize=address"
    # Or CMake would hide the header's warnings.
    strict = "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON"
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={bundle}", flags, strict, cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/app", bundle / "models", sized, env={}) == "passed\n"


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("0.0.1", True),
        (f"{VERSION} EXACT", True),
        ("999", False),
        (f"0...<{VERSION}", False),
        ("0...999", True),
    ],
)
def test_cmake_compares_versions(moved, tmp_path, wanted, found):
    lines = [
        "cmake_minimum_required(VERSION 3.19)",
        "project(p NONE)",
        f"find_package(crossdeploy {wanted} QUIET)",
    ]
    lines += ['message(STATUS "models: ${crossdeploy_MODELS_DIR}.")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    printed = run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={moved}", cwd=tmp_path)
    assert f"models: {moved / 'models' if found else ''}." in printed


def test_the_manuals_pkg_config_line(moved, tmp_path):
    bundle = shutil.copytree(moved, tmp_path / "bundle")
    (line,) = re.findall(r"^cc .*pkg-config.*$", MANUAL.read_text(), re.M)
    run("sh", "-c", line, cwd=bundle)
    assert "copy" in run(bundle / "app", bundle / "models/sum.so", cwd="/", env={})
    env = os.environ | {"PKG_CONFIG_PATH": str(bundle / "lib/pkgconfig")}
    assert run("pkg-config", "--modversion", "crossdeploy", env=env) == f"{VERSION}\n"
