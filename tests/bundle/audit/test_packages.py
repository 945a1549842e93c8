"""Users' CMake projects."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.ci
BASE = """
cmake_minimum_required(VERSION 3.20)
project(base CXX)
add_library(base base.cc)
set_target_properties(base PROPERTIES VERSION 1.2.3 SOVERSION 1)
target_compile_definitions(base PRIVATE NUMBER=${NUMBER})
target_include_directories(base INTERFACE $<INSTALL_INTERFACE:include>)
install(TARGETS base EXPORT base)
install(EXPORT base FILE base-config.cmake DESTINATION lib/cmake/base)
install(FILES base.h TYPE INCLUDE)
"""
TOP = """
cmake_minimum_required(VERSION 3.20)
project(top C)
find_package(base REQUIRED)
add_library(helper STATIC helper.c)
add_executable(top top.c)
target_link_libraries(top base helper)
install(TARGETS top)
"""


def test_packages_depend_on_each_other_and_rebuild_only_when_their_inputs_change(board):
    project = board.project
    project.write("vendor/base/CMakeLists.txt", BASE)
    project.write("vendor/base/base.h", "int base(void);")
    project.write(
        "vendor/base/base.cc", 'extern "C" int base() { try { throw NUMBER; } catch (int n) { return n; } }'
    )
    project.write("vendor/base/LICENSE", "Do as you like.")
    archive = Path(shutil.make_archive(board.vendor / "base-1.0", "gztar", board.vendor, "base"))
    project.write("vendor/my top/CMakeLists.txt", TOP)
    project.write("vendor/my top/helper.c", "const char* file(void) { return __FILE__; }")
    main = "#include <base.h>\n#include <stdio.h>\nconst char* file(void);\n"
    main += 'int main() { printf("%d %s", base() + 0, file()); }'
    project.write("vendor/my top/top.c", main)
    pinned = f"{{url: '{archive.as_uri()}', sha256: {hashlib.sha256(archive.read_bytes()).hexdigest()}}}"

    def rebuilt(number):
        base = f"{{name: base, cmake: {pinned}, options: {{NUMBER: {number}}}}}"
        packages = f"[{{name: top, cmake: vendor/my top, depends: base}}, {base}]"
        result = project.scons(f"target={board.describe('packages: ' + packages)}")
        return [subject.split()[0] for subject in result.steps("cmake")]

    assert rebuilt(1) == ["base", "top"]
    assert rebuilt(1) == []
    assert rebuilt(40) == ["base", "top"]
    project.write("vendor/my top/top.c", main.replace("+ 0", "+ 2"))
    assert rebuilt(40) == ["top"]
    commands = json.loads((project.folder / "build/compile_commands.json").read_text())
    assert {"library.cc", "base.cc", "top.c"} <= {Path(entry["file"]).name for entry in commands}
    bundle = project.folder / "dist/board-runtime"
    assert (bundle / "lib/libbase.so.1").exists() and (bundle / "licenses/base/LICENSE").exists()
    assert board.run_moved(bundle, "top") == "42 top/helper.c"


def test_a_package_that_fails_shows_why_and_never_finds_this_machines_libraries(board):
    board.project.write(
        "p/CMakeLists.txt", "project(p NONE)\nfind_path(FOUND stdio.h PATHS /usr/include REQUIRED)"
    )
    output = board.refusal("packages: {name: p, cmake: p}")
    assert "the package p did not build" in output and "stdio.h" in output
