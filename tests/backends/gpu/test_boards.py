"""GPU bundles for other boards."""

import json
import shutil

import pytest

from backends.gpu.harness import APIS
from crossdeploy.backends.registry import find_backend
from crossdeploy.config.source import Source
from crossdeploy.core.elf import read_elf
from support import downloads
from support.downloads import debian_arm64_root
from support.elves import library
from support.fake_ndk import make_ndk
from support.miniature import miniature
from support.project import SCONSTRUCT

ci, full = pytest.mark.ci, pytest.mark.full


@pytest.mark.parametrize("target", ["android-arm64-portable", "android-arm64"])
def test_the_portable_android_board_refuses_and_says_why(project, api, target):
    """Without an NDK, android-arm64 falls back to it."""
    output = project.scons(f"target={target}", f"backend={api}", fails=True).output
    assert "GPU drivers need Android's own C library" in output


@pytest.mark.parametrize("api", [pytest.param("opencl", marks=ci), pytest.param("vulkan", marks=full)])
def test_rk3588_builds_and_is_not_run_without_a_driver(shared, api):
    folder = shared.bundle("rk3588", "tiny", f"backend={api}")
    assert read_elf(folder / f"lib/libcrossdeploy_{api}.so").arch == "aarch64"
    output = shared.scons("verify", "target=rk3588", "model=tiny", f"backend={api}", fails=True).output
    assert "not run" in output and "driver. Tried:" in output


@pytest.mark.parametrize(
    ("apis", "model"),
    [pytest.param(["vulkan"], "", marks=ci), pytest.param(APIS, "mobilenet-untrained", marks=full)],
    ids=["miniature", "real"],
)
def test_android_builds_and_passes_the_audit(project, tmp_path, apis, model):
    if not model:
        miniature(project)  # the GPU's library is still the real one
    env = {"ANDROID_NDK_HOME": str(make_ndk(tmp_path / "ndk"))}
    for api in apis:
        folder = project.build(
            "target=android-arm64", f"model={model}", f"backend={api}", "strict=1", env=env
        )
        ours = read_elf(folder / f"lib/libcrossdeploy_{api}.so")
        assert "libc++_shared.so" not in ours.needed and ours.runpath == ("$ORIGIN",)
        assert not any("vulkan" in name or "OpenCL" in name for name in ours.needed)


@ci
def test_a_users_program_links_against_the_vendors_driver(project):
    store = downloads.store()
    headers = store.folder(Source(conda=(find_backend("opencl").headers,)), "OpenCL headers").path / "include"
    library(project.folder / "mali/usr/lib/libmali.so", "int clGetPlatformIDs() { return 0; }")
    shutil.copytree(headers, project.folder / "mali/usr/include")
    project.write("targets/mine.yaml", "extends: rk3588\nsysroot: {path: ../mali}\n")
    project.write("own.c", "#include <CL/cl.h>\nint main(void) { return clGetPlatformIDs(0, 0, 0); }\n")
    program = 'env.Bundle(programs=[env.BoardProgram("own", ["own.c"], LIBS=["mali"])])'
    project.write("SConstruct", SCONSTRUCT.replace("env.Bundle()", program))
    folder = project.build("target=mine", "backend=opencl")
    assert "libmali.so" in read_elf(folder / "bin/own").needed
    assert not (folder / "lib/libmali.so").exists()


@full
def test_an_arm64_bundle_runs_on_debians_lavapipe_under_qemu(project):
    root = debian_arm64_root("mesa-vulkan-drivers")
    driver = {
        "file_format_version": "1.0.0",
        "ICD": {"library_path": "libvulkan_lvp.so", "api_version": "1.1.0"},
    }
    env = {"VK_DRIVER_FILES": str(project.write("lavapipe.json", json.dumps(driver)))}
    project.write("targets/debian.yaml", f"extends: rk3588\nsysroot: {{path: {root}}}\n")
    output = project.scons("verify", "target=debian", "model=tiny", "backend=vulkan", env=env).output
    assert "passed: debian-tiny-vulkan on QEMU" in output and "llvmpipe" in output
