"""A static library leaves no trace in the linked file, so the link itself must tell the SBOM."""

import random

import pytest

from crossdeploy.bundle.license_names import licenses_in
from crossdeploy.core.elf import read_elf
from crossdeploy.native.static_links import static_libraries
from support.elves import library, program, zig
from support.sbom import read_sbom

LIB = "usr/lib/aarch64-linux-gnu"
COPYRIGHT = """Format: https://www.debian.org/doc/packaging-manuals/copyright-format/1.0/

Files: *
License: Expat or GPL-2+
 See /usr/share/common-licenses/GPL-2.

Files: debian/*
License: GPL-3
"""
SCONSTRUCT = """
import crossdeploy
env = crossdeploy.environment()
Default(env.Bundle(programs=[env.BoardProgram("app", ["app.c"], PKG_CONFIG="pic", LIBS=["live"])]))
"""


@pytest.mark.ci
def test_an_archive_that_stands_in_for_a_dangling_link_is_said_and_declared(board):
    root, write = (
        board.vendor / "my root",
        lambda name, text: board.project.write(f"vendor/my root/{name}", text),
    )
    unit = program(board.vendor / "pic.o", "int pic(void) { return 40; }", "-c")
    library(root / LIB / "liblive.so", "int live(void) { return 2; }")
    zig("ar", "rc", root / LIB / "libpic.a", unit)
    (root / LIB / "libpic.so").symlink_to(f"/{LIB}/libpic.so.62")
    write(f"{LIB}/pic/include/pic.h", "int pic(void), live(void);")
    description = f"libdir=/{LIB}\nName: pic\nDescription: x\nVersion: 2.1\nLibs: -L${{libdir}} -lpic\n"
    write(f"{LIB}/pkgconfig/pic.pc", description + "Cflags: -I${libdir}/pic/include\n")
    write("usr/share/doc/libpic62-dev/copyright", COPYRIGHT)
    write("usr/share/common-licenses/GPL-2", "The licence.")
    write(
        "var/lib/dpkg/status",
        "Package: live1\nStatus: install ok installed\nVersion: 3-1\nArchitecture: arm64\n",
    )
    write("var/lib/dpkg/info/live1:arm64.list", f"/{LIB}/liblive.so\n")
    board.project.write("app.c", "#include <pic.h>\nint main(void) { return pic() + live() != 42; }")
    board.project.write("SConstruct", SCONSTRUCT)
    target = f"target={board.describe('sysroot: {path: vendor/my root}')}"
    output = board.project.scons(target).output
    assert "libpic.a is linked statically into app" in output and "libpic.so.62, which is missing" in output
    bundle = board.project.folder / "dist/board-runtime"
    assert not any("pic" in name for name in read_elf(bundle / "bin/app").needed)
    sbom = read_sbom(bundle)
    assert [part["name"] for part in sbom["bin/app"]["components"]] == ["libpic.a"]
    assert sbom["libpic"]["purl"] == "pkg:generic/libpic@2.1"
    assert sbom["libpic"]["licenses"] == [{"expression": "MIT OR GPL-2.0-or-later"}]
    assert sorted(file.name for file in (bundle / "licenses/libpic").iterdir()) == ["GPL-2", "copyright"]
    assert sbom["live1"]["purl"] == "pkg:deb/debian/live1@3-1?arch=arm64"
    board.project.write("SConstruct", SCONSTRUCT.replace('"pic"', '"pic >= 3"'))
    assert "pkg-config cannot provide pic >= 3 for app" in board.project.scons(target, fails=True).output


@pytest.mark.parametrize(
    ("words", "archives"),
    [
        ("-La -Lb -lboth -lpthread", []),
        ("-lboth -L b -L a", []),
        ("-La -Wl,-Bstatic -l both -Wl,-Bdynamic -lboth", ["a/libboth.a"]),
        ("-La -l:libboth.a", ["a/libboth.a"]),
        ("-Lb -La -lfirst", ["b/libfirst.a"]),
        ("-La -Lb -lfirst", []),
        ("-o a/libboth.a -Wl,--whole-archive,b/libfirst.a", ["b/libfirst.a"]),
    ],
)
def test_libraries_are_searched_as_a_linker_does(tmp_path, words, archives):
    for name in ("a/libboth.a", "a/libboth.so", "a/libfirst.so", "b/libfirst.a", "b/libpthread.a"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert static_libraries(words.split(), tmp_path, "app") == [tmp_path / name for name in archives]


def test_any_text_gives_licence_names_or_none():
    assert licenses_in(COPYRIGHT.replace("\n", "\r\n")) == ["MIT OR GPL-2.0-or-later"]
    assert licenses_in("All rights reserved.") == []
    chance, lines = random.Random(2), [*COPYRIGHT.splitlines(), "License:", "Files:", " ", ":"]
    for _ in range(300):
        assert all(licenses_in("\n".join(["Format: x", *chance.choices(lines, k=12)])))
