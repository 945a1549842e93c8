"""The same inputs give the same bytes, and `reproduce` notices when they do not."""

import json
import tarfile

import pytest

from crossdeploy.core.files import files_under
from support.miniature import BOARD, miniature
from support.models import photos
from support.sbom import read_sbom

PLANTED = """
cmake_minimum_required(VERSION 3.20)
project(planted C)
set(CMAKE_C_COMPILER_LAUNCHER env -u SOURCE_DATE_EPOCH)  # which would otherwise pin __TIME__
add_library(planted planted.c)
target_compile_options(planted PRIVATE -Wno-date-time)
target_compile_definitions(planted PRIVATE HERE="${CMAKE_SOURCE_DIR}")
install(TARGETS planted)
"""


def run_reproduce(project, *words, fails=False):
    return project.scons("reproduce", *words, fails=fails).output


@pytest.mark.ci
def test_the_real_runtime_and_tiny_models_at_fp32_and_int8(project):
    photos(project.folder / "photos", 30)
    settings = "precision: int8\ncalibration: {data: ../photos}\naccuracy: {min_top1_agreement: 0}\n"
    project.write("models/small.yaml", f"extends: tiny\n{settings}")
    output = run_reproduce(project, "target=linux-arm64,android-arm64-portable", "model=tiny,small")
    assert output.count("identical: ") == output.count("small+tiny-int8.tar.gz") == 2


@pytest.mark.full
def test_resnet18_with_zig_and_gcc(project):
    output = run_reproduce(
        project, "target=linux-arm64,android-arm64-portable,linux-arm64-gcc", "model=resnet18"
    )
    assert output.count("identical: ") == 3


@pytest.mark.ci
def test_a_planted_time_or_path_is_caught(project):
    miniature(project)
    for name, value in (("time", "__TIME__"), ("path", "HERE")):
        project.write(f"{name}/CMakeLists.txt", PLANTED)
        project.write(f"{name}/planted.c", f"const char* planted(void) {{ return {value}; }}")
        # Without the waiver the audit would refuse the path first.
        waived = BOARD.replace("undefined-symbol, file: models/*", "build-path, file: lib/libplanted.so")
        project.write(f"targets/{name}.yaml", f"{waived}packages: {{name: planted, cmake: ../{name}}}\n")
    output = run_reproduce(project, "target=mini,time,path", fails=True)
    assert "identical: mini-runtime.tar.gz" in output
    for name in ("time", "path"):
        assert (
            f"{name}-runtime.tar.gz: error: the two builds differ: lib/libplanted.so, section .rodata"
            in output
        )


def test_source_date_epoch_is_honoured(project):
    folder = project.warm("host").build("target=host", env={"SOURCE_DATE_EPOCH": "1700000000"})
    with tarfile.open(f"{folder}.tar.gz") as archive:
        assert {(member.mtime, member.uid, member.uname) for member in archive} == {(1700000000, 0, "")}


@pytest.mark.parametrize(
    "target", ["linux-arm64", "android-arm64-portable", pytest.param("linux-arm64-gcc", marks=pytest.mark.ci)]
)
def test_the_sbom_is_valid_and_lists_every_library(bundle, target):
    folder = bundle(target)
    hashes = json.loads((folder / "manifest.json").read_text())["files"]
    listed = {name: part["hashes"][0]["content"] for name, part in read_sbom(folder).items()}
    for name in (f"lib/{name}" for name in files_under(folder / "lib") if ".so" in name):
        assert listed[name] == hashes[name]
