"""The audit's rules for each loader, beside what the real glibc does with the same files."""

import dataclasses
import struct
import subprocess

import pytest

from crossdeploy.bundle.closure import Member
from crossdeploy.bundle.loaders import loader_findings
from crossdeploy.bundle.placing import patchelf
from crossdeploy.bundle.sections import restore_section_headers
from crossdeploy.bundle.system import System
from crossdeploy.config.board import Libc, load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.core import process
from crossdeploy.core.elf import read_elf
from crossdeploy.device.qemu import Qemu
from crossdeploy.native.toolchains import find_tools
from support.downloads import store
from support.elves import library, program, zig

ANSWER = "static int v = 42; int* volatile table[] = {&v, &v}; int answer(void) { return *table[1]; }"
PUTS = 'int puts(const char*); void hello(void) { puts("hello"); }'
MAIN = '#include <stdio.h>\nint answer(void);\nint main() { printf("%d", answer()); }'
GLIBC = ("2.28", "2.34", "2.39")


def link(path, source, *flags):
    """Link with lld itself, whose flags Zig's driver would filter."""
    path.parent.mkdir(exist_ok=True)
    (path.parent / "unit.c").write_text(source)
    zig("clang", "--target=aarch64-linux-gnu", "-O1", "-fPIC", "-c", "unit.c", cwd=path.parent)
    kind = ["-shared", "-soname", path.name] if path.suffix == ".so" else ["-e", "answer"]
    zig("ld.lld", *kind, "unit.o", *flags, "-o", path, cwd=path.parent)
    return path


def changed(path, offset, layout, *values):
    image = bytearray(path.read_bytes())
    struct.pack_into(layout, image, offset, *values)
    path.write_bytes(image)
    return path


def without_section_headers(path):
    (start,) = struct.unpack_from("<Q", path.read_bytes(), 40)
    changed(changed(path, 40, "<Q", 0), 58, "<HHH", 0, 0, 0)
    path.write_bytes(path.read_bytes()[:start])
    return path


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boards")
    for version in GLIBC:
        text = f'extends: linux-arm64\nlibc: {{kind: glibc, version: "{version}"}}'
        (folder / f"{version}.yaml").write_text(text)
    return {version: load_board(Catalog(folder), str(folder / f"{version}.yaml")) for version in GLIBC}


@pytest.fixture(scope="module")
def checks(boards, tmp_path_factory):
    """Return a function from a file and a C library to the checks that the file fails."""
    board = boards["2.28"]
    system = System.of(board, find_tools(Catalog(tmp_path_factory.mktemp("none")), store(), board))

    def failed(path, libc, page_size=4096):
        libc = Libc(kind="bionic", api=libc) if isinstance(libc, int) else boards[libc].libc
        member = Member(name=path.name, state="shipped", why="", folder="lib" if path.suffix else "bin")
        other = dataclasses.replace(system, libc=libc, page_size=page_size)
        return [finding.check for finding in loader_findings(member, read_elf(path), other)]

    return failed


def _libc_stub(folder):
    (folder / "libc.map").write_text("GLIBC_2.17 { global: puts; local: *; };")
    flags = ["-soname", "libc.so.6", "--version-script", folder / "libc.map"]
    return link(folder / "stub/libc.so", "int puts(const char* s) { return 0; }", *flags)


def _marked_as_a_program(path):
    link(path, ANSWER, "-z", "now")
    image = path.read_bytes()
    return changed(path, image.index(struct.pack("<qQ", 0x6FFFFFFB, 1)) + 8, "<Q", 0x8000001)


def _with_unknown_relocation(path):
    image = link(path, ANSWER, "-z", "nocombreloc").read_bytes()
    return changed(path, image.index(struct.pack("<Q", 1027)), "<Q", 1041)


