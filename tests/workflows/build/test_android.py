"""The NDK path, against a folder shaped like one."""

import json
import subprocess

import pytest

from crossdeploy.core.elf import read_elf
from support.elves import library
from support.fake_ndk import LLVM, SINCE_API_28, calls, make_ndk
from support.miniature import miniature
from support.project import SCONSTRUCT

pytestmark = pytest.mark.ci


@pytest.fixture(scope="module")
def ndk(tmp_path_factory):
    return make_ndk(tmp_path_factory.mktemp("sdk") / "ndk/27.3.13750724")


def check_bundle(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    assert [file.name for file in folder.glob("lib/*.so")] == ["libtvm_runtime.so"]
    assert all(name.startswith(("cd_", "TVM")) for name in read_elf(folder / "lib/libtvm_runtime.so").exports)
    assert "libc.so" in manifest["system_libraries"]
    assert (manifest["fallbacks"], manifest["tools"]["ndk"]) == ([], "27.3.13750724")
    assert read_elf(folder / "bin/model_run").interpreter.startswith("/system/bin/linker")
    assert read_elf(folder / "lib/libtvm_runtime.so").runpath == ("$ORIGIN",)
    assert (folder / "licenses/toolchain/NOTICE").exists()


def test_the_real_runtime_and_a_model_build_but_are_not_run(project, ndk):
    env = {"ANDROID_NDK_HOME": str(ndk)}
    check_bundle(project.build("target=android-arm64", "model=tiny", "cache=none", env=env))
    assert calls(ndk)
    for call in calls(ndk):
        assert call[1] == "--target=aarch64-linux-android24"
        assert ("-D__BIONIC_NO_PAGE_SIZE_MACRO" if "-c" in call else "-Wl,-z,max-page-size=16384") in call
        assert "-c" in call or "-Wl,-z,common-page-size=16384" in call
    output = project.scons("verify", "target=android-arm64", "model=tiny", fails=True, env=env).output
    assert "not run" in output and "passed" not in output
    assert "the same kernels built for this machine (it needs Android's own libraries)" in output


def test_the_newest_ndk_in_the_sdk_is_found(project, ndk):
    miniature(project)
    older = ndk.with_name("9.0.1")
    older.mkdir()
    (older / "source.properties").write_text("Pkg.Revision = 9.0.1\n")
    check_bundle(
        project.build("target=android-arm64", "strict=1", env={"ANDROID_HOME": str(ndk.parent.parent)})
    )


@pytest.mark.parametrize("arch", ["armv7", "x86_64"])
def test_other_architectures(project, tmp_path, arch):
    miniature(project)
    env = {"ANDROID_NDK_ROOT": str(make_ndk(tmp_path / "ndk", arch))}
    folder = project.build(f"target=android-{arch}", env=env)
    check_bundle(folder)
    assert read_elf(folder / "lib/libtvm_runtime.so").arch == arch


def test_only_the_users_cxx_brings_the_shared_library_and_the_ndk_is_named_as_it_is(project, tmp_path):
    miniature(project)
    env = {"ANDROID_NDK_HOME": str(make_ndk(tmp_path / "ndk", revision="28.1.13356709"))}
    project.write("own.cc", "int main(int count, char**) { if (count > 1) throw count; }\n")
    program = 'env.Bundle(programs=env.BoardProgram("own", "own.cc"))'
    project.write("SConstruct", SCONSTRUCT.replace("env.Bundle()", program))
    output = project.scons("target=android-arm64", env=env).output
    assert "(aarch64, ndk-r28b)" in output and "r27d" not in output
    folder = project.folder / "dist/android-arm64-runtime"
    assert (folder / "lib/libc++_shared.so").exists()
    assert "libc++_shared.so" in read_elf(folder / "bin/own").needed
    assert "libc++_shared.so" not in read_elf(folder / "lib/libtvm_runtime.so").needed


def test_what_needs_a_later_api_level_is_refused(project, ndk):
    miniature(project)
    stubs = ndk / LLVM / "sysroot/usr/lib/aarch64-linux-android/28"
    source = project.write("late.c", f"int {SINCE_API_28}(); int f() {{ return {SINCE_API_28}(); }}")
    for name, more in (("liblate.so", []), ("libnn.so", [stubs / "libneuralnetworks.so"])):
        argv = [ndk / LLVM / "bin/clang", "--target=aarch64-linux-android24", "-shared", "-w", source, *more]
        flags = ["-D__BIONIC_NO_PAGE_SIZE_MACRO", "-Wl,-z,max-page-size=16384", "-o", project.folder / name]
        subprocess.run([*argv, *flags], check=True)
    project.write("targets/phone.yaml", "extends: android-arm64\nlibraries: [../liblate.so, ../libnn.so]\n")
    output = project.scons("target=phone", fails=True, env={"ANDROID_NDK_HOME": str(ndk)}).output
    assert (
        f"lib/liblate.so: error: it uses {SINCE_API_28}, which needs Android API 28; the board has API 24"
        in output
    )
    assert "needs libneuralnetworks.so" in output and "Android has it from API 28" in output


def test_a_program_links_against_a_library_pulled_from_the_phone(project, ndk):
    miniature(project)
    flags = ["-Wl,-z,max-page-size=16384", "-nostdlib"]
    library(project.folder / "pulled/libOpenCL.so", "int clFinish() { return 0; }", *flags)
    project.write("headers/cl.h", "int clFinish(void);\n")
    project.write("own.c", "#include <cl.h>\nint main(void) { return clFinish(); }\n")
    settings = "library_dirs: ../pulled\nsystem_libraries: libOpenCL.so\n"
    project.write("targets/phone.yaml", f"extends: android-arm64\n{settings}")
    program = 'env.Bundle(programs=env.BoardProgram("own", "own.c", CPPPATH="headers", LIBS="OpenCL"))'
    project.write("SConstruct", SCONSTRUCT.replace("env.Bundle()", program))
    folder = project.build("target=phone", env={"ANDROID_NDK_HOME": str(ndk)})
    check_bundle(folder)
    assert "libOpenCL.so" in read_elf(folder / "bin/own").needed
