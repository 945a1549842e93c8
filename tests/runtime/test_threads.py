"""The thread pool, and its choice of cores on other chips' /sys."""

import subprocess

import pytest

from crossdeploy.native.commands import spell
from crossdeploy.native.runtime import runtime_flags
from runtime.bundles import PROGRAMS

CLOCK, RATING, SIBLINGS = "cpufreq/cpuinfo_max_freq", "cpu_capacity", "topology/thread_siblings_list"
# Phones' clocks are those in the dumps of pytorch/cpuinfo. None is a core that says nothing while offline.
CHIPS = {
    "Snapdragon 810": {CLOCK: [1555200] * 4 + [None] * 4},
    "Snapdragon 820": {CLOCK: [1593600] * 2 + [2150400] * 2},
    "Snapdragon 845": {CLOCK: [1766400] * 4 + [2803200] * 4},
    "Snapdragon 625": {CLOCK: [2016000] * 8},
    "Kirin 970": {CLOCK: [1844000] * 4 + [2362000] * 4},
    "Tensor G3": {CLOCK: [1704000] * 4 + [2367000] * 4 + [2914000]},
    # These follow from published clocks, and from the device tree's capacity-dmips-mhz.
    "RK3588": {
        CLOCK: [1800000] * 4 + [2256000] * 2 + [2304000] * 2,
        RATING: [414] * 4 + [1002] * 2 + [1024] * 2,
    },
    "Snapdragon 8 Elite": {CLOCK: [3532800] * 6 + [4320000] * 2},
    # These are made up.
    "two kinds of big core": {RATING: [800] * 6 + [1024] * 2},
    "a slow middle": {RATING: [160] * 4 + [498] * 2 + [1024] * 2},
    "hyper-threads": {SIBLINGS: ["0,2", "1,3", "0,2", "1,3"]},
}


@pytest.fixture(scope="module")
def program(host):
    flags = ["-std=c++20", *map(spell, runtime_flags())]
    host.zig("c++", *flags, PROGRAMS / "threads_test.cc", "-o", host.scratch / "threads_test")
    return host.scratch / "threads_test"


@pytest.mark.parametrize("case", ["each-task-once", "relief", "refresh"])
def test_the_pool(program, case):
    result = subprocess.run([program, case], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("chip", "allowed", "expected"),
    [
        ("Snapdragon 810", "0123", "4 on 0123"),
        ("Snapdragon 820", "012", "1 on 2"),
        ("Snapdragon 845", "01234567", "4 on 4567"),
        ("Snapdragon 845", "0123", "4 on 0123"),
        ("Snapdragon 625", "012345", "6 on 012345"),
        ("Kirin 970", "012346", "2 on 46"),
        ("Tensor G3", "012345678", "5 on 45678"),
        ("Tensor G3", "45678", "5 on 45678"),
        ("RK3588", "01234567", "4 on 4567"),
        ("RK3588", "0145", "2 on 45"),
        ("Snapdragon 8 Elite", "01234567", "8 on 01234567"),
        ("two kinds of big core", "01234567", "8 on 01234567"),
        ("a slow middle", "4567", "4 on 4567"),
        ("hyper-threads", "0123", "2 on 0123"),
    ],
)
def test_the_choice_of_cores(program, tmp_path, chip, allowed, expected):
    """Cores that are offline, or that the process may not use, are not among `allowed`."""
    for name, values in CHIPS[chip].items():
        (tmp_path / "possible").write_text(f"0-{len(values) - 1}\n")
        for cpu, value in enumerate(values):
            if value:
                (file := tmp_path / f"cpu{cpu}" / name).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(f"{value}\n")
    assert subprocess.check_output([program, tmp_path, allowed], text=True) == expected


@pytest.mark.parametrize(("big_core", "expected"), [(0x531F0020, "yes"), (0x414FD0B0, "no")])
def test_an_exynos_m3_casts_doubt_on_the_kernels_features(program, tmp_path, big_core, expected):
    """The little cores are Cortex-A55s. The other big core is a Cortex-A76."""
    (tmp_path / "possible").write_text("0-7\n")
    for cpu, identity in enumerate([0x410FD051] * 4 + [big_core] * 2):
        (file := tmp_path / f"cpu{cpu}/regs/identification/midr_el1").parent.mkdir(parents=True)
        file.write_text(f"{identity:#018x}\n")
    assert subprocess.check_output([program, "overstates", tmp_path], text=True) == expected