LIBRARIES = {
    "plain": (lambda path: link(path, ANSWER), ()),
    "relr": (lambda path: link(path, ANSWER, "--pack-dyn-relocs=relr"), ("2.28", "2.34")),
    "unmarked relr": (
        lambda path: link(path, ANSWER + PUTS, "--pack-dyn-relocs=relr", _libc_stub(path.parent)),
        GLIBC,
    ),
    "android's packing": (lambda path: link(path, ANSWER, "--pack-dyn-relocs=android"), GLIBC),
    "rel": (lambda path: link(path, ANSWER, "-z", "rel"), GLIBC),
    "freebsd": (lambda path: changed(link(path, ANSWER), 7, "B", 9), GLIBC),
    "gnu abi 2": (lambda path: changed(link(path, ANSWER), 7, "BB", 3, 2), ()),
    "gnu abi 3": (lambda path: changed(link(path, ANSWER), 7, "BB", 3, 3), GLIBC),
    "pie": (_marked_as_a_program, GLIBC),
    "unknown relocation": (_with_unknown_relocation, GLIBC),
}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    return program(folder / "app", MAIN, link(folder / "libx.so", ANSWER))


@pytest.mark.ci
@pytest.mark.parametrize("name", LIBRARIES)
def test_the_audit_refuses_just_what_each_real_glibc_gets_wrong(name, app, boards, checks, tmp_path):
    make, refusing = LIBRARIES[name]
    made = make(tmp_path / "libx.so")
    process.run([patchelf(), "--remove-rpath", app])
    for version, board in boards.items():
        argv = [*Qemu(board, store()).prefix, "-E", f"LD_LIBRARY_PATH={tmp_path}", app]
        works = subprocess.run(argv, env={}, cwd=tmp_path, capture_output=True, text=True).stdout == "42"
        assert (works, not checks(made, version)) == (version not in refusing,) * 2, version


@pytest.mark.parametrize(
    ("flags", "first_api"),
    [
        (["--pack-dyn-relocs=android"], 24),
        (["--pack-dyn-relocs=relr", "--use-android-relr-tags"], 28),
        (["--pack-dyn-relocs=relr"], 30),
    ],
)
def test_each_packing_of_relocations_has_its_first_android(flags, first_api, checks, tmp_path):
    made = link(tmp_path / "libx.so", ANSWER, *flags)
    for api in (24, 27, 28, 29, 30):
        assert checks(made, api) == (["relocations"] if api < first_api else [])


def test_what_only_android_refuses(checks, tmp_path):
    data = link(tmp_path / "libdata.so", "int shared = 1;")
    code = '__asm__(".section .wx,\\"awx\\"\\nnop");'
    (tmp_path / "copy.c").write_text("extern int shared; int answer(void) { return shared; }")
    zig("clang", "--target=aarch64-linux-gnu", "-fno-pic", "-c", "copy.c", cwd=tmp_path)
    zig(
        "ld.lld",
        "-e",
        "answer",
        "--dynamic-linker=/system/bin/linker64",
        "copy.o",
        data,
        "-o",
        "old",
        cwd=tmp_path,
    )
    tls = "__thread int n; int answer(void) { return n; }"
    for made, expected in (
        (link(tmp_path / "libwx.so", code), ["writable-code"]),
        (tmp_path / "old", ["relocations", "file-type"]),
        (link(tmp_path / "tls", tls, "-pie", "--dynamic-linker=/system/bin/linker64"), ["elf-header"]),
        (without_section_headers(link(tmp_path / "libbare.so", ANSWER)), ["elf-header"]),
    ):
        assert (checks(made, 30), checks(made, "2.28")) == (expected, [])
    restore_section_headers(tmp_path / "libbare.so", tmp_path / "librestored.so")
    assert checks(tmp_path / "librestored.so", 30) == []


