"""Boards that tests cannot have, as their shells would describe them."""

import shutil
import subprocess

import pytest
import yaml

from crossdeploy.device.describe import board_keys
from crossdeploy.device.facts import parse_facts
from crossdeploy.device.fitness import misfits
from crossdeploy.device.local import Local
from crossdeploy.device.sensors import _SAMPLING, sensors
from device.rig import wait_until

V8_2 = "fp asimd crc32 atomics fphp asimdhp asimdrdm asimddp"


def cores(flags, *parts, implementer="0x41"):
    return "".join(
        f"Features\t: {flags}\nCPU implementer\t: {implementer}\nCPU architecture: 8\n"
        f"CPU variant\t: 0x0\nCPU part\t: {part}\n\n"
        for part in parts
    )


def facts(**changes):
    sections = {
        "kernel": "aarch64",
        "class": "   2",
        "glibc": "glibc 2.31",
        "page": "4096",
        "cpuinfo": cores(V8_2, "0xd05", "0xd0b"),
        "libraries": "/lib/aarch64-linux-gnu/libc.so.6\n/usr/lib/libmali.so.1\n/usr/lib/libmali.so.1.9.0\n"
        "/lib/arm-linux-gnueabihf/libz.so.1",
    }
    return parse_facts("".join(f"@{name}\n{text}\n" for name, text in (sections | changes).items()))


PHONE = {
    "glibc": "",
    "api": "33",
    "abis": "arm64-v8a,armeabi-v7a,armeabi",
    "page": "KernelPageSize:       16 kB",
    "cpuinfo": cores(f"{V8_2} asimdfhm fcma i8mm bf16", "0xd46", "0xd47", "0xd48"),
    "libraries": "/system/lib64/libc.so\n/vendor/lib64/libOpenCL.so\n/vendor/lib/libvulkan.so",
}
PI_32 = {"class": "   1", "cpuinfo": cores("fp asimd crc32", "0xd08"), "libraries": ""}
BOARDS = [
    ({}, {"cpu": "cortex-a76", "system_libraries": ["libmali.so.1"]}),
    ({"glibc": "ldd (Ubuntu GLIBC 2.35-0ubuntu3.1) 2.35"}, {"libc": {"kind": "glibc", "version": "2.35"}}),
    ({"glibc": ""}, {"libc": {"kind": "glibc", "version": "2.28", "bundled": True}}),
    ({"cpuinfo": cores("fp asimd", "0xd0b", implementer="0x51")}, {"cpu": "cortex-a53"}),
    (PI_32, {"arch": "armv7", "cpu": "cortex-a72", "cpu_features": None}),
    (PHONE, {"cpu": "cortex-x2", "cpu_features": ["-sve", "-sve2"], "page_size": 16384}),
    (PHONE, {"libc": {"kind": "bionic", "api": 33}, "system_libraries": ["libOpenCL.so"]}),
    (PHONE | {"page": "4096"}, {"page_size": 16384}),
    (PHONE | {"page": "4096", "abis": "armeabi-v7a", "class": "   1"}, {"arch": "armv7", "page_size": 4096}),
    ({"kernel": "riscv64", "cpuinfo": "isa\t: rv64imafdcv_zba"}, {"cpu": "generic-rv64"}),
]


@pytest.mark.parametrize(("changes", "expected"), BOARDS)
def test_a_new_board_is_valid_and_fits_its_device(board_from, changes, expected):
    keys = board_keys(facts(**changes), "it")
    assert {key: keys.get(key) for key in expected} == expected
    board = board_from(yaml.safe_dump(keys))
    assert not list(misfits(board, board.system_libraries, facts(**changes), "it"))


@pytest.mark.parametrize(
    ("board", "changes", "cause"),
    [
        ("extends: linux-arm64", PI_32, "runs armv7 programs (on a kernel for aarch64)"),
        ("extends: linux-arm64", {"glibc": "glibc 2.9"}, "has glibc 2.9, and board needs 2.28"),
        ("extends: linux-arm64", {"glibc": ""}, "has no glibc"),
        ("extends: linux-arm64", PHONE, "is Android"),
        ("extends: android-arm64", {}, "is not Android"),
        ("extends: android-arm64\nlibc: {kind: bionic, api: 34}", PHONE, "has Android API 33"),
        ("extends: linux-arm64\ncpu: cortex-a76", {"cpuinfo": cores("fp asimd", "0xd03")}, "dotprod"),
        ("extends: linux-arm64\nsystem_libraries: [libz.so.1]", {}, "has no libz.so.1"),
        ("extends: linux-arm64\narch: armv7\ncpu: cortex-a7", PI_32 | {"page": "16384"}, "pages of 16384"),
    ],
)
def test_each_misfit_is_named(board_from, board, changes, cause):
    board = board_from(board)
    libraries = [name for name in board.system_libraries if name == "libz.so.1"]
    (error,) = misfits(board, libraries, facts(**changes), "it")
    assert cause in error.cause


@pytest.mark.parametrize("changes", [PHONE, PI_32, {"glibc": "glibc 2.17"}])
def test_bundled_glibc_needs_only_the_kernel(board_from, changes):
    assert not list(misfits(board_from("extends: android-arm64-portable"), [], facts(**changes), "it"))


def test_sensors_give_the_fastest_core_and_the_hottest_real_zone(device_store, tmp_path):
    clocks, zones = (
        "devices/system/cpu/cpufreq/policy{}/scaling_cur_freq",
        "class/thermal/thermal_zone{}/temp",
    )
    files = {
        clocks.format(0): 1800000,
        clocks.format(4): 2400000,
        zones.format(0): 41500,
        zones.format(1): 4200000,
    }
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{value}\n")
    with sensors(Local(device_store), str(tmp_path)) as samples:
        assert (samples["clock_mhz"][0], samples["temperature_c"][0]) == (2400, 41.5)
        (tmp_path / zones.format(0)).write_text("80000\n")
        wait_until(lambda: samples["temperature_c"][-1] == 80)


@pytest.mark.ci
def test_androids_shell_takes_a_sample_without_starting_a_program(tmp_path):
    (tmp_path / "class/thermal/thermal_zone0").mkdir(parents=True)
    (tmp_path / "class/thermal/thermal_zone0/temp").write_text("41500\n")
    argv = [shutil.which("mksh"), "-c", _SAMPLING.format(system=tmp_path)]
    done = subprocess.run(argv, env={"PATH": "/nonexistent"}, capture_output=True, text=True, timeout=60)
    assert done.stdout == "sample heat=41500\nsampling\n"
