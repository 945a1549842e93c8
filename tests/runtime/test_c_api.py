"""The C API, from programs that are compiled against a bundle alone."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace

import pytest

from backends.npu.vendors import fake_runtime, fake_sdk, twice_model, write_board
from crossdeploy.core.archives import unpack
from runtime.bundles import PROGRAMS

CASES = ["describe", "two-models", "one-model-twice", "threads", "mistakes"]
CASES += ["names", "bound-chain", "bound-mistakes", "replaced"]
CALLER_PRINTS = (
    "ours: cannot run sum: input a:0 is not set\n"
    "theirs: the vendor needs a name\n"
    "a greeting that is too long to be stored inline, for sum: 3\n"
)


@pytest.fixture(scope="module")
def api_test(host):
    host.zig("cc", PROGRAMS / "api_test.c", *host.api_flags, "-o", host.scratch / "api_test")
    return host.scratch / "api_test"


def assert_quiet_success(result):
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("case", CASES)
def test_api(host, api_test, case, tmp_path):
    assert_quiet_success(host.run(api_test, case, host.model("sum"), host.model("pick"), cwd=tmp_path))


@pytest.mark.ci
def test_api_and_runner_under_asan(asan, tmp_path):
    program = tmp_path / "api_test"
    subprocess.run(
        ["gcc", "-fsanitize=address", PROGRAMS / "api_test.c", *asan.api_flags, "-o", program], check=True
    )
    for case in CASES:
        assert_quiet_success(asan.run(program, case, asan.model("sum"), asan.model("pick"), cwd=tmp_path))
    assert_quiet_success(asan.run("model_run", "--model=pick", "--repeat=3", "--output-dir", tmp_path))


@pytest.fixture(scope="module")
def camera_test(host):
    host.zig("cc", PROGRAMS / "camera_test.c", *host.api_flags, "-o", host.scratch / "camera_test")
    return host.scratch / "camera_test"


@pytest.mark.parametrize("case", ["frames", "labels", "forks"])
def test_a_model_that_takes_frames(host, camera_test, colors, case, tmp_path):
    assert_quiet_success(host.run(camera_test, case, shutil.copy(colors, tmp_path)))


def test_a_kernels_error_is_reported_and_the_handle_stays_usable(host, camera_test, colors):
    assert_quiet_success(host.run(camera_test, "bad-data", colors.with_name("lookup.so")))


def assert_frames_and_bindings_agree_with_copies(built, model, folder):
    built.zig("cc", PROGRAMS / "camera_test.c", *built.api_flags, "-o", folder / "test")
    variables = {**os.environ, "CROSSDEPLOY_KERNEL_CACHE": str(folder / "kernels")}
    result = built.run(folder / "test", "any-back-end", built.model(model), env=variables)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("backend", ["cpu", pytest.param("vulkan", marks=pytest.mark.ci)])
def test_frames_and_bindings_on_a_cpu_and_a_gpu(host, bundle, backend, tmp_path):
    built = replace(host, path=bundle("host", "tiny", f"backend={backend}"))
    assert_frames_and_bindings_agree_with_copies(built, "tiny", tmp_path)


@pytest.mark.full
def test_frames_and_bindings_on_a_stand_in_for_an_npu(host, project, tmp_path):
    twice_model(project.folder / "models")
    settings = fake_runtime("tidl", tmp_path / "sdk") | fake_sdk("tidl", tmp_path / "sdk")
    write_board(project.folder / "targets/lab.yaml", "host", "tidl", settings)
    built = replace(host, path=project.build("target=lab", "model=twice", "backend=tidl", "precision=fp16"))
    assert_frames_and_bindings_agree_with_copies(built, "twice", tmp_path)


def test_a_model_from_before_labels_were_built_in(host, camera_test, colors, tmp_path):
    (tmp_path / "old.so").write_bytes(colors.read_bytes().replace(b"cd_model_labels", b"cd_model_unused"))
    assert host.run(camera_test, "labels", tmp_path / "old.so").returncode == 1
    shutil.copy(colors.with_suffix(".labels.txt"), tmp_path / "old.labels.txt")
    assert_quiet_success(host.run(camera_test, "labels", tmp_path / "old.so"))


def test_only_c_symbols_are_exported(host):
    from elftools.elf.elffile import ELFFile

    with (host.path / "lib/libtvm_runtime.so").open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        exported = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
    declared = set(
        re.findall(r"^CD_API .*?(cd_\w+)\(", (host.path / "include/crossdeploy.h").read_text(), re.M)
    )
    assert {name for name in exported if not name.startswith("TVM")} == declared | {"cd_private_rpc_main"}


def test_one_flat_folder_as_in_an_android_app(host, tmp_path):
    folder = tmp_path / "jniLibs"
    folder.mkdir()
    shutil.copy(host.path / "lib/libtvm_runtime.so", folder)
    for name in ("sum", "pick"):
        shutil.copy(host.model(name), folder / f"lib{name}.so")
    program = tmp_path / "app"
    host.zig(
        "cc", PROGRAMS / "api_test.c", f"-I{host.path}/include", f"-L{folder}", "-ltvm_runtime", "-o", program
    )
    variables = {"LD_LIBRARY_PATH": str(folder)}
    assert_quiet_success(host.run(program, "two-models", "libsum.so", "libpick.so", env=variables, cwd="/"))


def test_the_example_builds_against_the_unpacked_bundle_alone(arm, tmp_path):
    unpack(arm.path.with_name(arm.path.name + ".tar.gz"), tmp_path / "unpacked")
    (folder,) = (tmp_path / "unpacked").iterdir()
    (command,) = re.findall(r"^cc (.*)$", (folder / "example/README.md").read_text(), re.M)
    arm.zig("cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", *shlex.split(command), cwd=folder)
    moved = replace(arm, path=folder.rename(tmp_path / "moved"))
    result = moved.run("example", moved.model("sum"))
    assert_quiet_success(result)
    assert result.stdout.startswith("input a:0: float32 [2, 3, 4]\n") and "largest: 0 at 0" in result.stdout


def test_a_cpu_that_lacks_instructions_is_refused(arm, project, exact_models):
    project.write("targets/newer.yaml", "extends: linux-arm64\ncpu: cortex-a76\n")
    model = project.build("target=newer", f"model={exact_models['sum']}") / "models/sum.so"
    result = arm.run("model_run", "--model", model)
    assert result.returncode == 1
    assert re.search(r"compiled for cortex-a76, and this CPU lacks .*dotprod", result.stderr)
    newer = replace(arm, emulator=(*arm.emulator, "-cpu", "cortex-a76"))
    assert_quiet_success(newer.run("model_run", "--model", model))


def test_a_cxx_caller_with_a_libcxx_of_its_own(host, tmp_path):
    host.zig(
        "c++", PROGRAMS / "caller.cc", PROGRAMS / "vendor.cc", *host.api_flags, "-o", tmp_path / "caller"
    )
    assert host.run(tmp_path / "caller", host.model("sum")).stdout == CALLER_PRINTS


@pytest.mark.ci
@pytest.mark.parametrize("runtime_first", [True, False])
def test_a_cxx_caller_and_a_prebuilt_library_that_use_libstdcxx(host, tmp_path, runtime_first):
    vendor, caller = tmp_path / "libvendor.so", tmp_path / "caller"
    subprocess.run(["g++", "-shared", "-fPIC", PROGRAMS / "vendor.cc", "-o", vendor], check=True)
    assert b"libstdc++.so.6" in vendor.read_bytes()
    # The order decides whose symbols would win, if the runtime let any of its C++ library out.
    libraries = [*host.api_flags, vendor] if runtime_first else ["-lstdc++", vendor, *host.api_flags]
    subprocess.run(["g++", PROGRAMS / "caller.cc", *libraries, "-o", caller], check=True)
    result = host.run(caller, host.model("sum"))
    assert_quiet_success(result)
    assert result.stdout == CALLER_PRINTS
