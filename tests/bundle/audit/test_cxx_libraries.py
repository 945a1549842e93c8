"""Code for libc++ cannot call a library for libstdc++ with a std::string, and is told so."""

import pytest

from crossdeploy.native.cxx_libraries import find_mismatch
from support.elves import library

LOAD = "_ZN6vision4loadERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
VERSION = "_ZN6vision7versionB5cxx11Ev"
DECLARED = "#include <string>\nnamespace vision { int load(const std::string&); std::string version(); }\n"


@pytest.mark.parametrize(
    ("wanted", "defined", "theirs"),
    [
        ("_ZN6vision7versionEv", VERSION, "GCC's libstdc++"),
        ("vision::version()", VERSION, "GCC's libstdc++"),
        (
            "vision::Net::Net(std::__1::vector<int> const&)",
            "_ZN6vision3NetC1ERKSt6vectorIiE",
            "GCC's libstdc++",
        ),
        (LOAD, "_ZN6vision4loadERKSs", "libstdc++'s old ABI"),
        ("_ZN6vision4loadERKSs", LOAD, "GCC's libstdc++"),
        (LOAD, "_ZN6vision4loadERKNSt6__ndk112basic_stringIcEE", "the NDK's libc++"),
        ("vision::load(int)", LOAD, None),
        ("other::version()", VERSION, None),
        ("vision::load(std::__1::string const&)", "_ZN6vision4loadEi", None),
        ("version", VERSION, None),
    ],
)
def test_only_a_namesake_for_another_library_is_a_mismatch(wanted, defined, theirs):
    mismatch = find_mismatch([wanted], {defined})
    assert (mismatch and mismatch.theirs) == theirs


def test_the_audit_and_the_link_both_name_the_toolchain_to_use(board):
    vision = library(board.vendor / "libvision.so", f"void {LOAD}(void) {{}} void {VERSION}(void) {{}}")
    library(
        board.vendor / "libuse.so",
        DECLARED + 'int use() { return vision::load("a"); }',
        vision,
        language="cc",
    )
    output = board.refusal("libraries: [vendor/libuse.so, vendor/libvision.so]")
    assert "lib/libuse.so: error: it and libvision.so have different C++ libraries" in output
    assert "defines vision::load for GCC's libstdc++, but it is compiled for LLVM's libc++" in output
    assert "'toolchain: gcc-arm64'" in output

    board.project.write("app.cc", DECLARED + "int main() { return vision::version().size(); }")
    board.project.write(
        "SConstruct",
        """
        import crossdeploy
        env = crossdeploy.environment()
        Default(env.Bundle(programs=[env.BoardProgram("app", ["app.cc"], LIBS=["vision"])]))
        """,
    )
    output = board.refusal("library_dirs: vendor")
    assert "libvision.so defines vision::version for GCC's libstdc++" in output
    assert "'toolchain: gcc-arm64'" in output
