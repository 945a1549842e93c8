"""Which libraries are shipped, on real ELF files."""

import json
import shutil

import pytest

from crossdeploy.bundle.placing import patchelf
from crossdeploy.core import process
from crossdeploy.core.elf import read_elf
from crossdeploy.native.sysroot import resolve_inside
from support.elves import library, program

MAIN = '#include <stdio.h>\nint a(void);\nint main() { printf("%d", a()); }'
CALLS_B = "int b(void); int a(void) { return b() + 1; }"
B = "int b(void) { return 41; }"


def shipped(bundle):
    return sorted(file.name for file in bundle.glob("lib/*.so*") if file.name != "libtvm_runtime.so")


@pytest.mark.parametrize("parent", ["linux-arm64", "android-arm64-portable"])
def test_a_second_level_library_loads_after_the_bundle_is_moved(board, parent):
    b = library(board.vendor / "deep/libb.so.1.2.3", B, soname="libb.so.1")
    (board.vendor / "deep/libb.so.1").symlink_to(b.name)
    a = library(board.vendor / "liba.so", CALLS_B, b, f"-Wl,-rpath,{board.vendor}/deep")
    program(board.vendor / "app", MAIN, a)
    original = a.read_bytes()
    bundle = board.build("programs: vendor/app\nlibrary_dirs: [vendor, vendor/deep]", parent)
    assert {"liba.so", "libb.so.1"} <= set(shipped(bundle))
    assert read_elf(bundle / "lib/liba.so").runpath == ("$ORIGIN",)
    assert a.read_bytes() == original
    assert board.run_moved(bundle, "app") == "42"


def test_cycles_and_libraries_without_a_soname(board):
    b = library(board.vendor / "libb.so", B, soname="")
    a = library(board.vendor / "liba.so", CALLS_B, b)
    library(b, "int a(void); int c(void) { return a(); }" + B, a, soname="")
    program(board.vendor / "app", MAIN, a)
    assert any("/" in name for name in read_elf(a).needed)
    bundle = board.build("programs: vendor/app\nlibrary_dirs: vendor")
    assert shipped(bundle) == ["liba.so", "libb.so"]
    assert board.run_moved(bundle, "app") == "42"


def test_rpath_is_passed_down_and_runpath_is_not(board):
    b = library(board.vendor / "private/libb.so", B)
    a = library(board.vendor / "private/liba.so", CALLS_B, b)
    app = program(board.vendor / "app", MAIN, a)
    process.run([patchelf(), "--force-rpath", "--set-rpath", "$ORIGIN/private", app])
    assert shipped(board.build("programs: vendor/app")) == ["liba.so", "libb.so"]
    library(b, "int b(void) { return 1; }")
    assert board.project.scons("target=board.yaml").steps("audit")
    process.run([patchelf(), "--set-rpath", "$ORIGIN/private", app])
    assert "lib/liba.so: error: it needs libb.so, which was not found" in board.refusal(
        "programs: vendor/app"
    )


def test_what_the_board_has_is_left_and_explained(board):
    root = board.project.folder / "root"
    b = library(root / "opt/real/libb.so.1.0", B, soname="libb.so.1")
    (root / "usr/lib/aarch64-linux-gnu").mkdir(parents=True)
    (root / "lib").symlink_to("/usr/lib")
    (root / "usr/lib/aarch64-linux-gnu/libb.so.1").symlink_to("/opt/real/libb.so.1.0")
    shutil.copy(b, board.vendor / "libb.so.1")
    mali = library(board.vendor / "libmali.so.1", "int gpu(void) { return 1; }")
    library(board.vendor / "liba.so", "int gpu(); int g() { return gpu(); }" + CALLS_B, b, mali)
    settings = "libraries: vendor/liba.so\nlibrary_dirs: vendor\nsysroot: {path: root}\n"
    bundle = board.build(settings + "system_libraries: libmali.so*", "rk3588")
    assert shipped(bundle) == ["liba.so"]
    assert {"libb.so.1", "libmali.so.1"} <= set(
        json.loads((bundle / "manifest.json").read_text())["system_libraries"]
    )
    lines = [
        " ".join(line.split())
        for line in board.project.scons("explain", "target=board.yaml").output.splitlines()
    ]
    assert "libb.so.1 left to the board in the board's sysroot" in lines
    assert "lib/liba.so shipped listed in the board file" in lines
    assert "sysroot.path root board.yaml:4" in lines
    assert any(line.startswith("cpu cortex-a76") and "targets/rk3588.yaml:" in line for line in lines)


def test_links_never_leave_the_sysroot(tmp_path):
    for name, target in {"abs": "/etc/passwd", "up": "../../../etc", "loop": "loop"}.items():
        (tmp_path / name).symlink_to(target)
    assert resolve_inside(tmp_path, "abs") == resolve_inside(tmp_path, "up/passwd") == tmp_path / "etc/passwd"
    assert not resolve_inside(tmp_path, "loop").exists()


def test_two_files_with_one_soname(board):
    library(board.vendor / "one/libb.so", B)
    library(board.vendor / "two/libb.so", "int b(void) { return 2; }")
    output = board.refusal("libraries: [vendor/one/libb.so, vendor/two/libb.so]")
    assert "two different files claim the name libb.so: vendor/one/libb.so and vendor/two/libb.so" in output


def test_files_that_are_not_libraries_are_all_named(board):
    whole = library(board.vendor / "libcut.so", B)
    whole.write_bytes(whole.read_bytes()[:700])
    (board.vendor / "libtext.so").write_text("INPUT(libb.so.1)\n")
    (board.vendor / "libgone.so").symlink_to("libgone.so.1")
    output = board.refusal("libraries: [vendor/libcut.so, vendor/libtext.so, vendor/libgone.so]")
    assert "vendor/libcut.so: error: this ELF file is truncated or damaged" in output
    assert "vendor/libtext.so: error: this is not an ELF file: it is a linker script" in output
    assert "vendor/libgone.so: error: this is a link to libgone.so.1, which does not exist" in output
