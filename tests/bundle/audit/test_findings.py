"""Files that would not load on the board are refused at build time."""

import json
import random

import pytest

from crossdeploy.bundle.placing import patchelf
from crossdeploy.core import process
from crossdeploy.core.elf import read_elf
from crossdeploy.core.errors import UserError
from support.elves import library, program, zig

F = "int f(void) { return 1; }"
PUTS = 'int puts(const char*); int f(void) { return puts("a"); }'


def test_every_finding_comes_in_one_run_and_the_last_good_bundle_stays(board):
    good = board.build("", "raspberry-pi-5")
    before = (good.parent / "board-runtime.tar.gz").read_bytes()
    vendor = board.vendor
    library(vendor / "libhost.so", F, target="x86_64-linux-gnu.2.28")
    library(vendor / "libsmall.so", F, "-Wl,-z,max-page-size=4096")
    library(vendor / "liblost.so", "int nobody(void); int f(void) { return nobody(); }")
    library(vendor / "libpath.so", f'const char* f(void) {{ return "{vendor}/data"; }}')
    library(vendor / "libtext.so", '__asm__(".text\\n.globl f\\nf: .quad f");', "-Wl,-z,notext")
    process.run([patchelf(), "--set-execstack", library(vendor / "libstack.so", F)])
    process.run(
        [
            patchelf(),
            "--replace-needed",
            "libc.so.6",
            "libc.musl-aarch64.so.1",
            library(vendor / "libmusl.so", PUTS),
        ]
    )
    process.run([patchelf(), "--set-interpreter", "/opt/sdk/ld.so", program(vendor / "app", "int main() {}")])
    names = ", ".join(f"vendor/{file.name}" for file in vendor.glob("*.so"))
    output = board.refusal(f"libraries: [{names}]\nprograms: vendor/app", "raspberry-pi-5")
    for expected in (
        "lib/libhost.so: error: it is built for x86_64 (64-bit), but the board is aarch64",
        "lib/libsmall.so: error: it is aligned for pages of 4096 bytes",
        "-Wl,-z,max-page-size=16384",
        "lib/liblost.so: error: it uses nobody, which none of its libraries defines",
        "lib/libpath.so: error: it holds a path of this machine",
        "lib/libtext.so: error: it has text relocations",
        "lib/libstack.so: error: it asks for an executable stack",
        "lib/libmusl.so: error: it is built for musl, but the board has glibc",
        "bin/app: error: its interpreter is /opt/sdk/ld.so",
    ):
        assert expected in output
    assert output.count("error:") == 8
    assert (good.parent / "board-runtime.tar.gz").read_bytes() == before
    assert sorted(file.name for file in good.glob("lib/*.so*")) == ["libtvm_runtime.so"]


def test_a_newer_glibc_than_the_boards(board):
    source = "#include <dlfcn.h>\nvoid* f(void) { return dlopen(0, 1); }"
    library(board.vendor / "libnew.so", source, target="aarch64-linux-gnu.2.34")
    output = board.refusal("libraries: vendor/libnew.so", "rk3588")
    assert (
        "lib/libnew.so: error: it needs GLIBC_2.34 for dlopen, but the board's libc.so.6 has GLIBC_2.31"
        in output
    )
    assert (board.build("libraries: vendor/libnew.so", "raspberry-pi-5") / "lib/libnew.so").exists()


def test_glibc_2_9_is_older_than_2_28(board):
    source = "int pipe2(int*, int); int f(int* p) { return pipe2(p, 0); }"
    old = library(board.vendor / "libold.so", source, target="x86_64-linux-gnu.2.28")
    assert "GLIBC_2.9" in read_elf(old).needed_versions["libc.so.6"]
    assert (board.build("libraries: vendor/libold.so", "linux-x86_64") / "lib/libold.so").exists()


def test_undefined_symbols_name_the_library_that_has_them(board):
    library(board.vendor / "libhas.so", "int helper(void) { return 1; }")
    source = (
        "double exp(double); int helper(), puts(); double f(double x) { return exp(x) + helper() + puts(); }"
    )
    (board.vendor / "u.c").write_text(source)
    zig("cc", "-target", "aarch64-linux-gnu", "-O2", "-fPIC", "-w", "-c", "u.c", cwd=board.vendor)
    zig("ld.lld", "-shared", "u.o", "-o", "libunder.so", cwd=board.vendor)
    output = board.refusal("libraries: vendor/libunder.so\nlibrary_dirs: vendor")
    assert "it uses helper, which none of its libraries defines; libhas.so does" in output
    assert "it uses exp, which none of its libraries defines; libm.so.6 does" in output
    assert "puts" not in output


def test_a_waiver_covers_only_what_it_names_and_is_recorded(board):
    library(board.vendor / "libx.so", "int one(), two(); int f(void) { return one() + two(); }")
    settings = "libraries: vendor/libx.so\n"
    settings += "waive: [{check: undefined-symbol, file: lib/libx.so, %s reason: the app has it}]"
    assert "it uses two, which" in board.refusal(settings % "subject: one,")
    waivers = json.loads((board.build(settings % "") / "manifest.json").read_text())["waivers"]
    assert sorted((entry["subject"], entry["reason"]) for entry in waivers) == [
        ("one", "the app has it"),
        ("two", "the app has it"),
    ]


@pytest.mark.ci
@pytest.mark.parametrize(
    ("parent", "flags", "message"),
    [
        ("linux-riscv64", ["--target=riscv64-linux-gnu", "-mabi=lp64"], "lp64, but the board's is lp64d"),
        (
            "linux-armv7",
            ["--target=armv7a-linux-gnueabi", "-mfloat-abi=soft"],
            "soft, but the board's is hard",
        ),
    ],
)
def test_a_soft_float_library_on_a_hard_float_board(board, parent, flags, message):
    (board.vendor / "s.c").write_text("float f(float x) { return x; }")
    zig("clang", *flags, "-fPIC", "-c", "s.c", cwd=board.vendor)
    zig("ld.lld", "-shared", "s.o", "-o", "libsoft.so", cwd=board.vendor)
    assert f"lib/libsoft.so: error: its float ABI is {message}" in board.refusal(
        "libraries: vendor/libsoft.so", parent
    )


def test_any_damage_to_an_elf_file_gives_facts_or_a_message(tmp_path):
    whole = library(tmp_path / "libx.so", PUTS, "-s").read_bytes()
    rng, outcomes = random.Random(5), set()
    for _ in range(600):
        damaged = bytearray(whole[: rng.choice([len(whole), len(whole), rng.randrange(len(whole))])])
        for _ in range(rng.randrange(6) if damaged else 0):
            damaged[rng.randrange(len(damaged))] = rng.choice([0, 255, rng.randrange(256)])
        (tmp_path / "d.so").write_bytes(damaged)
        try:
            outcomes.add(type(read_elf(tmp_path / "d.so")).__name__)
        except UserError:
            outcomes.add("message")
    assert outcomes == {"Elf", "message"}
