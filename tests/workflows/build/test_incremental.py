"""What a change rebuilds, and what it leaves."""

import os
import shutil

import pytest

from support import elves
from support.miniature import BOARD, miniature, own_package
from support.models import tiny_classifier

BUILD = ("target=board", "model=tiny")


def cxx_work(result):
    return [subject for subject in result.steps("compile") if subject.startswith("runtime/")]


def edit(path, old, new):
    """Change a file and keep its time, which a careless build system would trust."""
    before = path.stat()
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def built(project):
    project.warm("linux-arm64").write("targets/board.yaml", "extends: linux-arm64\n")
    project.build(*BUILD)
    return project


def test_a_second_run_rebuilds_nothing_and_imports_neither_tvm_nor_onnx(built):
    for name in ("targets/board.yaml", "models/tiny.yaml"):
        built.write(name, (built.folder / name).read_text() + "# a comment\n")
    result = built.scons(*BUILD, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {
        line.rpartition("| ")[2].strip() for line in result.output.splitlines() if "import time" in line
    }
    assert "crossdeploy.builders.graph" in imported
    assert not imported & {"tvm", "tvm_ffi", "onnx", "onnxruntime", "numpy", "jsonschema", "elftools"}
    assert result.work == []


def test_changing_a_model_recompiles_no_cxx(built):
    tiny_classifier(built.folder / "models", seed=1)
    result = built.scons(*BUILD)
    assert [subject.split()[0] for subject in result.steps("compile")] == ["tiny"]


def test_changing_the_cpu_recompiles_the_model_and_not_the_runtime(built):
    built.write("targets/board.yaml", "extends: linux-arm64\ncpu: cortex-a76\n")
    result = built.scons(*BUILD)
    (subject,) = result.steps("compile")
    assert subject.startswith("tiny for cortex-a76")


def test_a_second_board_of_the_same_abi_compiles_no_runtime(built):
    result = built.scons("target=rk3588,raspberry-pi-5,tda4vm", "cache=none")
    assert len(result.archives) == 3
    assert not result.steps("compile") and not result.steps("link")


def test_changing_one_of_our_cxx_files_recompiles_only_its_unit(built):
    source = own_package(built) / "runtime/api/cores.cc"
    assert built.scons(*BUILD).work == []
    source.write_text(source.read_text() + "\nint one_more_function() { return 1; }\n")
    assert built.scons(*BUILD).steps("compile") == ["runtime/library.cc (aarch64, zig)"]


def test_a_damaged_output_is_made_again(built):
    files = [built.folder / "dist/board-tiny.tar.gz", built.folder / "dist/board-tiny/models/tiny.so"]
    files += built.folder.glob("build/runtime/*/library/libtvm_runtime.so")
    before = [file.read_bytes() for file in files]
    for file in files:
        file.write_bytes(b"damaged")
    built.build(*BUILD)
    assert [file.read_bytes() for file in files] == before


RECIPE = """
from pathlib import Path

import onnx

def build():
    model = onnx.load(Path(__file__).with_name("tiny.onnx"))
    model.graph.node[1].op_type = "Relu"
    return model
"""


@pytest.mark.ci
def test_after_each_kind_of_change_the_result_equals_a_clean_build(project, tmp_path):
    package, folder = miniature(project), project.folder
    zig = tmp_path / "zig"
    zig.mkdir()
    for name in ("lib", "LICENSE"):
        (zig / name).symlink_to(elves.ZIG.with_name(name))
    (zig / "zig").write_text(
        f'#!/bin/sh\ncase "$*" in *" -c "*) extra=-O2 ;; esac\nexec "{elves.ZIG}" "$@" $extra\n'
    )
    (zig / "zig").chmod(0o755)
    project.write("toolchains/own.yaml", f"kind: zig\nsource: {{path: '{zig}'}}\n")
    settings = "toolchain: own\nsysroot: {path: ../root}\n"
    settings += "libraries: [../vendor/liba.so]\nlibrary_dirs: ../vendor\ndefines: A=1\n"
    board = project.write("targets/mini.yaml", BOARD + settings)
    needed = elves.library(folder / "vendor/libb.so", "int b() { return 1; }")
    elves.library(folder / "vendor/liba.so", "int b(); int a() { return b(); }", needed)
    (folder / "root/usr/lib").mkdir(parents=True)
    project.write("models/made.py", RECIPE)
    project.write("models/made.yaml", "extends: tiny\nsource: {recipe: made.py}\n")
    changes = {
        "header": lambda: edit(package / "runtime/api/answer.h", "42", "43"),
        "flag": lambda: edit(board, "defines: A=1", "compile_flags: -Dcd_answer=cd_reply"),
        "toolchain": lambda: edit(zig / "zig", "extra=-O2", "extra=-O0"),
        "sysroot file": lambda: shutil.copy(needed, folder / "root/usr/lib"),
        "prebuilt library": lambda: elves.library(folder / "vendor/liba.so", "int a() { return 7; }"),
        "weights": lambda: tiny_classifier(folder / "models", seed=1),
        "recipe": lambda: edit(folder / "models/made.py", '"Relu"', '"Tanh"'),
        "our own stage": lambda: edit(
            package / "site_scons/crossdeploy/bundle/archive.py", "compresslevel=3", "compresslevel=1 "
        ),
    }
    words = ["target=mini", "check=0", f"cache={tmp_path / 'cache'}"]

    def archive(*more):
        (name,) = project.scons(*words, *more).archives
        return (folder / name).read_bytes()

    for kind, change in changes.items():
        model = {"weights": "model=tiny", "recipe": "model=made"}.get(kind, "model=")
        before = archive(model)
        change()
        clean = archive(model, "cache=none", f"build_dir=clean/{kind}", f"out=clean/{kind}/out")
        assert before != archive(model) == clean, kind
