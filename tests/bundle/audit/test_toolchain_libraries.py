"""GCC's own libraries, the probe, and a real board's root."""

import re
import subprocess

import pytest

from crossdeploy.config.board import load_board
from crossdeploy.core.elf import read_elf
from crossdeploy.device.emulator import find_emulator
from crossdeploy.native.toolchains import find_tools
from support.downloads import debian_arm64_root
from support.elves import library

pytestmark = pytest.mark.ci
GCC = "linux-arm64-gcc"
OPENMP = """
#include <charconv>
#include <iostream>
int main() {
  int sum = 0;
#pragma omp parallel for reduction(+ : sum)
  for (int i = 0; i < 10; ++i) sum += i;
  char text[16] = {};
  std::to_chars(text, text + 15, sum / 2.0);  // GLIBCXX_3.4.29
  std::cout << text;
}
"""


@pytest.fixture
def app(board):
    compiler = find_tools(board.catalog, board.store, load_board(board.catalog, GCC)).user
    (board.vendor / "app.cc").write_text(OPENMP)
    subprocess.run([compiler.wrapper("cxx"), "-fopenmp", "app.cc", "-o", "app"], cwd=board.vendor, check=True)
    return "programs: vendor/app\n"


def test_shared_runtimes_are_shipped_from_the_same_toolchain(board, app):
    assert "bin/app: error: it needs libgomp.so.1, which was not found" in board.refusal(app)
    bundle = board.build(app, GCC)
    assert {"libstdc++.so.6", "libgomp.so.1", "libgcc_s.so.1"} <= {
        file.name for file in bundle.glob("lib/*.so*")
    }
    assert len(list((bundle / "licenses/toolchain").iterdir())) >= 2
    assert board.run_moved(bundle, "app") == "22.5"


def test_libstdcxx_is_shipped_only_where_the_boards_is_too_old(board, app):
    has = (
        app
        + "system_libraries: [libstdc++.so.6, libgomp.so.1, libgcc_s.so.1]\nsymbol_versions: {GLIBCXX: %s}"
    )
    assert not (board.build(has % "3.4.33", GCC) / "lib/libstdc++.so.6").exists()
    assert (board.build(has % "3.4.28", GCC) / "lib/libstdc++.so.6").exists()
    output = board.refusal(has % "3.4.28")
    assert re.search(
        r"needs GLIBCXX_3.4.29 for _ZSt8to_chars\w+, but the board's libstdc\+\+.so.6 has GLIBCXX_3.4.28",
        output,
    )


def test_an_old_libstdcxx_in_the_sysroot_is_seen(board, app):
    (board.vendor / "old.map").write_text("GLIBCXX_3.4 { *; }; GLIBCXX_3.4.9 {}; CXXABI_1.3 {};")
    old = board.project.folder / "root/usr/lib/libstdc++.so.6"
    library(old, "int f(void) { return 1; }", f"-Wl,--version-script={board.vendor}/old.map")
    output = board.refusal(app + "sysroot: {path: root}\nsystem_libraries: [libgomp.so.1, libgcc_s.so.1]")
    assert "the board's libstdc++.so.6 has GLIBCXX_3.4.9" in output


@pytest.mark.parametrize(
    ("flags", "parent", "message"),
    [
        ("", "linux-arm64", "builds for x86_64, but the board is aarch64"),
        ("-std=c++17", "host-gcc", "is too old"),
    ],
)
def test_the_probe_stops_a_wrong_compiler_before_the_long_build(board, flags, parent, message):
    for name in ("g++", "gcc"):
        board.project.write(f"sdk/bin/{name}", f'#!/bin/sh\nexec /usr/bin/{name} "$@" {flags}\n').chmod(0o755)
    board.project.write("toolchains/sdk.yaml", "kind: gcc\nsource: {path: ../sdk}\n")
    output = board.refusal("toolchain: sdk", parent)
    assert message in output
    assert "compile" not in output.partition("error:")[0]


def test_closure_of_debians_curl_agrees_with_the_real_loader(board):
    root = debian_arm64_root("curl", "libc6-dev")
    folders = ", ".join(f"'{root}/{part}/aarch64-linux-gnu'" for part in ("lib", "usr/lib"))
    bundle = board.build(f"programs: '{root}/usr/bin/curl'\nlibrary_dirs: [{folders}]", "raspberry-pi-5")
    qemu = find_emulator(board.store, load_board(board.catalog, "linux-arm64").arch)
    loader = [qemu, "-L", root, root / "lib/aarch64-linux-gnu/ld-linux-aarch64.so.1", "--inhibit-cache"]
    listed = subprocess.run(
        [*loader, "--list", root / "usr/bin/curl"], env={}, capture_output=True, text=True, check=True
    )
    loaded = set(re.findall(r"^\s*(lib\S+) =>", listed.stdout, re.MULTILINE))
    shipped = {file.name for file in bundle.glob("lib/*.so*")} - {"libtvm_runtime.so"}
    assert len(shipped) > 20
    assert shipped == loaded - {"libc.so.6", "libresolv.so.2"}
    assert board.run_moved(bundle, "curl", "--version").startswith("curl ")


def test_a_real_root_with_absolute_links_and_linker_scripts_is_a_sysroot(board):
    root = debian_arm64_root("curl", "libc6-dev")
    assert (root / "usr/lib/aarch64-linux-gnu/libm.so").readlink().is_absolute()
    board.project.write(
        "m/m.c", '#include <math.h>\n#include <stdio.h>\nint main(int n) { printf("%.2f", exp(n)); }'
    )
    board.project.write(
        "m/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(m C)\n"
        "add_executable(e m.c)\ntarget_link_libraries(e m)\ninstall(TARGETS e)",
    )
    settings = (
        f"libc: {{kind: glibc, version: 2.36}}\nsysroot: {{path: '{root}'}}\npackages: {{name: m, cmake: m}}"
    )
    bundle = board.build(settings + f"\nprograms: '{root}/usr/bin/curl'", GCC)
    assert "libm.so.6" in read_elf(bundle / "bin/e").needed
    assert not (bundle / "lib/libcurl.so.4").exists()
    assert board.run_moved(bundle, "e") == "2.72"
