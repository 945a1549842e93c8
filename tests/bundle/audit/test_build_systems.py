"""Packages' installs, Meson and autotools, on small projects of our own and on real ones."""

import json

import pytest

from crossdeploy.core.elf import read_elf
from crossdeploy.core.files import files_under
from support.downloads import debian_source
from support.sbom import read_sbom

pytestmark = pytest.mark.ci
ABSOLUTE = """
cmake_minimum_required(VERSION 3.20)
project(low VERSION 2.1 LANGUAGES C)
include(GNUInstallDirs)
add_library(low low.c)
add_library(still STATIC still.c)
install(TARGETS low still EXPORT low DESTINATION ${CMAKE_INSTALL_FULL_LIBDIR})
install(FILES low.h DESTINATION ${ELSEWHERE}/include)
install(FILES low.h DESTINATION ${ELSEWHERE}/etc)
install(EXPORT low FILE low-config.cmake DESTINATION ${CMAKE_INSTALL_FULL_LIBDIR}/cmake/low)
file(WRITE ${CMAKE_BINARY_DIR}/low.pc "prefix=${CMAKE_INSTALL_PREFIX}
Name: low\\nDescription: x\\nVersion: 2.1
Libs: -L\\${prefix}/lib -llow\\nCflags: -I${ELSEWHERE}/include -DFROM_PC=2")
install(FILES ${CMAKE_BINARY_DIR}/low.pc DESTINATION lib/pkgconfig)
file(INSTALL low.h DESTINATION ${ELSEWHERE}/early)
file(INSTALL low.h DESTINATION ${CMAKE_BINARY_DIR}/own)
file(READ ${CMAKE_BINARY_DIR}/own/low.h arrived)
install(CODE "file(TOUCH \\"\\${CMAKE_INSTALL_PREFIX}/lib/stamp\\")")
"""
MIT = """Permission is hereby granted, free of charge, to anyone who has a copy.
The above copyright notice and this permission notice shall be included in all copies."""
MESON = """
project('mid', 'c', version: '0.3', license: 'BSD-2-Clause')
extra = '-DEXTRA=' + get_option('extra').to_string()
mid = library('mid', 'mid.c', dependencies: dependency('low'), c_args: extra, soversion: 4, install: true)
import('pkgconfig').generate(mid)
"""
TOP = """
cmake_minimum_required(VERSION 3.20)
project(top C)
find_package(low REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(MID REQUIRED IMPORTED_TARGET mid)
add_executable(top top.c)
target_link_libraries(top still PkgConfig::MID)
install(TARGETS top)
"""
CONFIGURE = """#!/bin/sh
VERSION='5.0'
for word do case $word in --prefix=*) prefix=${word#*=} ;; --with-number=*) number=${word#*=} ;; esac; done
printf 'all:\\n\\t%s -DNUMBER=%s -shared -o libplain.so plain.c -llow\\n' "$CC" "$number" >Makefile
printf 'install:\\n\\tinstall -D libplain.so $(DESTDIR)%s/lib/libplain.so\\n' "$prefix" >>Makefile
"""


