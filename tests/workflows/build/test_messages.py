"""What a build says when a step is cached, the disk is full, or the locale is poor."""

import errno
import time

import pytest

from crossdeploy.cache.entries import BuildCache
from crossdeploy.cache.folder import FolderStorage
from crossdeploy.core import terminal
from crossdeploy.core.execution import execute
from crossdeploy.core.steps import Step


def test_a_cached_step_repeats_its_warnings(tmp_path, capfd):
    cache = BuildCache([FolderStorage(tmp_path / "cache", 10**6)])
    argv = ["sh", "-c", "echo 'warning: déjà vu' >&2; touch made"]
    for name, in_child in (("here", False), ("in a child", True)):
        for build in ("first", "second"):
            step = Step(
                verb="compile",
                subject=name,
                folder=tmp_path / build / name,
                function="crossdeploy.native.commands:run_compiler",
                arguments={"argv": argv, "env": {}},
                in_child=in_child,
            )
            execute(step, cache)
            printed = "".join(capfd.readouterr())
            assert printed.count("warning: déjà vu") == 1 and ("cached" in printed) == (build == "second")
            assert [file.name for file in step.folder.iterdir()] == ["made"]


def test_a_full_build_disk_is_not_blamed_on_the_cache(tmp_path, capsys):
    storage, folder = FolderStorage(tmp_path / "cache", 10**6), tmp_path / "build"
    cache = BuildCache([storage])
    folder.mkdir()
    cache.store("a" * 64, folder)
    (folder / "entry").symlink_to("/dev/full")
    with pytest.raises(OSError) as raised:
        cache.retrieve("a" * 64, folder)
    assert raised.value.errno == errno.ENOSPC
    assert cache.storages == [storage] and not capsys.readouterr().err


def test_an_accent_is_printed_in_an_ascii_locale(project):
    project.write("targets/board.yaml", "extends: host\ndescription: Caméra\n")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Cam\\xe9ra" in project.scons("list", env=ascii_only).output


def test_a_slow_step_says_what_it_is_doing(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_FIRST_LOGGED", 0)
    printed, deadline = "", time.monotonic() + 30
    with terminal.Progress("probe the toolchain", detail="it builds its C++ library"):
        while not printed and time.monotonic() < deadline:
            time.sleep(0.05)
            printed = capsys.readouterr().err
    assert printed.endswith(" s: it builds its C++ library\n")
