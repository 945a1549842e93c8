"""Builds that are killed, run out of disk, meet a rotten cache, or run at once."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from crossdeploy.cache.entries import BuildCache
from crossdeploy.cache.folder import FolderStorage
from crossdeploy.core.digests import folder_digests
from support.miniature import miniature


@pytest.fixture
def mini(project, tmp_path):
    miniature(project)
    project.words = ["target=mini", "check=0", f"cache={tmp_path / 'cache'}"]
    return project


def archive(project, *more):
    (name,) = project.scons(*project.words, *more).archives
    return (project.folder / name).read_bytes()


def clean_archive(project, *more):
    return archive(project, *more, "cache=none", "build_dir=clean", "out=clean/out")


@pytest.mark.ci
def test_killed_at_random_points(mini, tmp_path):
    start = time.monotonic()
    expected = clean_archive(mini, "model=tiny")
    duration, rng, killed = time.monotonic() - start, random.Random(3), 0
    for _ in range(3):
        for folder in (mini.folder / "build", mini.folder / "dist", tmp_path / "cache"):
            shutil.rmtree(folder, ignore_errors=True)
        for _ in range(3):
            with mini.start(*mini.words, "model=tiny", start_new_session=True) as build:
                try:
                    build.wait(rng.uniform(0.05, 0.6) * duration)
                except subprocess.TimeoutExpired:
                    os.killpg(build.pid, signal.SIGKILL)
                    killed += 1
        assert archive(mini, "model=tiny") == expected
        assert not list((mini.folder / "dist").glob(".*"))
    assert killed >= 3


@pytest.mark.ci
def test_a_full_disk(mini):
    expected, disk = clean_archive(mini), mini.folder / "disk"
    disk.mkdir()
    words = ["build_dir=disk/build", "out=disk/out", "cache=disk/cache"]
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8k", "tmpfs", disk], check=True)
    try:
        for kilobytes in (8, 60, 300, 900):
            subprocess.run(["mount", "-o", f"remount,size={kilobytes}k", disk], check=True)
            assert "space" in mini.scons(*mini.words, *words, fails=True).output.lower()
            assert not list(disk.glob("out/*"))
        subprocess.run(["mount", "-o", "remount,size=100m", disk], check=True)
        assert archive(mini, *words) == expected
    finally:
        subprocess.run(["umount", disk], check=True)


def test_a_rotten_cache_costs_only_time(mini, tmp_path):
    expected = archive(mini)
    for kind in ("files", "entries"):
        for file in (tmp_path / "cache" / kind).iterdir():
            file.write_bytes(file.read_bytes()[:-9] + b"rotten.")
        assert "damaged" in mini.scons(*mini.words, f"build_dir={kind}").output
        assert archive(mini, f"build_dir={kind}") == expected
    healed = mini.scons(*mini.words, "build_dir=healed")
    assert [line.split()[0] for line in healed.work if "cached" not in line] == ["audit"]


def test_two_builds_in_one_checkout_wait_for_each_other(mini):
    builds = [mini.start(*mini.words, "cache=none") for _ in range(2)]
    outputs = sorted((build.communicate()[0] for build in builds), key=len)
    assert [build.returncode for build in builds] == [0, 0]
    assert "for another build in this folder" in outputs[0] and "compile" not in outputs[0]
    assert archive(mini) == clean_archive(mini)


def test_the_cache_keeps_to_its_size_and_evicts_what_was_used_longest_ago(tmp_path):
    cache, keys = BuildCache([FolderStorage(tmp_path / "cache", 50_000)]), [f"{n:064x}" for n in range(12)]

    def holds(key):
        folder = tmp_path / f"got{time.time_ns()}"
        folder.mkdir()
        return cache.retrieve(key, folder) and folder_digests(folder) == folder_digests(tmp_path / key)

    for key in keys:
        (tmp_path / key).mkdir()
        (tmp_path / key / "file").write_bytes(random.Random(key).randbytes(10_000))
        cache.store(key, tmp_path / key)
        time.sleep(0.02)
        assert holds(keys[0])
    assert sum(file.stat().st_size for file in tmp_path.glob("cache/*/*")) <= 50_000
    assert holds(keys[-1]) and not holds(keys[1])