def test_three_build_systems_use_each_other_and_install_only_into_the_build_folder(board, tmp_path):
    files = {
        "low/CMakeLists.txt": ABSOLUTE,
        "low/LICENSE": MIT,
        "low/low.h": "int low(void);",
        "low/low.c": "int low(void) { return 30; }",
        "low/still.c": "int still(void) { return 3; }",
        "my mid/meson.build": MESON,
        "my mid/meson_options.txt": "option('extra', type: 'integer', value: 0)",
        "my mid/mid.c": "#include <low.h>\nint mid(void) { return low() + FROM_PC + EXTRA; }\n"
        "const char* file(void) { return __FILE__; }",
        "top/CMakeLists.txt": TOP,
        "top/top.c": "#include <stdio.h>\nint mid(void), still(void);\nconst char* file(void);\n"
        'int main(void) { printf("%d %s", mid() + still(), file()); }',
        "plain/configure": CONFIGURE,
        "plain/plain.c": "#include <low.h>\nint plain(void) { return low() + NUMBER; }",
    }
    for name, text in files.items():
        board.project.write(f"vendor/{name}", text)
    machine = tmp_path / "machine"
    absolute = {"CMAKE_INSTALL_PREFIX": f"{machine}/a", "ELSEWHERE": f"{machine}/b"}
    about_top = {"version": "9", "license": "Zlib", "purl": "pkg:github/o/top@9"}
    configured = {"prefix": f"{machine}/c", "with-number": "1"}
    packages = [
        {"name": "low", "cmake": "vendor/low", "options": absolute},
        {"name": "mid", "meson": "vendor/my mid", "depends": "low", "options": {"extra": "7"}},
        {"name": "top", "cmake": "vendor/top", "depends": "mid", **about_top},
        {"name": "plain", "autotools": "vendor/plain", "depends": "low", "options": configured},
    ]
    bundle = board.build(f"packages: {json.dumps(packages)}")
    assert not machine.exists()
    assert files_under(board.vendor) == sorted(files)
    assert {"liblow.so", "libmid.so.4", "libplain.so"} <= set(files_under(bundle / "lib"))
    sbom = read_sbom(bundle)
    stated = {
        name: (sbom[name]["purl"], sbom[name].get("licenses")) for name in ("low", "mid", "top", "plain")
    }
    assert stated == {
        "low": ("pkg:generic/low@2.1", [{"expression": "MIT"}]),
        "mid": ("pkg:generic/mid@0.3", [{"expression": "BSD-2-Clause"}]),
        "top": ("pkg:github/o/top@9", [{"expression": "Zlib"}]),
        "plain": ("pkg:generic/plain@5.0", None),
    }
    assert sbom["lib/libmid.so.4"]["version"] == "0.3"
    assert [(part["name"], part["version"]) for part in sbom["bin/top"]["components"]] == [
        ("libstill.a", "2.1")
    ]
    assert board.run_moved(bundle, "top") == "42 mid/mid.c"


def test_mistakes_in_packages_are_named(board, tmp_path):
    board.project.write("p/configure", CONFIGURE.replace("$(DESTDIR)", "").replace(" -llow", ""))
    board.project.write("p/plain.c", "int plain;")
    assert "write 'autotools:' in place of 'meson:'" in board.refusal("packages: {name: p, meson: p}")
    assert "one build system, and has none" in board.refusal("packages: {name: p}")
    output = board.refusal(f"packages: {{name: p, autotools: p, options: {{prefix: {tmp_path}/machine}}}}")
    assert "does not know DESTDIR" in output and not (tmp_path / "machine").exists()


REAL = {
    "cjson": (
        "cmake",
        "c/cjson/cjson_1.7.15.orig.tar.gz",
        "5308fd4bd90cef7aa060558514de6a1a4a0819974a26e6ed13973c5f624c24b2",
        {"ENABLE_CJSON_TEST": "OFF", "ENABLE_CUSTOM_COMPILER_FLAGS": "OFF"},
        ("libcjson", "#include <cjson/cJSON.h>\nint main() { puts(cJSON_Version()); }", "1.7.15"),
    ),
    "fribidi": (
        "meson",
        "f/fribidi/fribidi_1.0.8.orig.tar.bz2",
        "94c7b68d86ad2a9613b4dcffe7bbeb03523d63b5b37918bdf2e4ef34195c1e6c",
        {"docs": "false"},
        ("fribidi", "#include <fribidi.h>\nint main() { puts(fribidi_version_info); }", "1.0.8"),
    ),
    "libconfig": (
        "autotools",
        "libc/libconfig/libconfig_1.5.orig.tar.gz",
        "e31daa390d8e4461c8830512fe2e13ba1a3d6a02a2305a02429eec61e68703f6",
        {"disable-examples": "yes"},
        (
            "libconfig++",
            '#include <libconfig.h++>\nint main() { libconfig::Config c; c.readString("v = \\"1.5\\";");\n'
            'puts(c.lookup("v").c_str()); }',
            "1.5",
        ),
    ),
}


