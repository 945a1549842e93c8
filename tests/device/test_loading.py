"""The real loader binds every shipped file, without running it."""

import json
import shutil

import pytest

from crossdeploy.device.loading import load_everything
from crossdeploy.device.local import Local
from crossdeploy.device.qemu import Qemu
from crossdeploy.device.transport import ProgramFailed
from support.elves import library, program

ABORTS = "void abort(void); __attribute__((constructor)) static void start(void) { abort(); }"


@pytest.fixture
def load(tmp_path, board_from, device_store):
    """A program that calls libused.so only lazily, and a plugin that nothing is linked to."""
    folder = tmp_path / "a bundle"
    used = library(
        folder / "lib/libused.so", "int in_app(void); int late(void) { return in_app(); }" + ABORTS
    )
    source = "int late(void); int in_app(void) { return 1; } int main(int n) { return n > 9 && late(); }"
    program(folder / "bin/app", source, used, "-rdynamic", "-Wl,-z,lazy", "-Wl,-rpath,$ORIGIN/../lib")
    library(folder / "lib/libplugin.so", "int plugin(void) { return 1; }")
    needs = {"bin/app": ["lib/libused.so"], "lib/libused.so": [], "lib/libplugin.so": []}
    entries = [{"file": f, "state": "shipped", "origin": "prebuilt", "needs": n} for f, n in needs.items()]
    board = board_from("extends: linux-arm64")

    def run(waivers=(), promised=()):
        manifest = {"libraries": entries, "waivers": waivers, "board": {"system_libraries": promised}}
        (folder / "manifest.json").write_text(json.dumps(manifest))
        return load_everything(Qemu(board, device_store), board, folder, str(folder))

    run.folder = folder
    return run


def test_every_symbol_is_bound_and_no_code_runs(load):
    assert sorted(load().files) == ["bin/app", "lib/libplugin.so", "lib/libused.so"]
    library(load.folder / "lib/libused.so", "int other(void) { return 1; }")
    library(load.folder / "lib/libplugin.so", "int host(void); int plugin(void) { return host(); }")
    with pytest.raises(ProgramFailed) as failure:
        load()
    assert "bin/app does not load on QEMU" in failure.value.cause
    assert "undefined symbol: late (bin/app)" in failure.value.cause
    assert "undefined symbol: host (lib/libplugin.so)" in failure.value.cause
    assert len(load([{"check": "undefined-symbol", "subject": name} for name in ("late", "host")]).files) == 3


def test_a_library_that_the_emulator_lacks_is_excused_only_if_the_board_file_promises_it(load, tmp_path):
    mali = library(tmp_path / "sdk/libmali.so.1", "int gpu(void) { return 1; }")
    library(load.folder / "lib/libplugin.so", "int gpu(void); int plugin(void) { return gpu(); }", mali)
    shutil.rmtree(mali.parent)
    with pytest.raises(ProgramFailed, match=r"libmali\.so\.1 is not found"):
        load()
    assert "not tried: lib/libplugin.so (QEMU has no libmali.so.1)" in str(load(promised=["libmali.so*"]))


def test_a_file_that_the_loader_refuses_outright(load):
    plugin = load.folder / "lib/libplugin.so"
    plugin.write_bytes(plugin.read_bytes()[:7] + b"\x09" + plugin.read_bytes()[8:])
    with pytest.raises(ProgramFailed, match="OS ABI invalid"):
        load()


# What bionic's linker_main.cpp prints. A phone is not at hand, so this shows only how we drive its loader.
LINKER = """#!/bin/sh
case "$1 $2" in
  "--help ") echo "Usage: linker64 {option}PROGRAM" ;;
  "--list "*/libplugin.so)
    echo 'CANNOT LINK EXECUTABLE "x": cannot locate symbol "host" referenced by "x"...' >&2
    exit 1 ;;
  "--list "*) ;;
  *) exit 2 ;;
esac
"""


def test_a_phones_loader_is_asked_if_it_can_list(load, board_from, device_store, tmp_path, monkeypatch):
    load()
    linker, board = tmp_path / "linker64", board_from("extends: android-arm64")
    monkeypatch.setattr("crossdeploy.device.loading._android_loader", lambda board: str(linker))
    linker.touch(0o755)
    linker.write_text(LINKER.format(option=""))
    loaded = load_everything(Local(device_store), board, load.folder, str(load.folder))
    assert not loaded.files and "only from Android 11" in str(loaded)
    linker.write_text(LINKER.format(option="[--list] "))
    with pytest.raises(ProgramFailed, match=r'(?s)^error: lib/libplugin.so does not load.*symbol "host"'):
        load_everything(Local(device_store), board, load.folder, str(load.folder))