def test_relro_that_ends_inside_a_large_page_takes_variables_with_it(checks, tmp_path):
    # GNU ld's layout: variables follow RELRO in one segment, at the next common page.
    (tmp_path / "layout.ld").write_text(
        "SECTIONS { . = SIZEOF_HEADERS; .text : { *(.text) } . = 0x8000; .dynamic : { *(.dynamic) } "
        ".got : { *(.got) } . = ALIGN(CONSTANT(COMMONPAGESIZE)); .data : { *(.data) } }"
    )
    large = ["-z", "max-page-size=16384"]
    bad = link(tmp_path / "libbad.so", ANSWER, *large, "-T", "layout.ld")
    assert (checks(bad, 24, 16384), checks(bad, 24, 4096), checks(bad, "2.28", 16384)) == (["relro"], [], [])
    for flags in (["-T", "layout.ld", "-z", "common-page-size=16384"], []):
        assert checks(link(tmp_path / "libgood.so", ANSWER, *large, *flags), 24, 16384) == []


def test_a_build_refuses_packed_relocations_and_names_both_versions_of_a_vendors_library(board):
    link(board.vendor / "libpacked.so", ANSWER, "--pack-dyn-relocs=relr")
    for version, name in (("1.4", "old/libengine.so"), ("1.9", "libengine.so")):
        script = board.project.write(f"{version}.map", f"VERS_{version} {{ global: answer; local: *; }};")
        library(board.vendor / name, ANSWER, f"-Wl,--version-script={script}")
    program(board.vendor / "app", MAIN, board.vendor / "old/libengine.so")
    output = board.refusal("programs: vendor/app\nlibraries: vendor/libpacked.so\nlibrary_dirs: vendor")
    assert "it has DT_RELR relocations, which the loader of glibc 2.28 does not apply" in output
    assert "it needs VERS_1.4 for answer, but the bundle's libengine.so has VERS_1.9" in output
    assert "put an older one, with VERS_1.4, in 'library_dirs'" in output


def test_flattened_links_and_files_without_section_headers_still_run(board):
    base = library(board.vendor / "libbase.so", "int base(void) { return 41; }", "-s")
    script = board.project.write("cam.map", "CAM_2 { global: answer; local: *; };")
    source = "int base(void); int answer(void) { return base() + 1; }" + PUTS
    flags = [base, "-s", f"-Wl,--version-script={script}"]
    real = library(board.vendor / "libcam.so.2.6.3", source, *flags, soname="libcam.so.2")
    for file in (program(board.vendor / "app", MAIN, real, "-s"), real, base):
        without_section_headers(file)
    (board.vendor / "libcam.so.2").write_text("libcam.so.2.6.3")
    (board.vendor / "libcam.so").write_bytes(b"libcam.so.2\r\n")
    (board.vendor / "libgone.so").write_text("libgone.so.1")
    assert "flattened into a text file: it names libgone.so.1" in board.refusal(
        "libraries: vendor/libgone.so"
    )
    bundle = board.build("programs: vendor/app\nlibraries: vendor/libcam.so\nlibrary_dirs: vendor")
    assert board.run_moved(bundle, "app") == "42"


def test_what_a_sysroots_library_needs_must_be_there_too(board):
    folder = board.project.folder / "root/usr/lib/aarch64-linux-gnu"
    lapack = library(folder / "lapack/liblapack.so.3", "int solve(void) { return 42; }")
    core = library(folder / "libcore.so.4", "int solve(void); int answer(void) { return solve(); }", lapack)
    process.run([patchelf(), "--remove-rpath", core])
    program(board.vendor / "app", MAIN, core)
    settings = "programs: vendor/app\nsysroot: {path: root}\n"
    lacking = (
        "bin/app: error: it loads the board's libcore.so.4, which needs liblapack.so.3; the sysroot lacks"
    )
    assert lacking in board.refusal(settings)
    (folder / "liblapack.so.3").symlink_to("/etc/alternatives/liblapack.so.3")
    assert lacking in board.refusal(settings)
    board.build(settings + "system_libraries: liblapack.so.3")
    process.run([patchelf(), "--set-rpath", "/usr/lib/aarch64-linux-gnu/lapack", core])
    qemu = Qemu(load_board(board.catalog, board.describe(settings)), board.store)
    ran = subprocess.run(qemu.program(board.build(settings), "app"), capture_output=True, text=True)
    assert ran.stdout == "42", ran.stderr