@pytest.mark.parametrize(
    ("name", "reproduce"),
    [
        ("cjson", False),
        ("libconfig", False),
        *(pytest.param(name, True, marks=pytest.mark.full) for name in REAL),
    ],
)
def test_a_real_project_builds_and_its_library_loads(board, tmp_path, name, reproduce):
    system, file, sha256, options, (module, program, version) = REAL[name]
    if system == "cmake":
        options = options | {"CMAKE_INSTALL_PREFIX": str(tmp_path / "machine")}
    source = {"url": debian_source(file, sha256).as_uri(), "sha256": sha256}
    board.project.write("app.cc", f"#include <stdio.h>\n{program}")
    board.project.write(
        "SConstruct",
        "import crossdeploy\nenv = crossdeploy.environment()\n"
        f"Default(env.Bundle(programs=[env.BoardProgram('app', ['app.cc'], PKG_CONFIG='{module}')]))",
    )
    bundle = board.build("packages: " + json.dumps({"name": name, system: source, "options": options}))
    assert not (tmp_path / "machine").exists()
    stated = read_sbom(bundle)[name]
    assert stated["purl"] == f"pkg:generic/{name}@{version}?checksum=sha256:{sha256}" and stated["licenses"]
    if reproduce:
        assert "identical" in board.project.scons("reproduce", "target=board.yaml").output
    assert version in board.run_moved(bundle, "app")


USES_JPEG = """#include <stdio.h>
#include <jpeglib.h>
#include <string>
int main() {
  jpeg_error_mgr errors;
  printf("%s", std::string(jpeg_std_error(&errors) ? __FILE__ : "").c_str());
}
"""
JPEG_PROJECTS = {
    "meson/meson.build": "project('m', 'cpp')\n"
    "executable('m', 'main.cc', dependencies: dependency('libjpeg', static: true), install: true)",
    "cmake/CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(c CXX)\n"
    "find_package(JPEG REQUIRED)\n"
    "add_executable(c main.cc)\ntarget_link_libraries(c JPEG::JPEG)\ninstall(TARGETS c)",
    "autotools/configure": "#!/bin/sh\n"
    """printf 'a:\\n\\t%s -o a main.cc %s\\n' "$CXX" "$(pkg-config --cflags --libs libjpeg)" >Makefile\n"""
    "printf 'install:\\n\\tinstall -D a $(DESTDIR)/usr/local/bin/a\\n' >>Makefile",
}


@pytest.mark.full
@pytest.mark.parametrize("parent", ["linux-arm64", "linux-arm64-gcc"])
def test_packages_find_the_libraries_of_an_apt_sysroot_and_are_reproducible(board, parent):
    packages = []
    for name, text in JPEG_PROJECTS.items():
        system = name.partition("/")[0]
        board.project.write(f"vendor/{name}", text)
        board.project.write(f"vendor/{system}/main.cc", USES_JPEG)
        packages.append({"name": f"by-{system}", system: f"vendor/{system}"})
    settings = (
        f"sysroot: {{apt: {{suite: bookworm, packages: libjpeg-dev}}}}\npackages: {json.dumps(packages)}"
    )
    target = f"target={board.describe(settings, parent)}"
    board.project.scons(target)
    bundle = board.project.folder / "dist/board-runtime"
    needs = [name for name in "mca" if "libjpeg.so.62" in read_elf(bundle / "bin" / name).needed]
    assert needs == ["c", "a"]
    (inside,) = read_sbom(bundle)["bin/m"]["components"]
    assert inside["purl"].startswith("pkg:deb/debian/libjpeg62-turbo-dev@")
    assert (bundle / "licenses/libjpeg62-turbo-dev/copyright").is_file()
    assert "identical" in board.project.scons("reproduce", target).output
