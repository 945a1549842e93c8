"""Variables, fallbacks and modes, as a user meets them."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from crossdeploy.builders import commands
from crossdeploy.core.locations import home
from support.project import REPOSITORY
from support.server import serving


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["target=linux-arm46"], "no board is called 'linux-arm46'\n  fix: did you mean 'linux-arm64'?"),
        (["target=host", "model=resnet81"], "did you mean 'resnet18'?"),
        (["target=host", "modle=tiny"], "unknown variable 'modle'\n  fix: did you mean 'model'?"),
        (["target=host", "variant=relase"], "did you mean 'release'?"),
        (["target=host", "accept_licenses=android"], "did you mean 'android-sdk'?"),
        (["target=host", "shard=1/2"], "scons nightly"),
        (["target=host", "variant=asan"], "has no AddressSanitizer"),
        (["target=android-arm64-portable", "backend=vulkan"], "on the CPU only"),
        (["verfy"], "did you mean 'verify'?"),
        ([], "no target= is given"),
    ],
)
def test_a_mistake_is_explained_and_builds_nothing(project, words, message):
    assert message in project.scons(*words, fails=True).output
    assert not (project.folder / "dist").exists()


@pytest.mark.parametrize(
    "mode",
    [["-h"], ["list"], ["-n", "target=android-arm64", "model=resnet18"], ["-c", "target=linux-arm64-gcc"]],
)
def test_these_download_nothing(project, tmp_path, mode):
    result = project.scons(*mode, env={"CROSSDEPLOY_HOME": str(tmp_path / "home")})
    assert {entry.name for entry in tmp_path.glob("home/*")} <= {"checked", "answers"}
    assert {"-h": "accept_licenses=", "list": "raspberry-pi-5"}.get(mode[0], "download") in result.output


def test_help_opens_with_examples_and_lists_each_command_under_one_task(project):
    text = project.scons("-h").output
    examples, usage, *tasks, variables = text[text.index("Examples:") :].split("\n\n")[:8]
    assert usage.startswith("Usage: scons ") and variables.startswith("Variables")
    listed = {task.partition(":")[0]: re.findall(r"^  ([a-z-]+) ", task, re.M) for task in tasks}
    assert sorted(name for names in listed.values() for name in names) == commands.names()
    assert "deploy" in listed["Run on a device"]
    for line in examples.splitlines()[1:]:
        program, *words = shlex.split(line, comments=True)
        assert program == "scons"
        for name, equals, value in (word.partition("=") for word in words):
            assert f"\n  {name}= " in variables if equals else name in commands.names()
            assert name != "target" or (REPOSITORY / f"targets/{value}.yaml").exists()


def test_dry_run_and_clean(project):
    project.warm("host")
    assert project.scons("-n", "target=host").steps("link")
    assert not (project.folder / "build").exists()
    project.build("target=host")
    project.scons("-c", "target=host")
    assert not list(project.folder.glob("dist/*"))


def remote_model(project, server):
    source = f"{{url: '{server.address}/m.onnx', sha256: {'1' * 64}}}"
    project.write("models/stand-in.yaml", "extends: tiny\nnotice: it knows nothing\n")
    project.write(
        "models/remote.yaml",
        f"extends: tiny\nfallback: stand-in\nsource: {source}\n",
    )


def test_fallbacks_are_taken_announced_and_recorded(project, tmp_path):
    project.warm("android-arm64-portable")
    no_ndk = {"HOME": str(tmp_path), "CROSSDEPLOY_HOME": str(home())}
    with serving({}) as server:
        remote_model(project, server)
        # Where the NDK's licence has been accepted, its download must be out of reach too.
        words = ["target=android-arm64", "model=remote", f"mirror=https://dl.google.com={server.address}"]
        refused = project.scons(*words, "strict=1", fails=True, env=no_ndk).output
        assert not (project.folder / "dist").exists()
        result = project.scons(*words, env=no_ndk)
    assert result.archives == ["dist/android-arm64-portable-stand-in.tar.gz"]
    for text in ("set ANDROID_NDK_HOME", "'adb shell' only", "answered 404", "it knows nothing"):
        assert result.output.count(text) == 2  # at the start, and in the summary
        assert text in refused
    manifest = json.loads((project.folder / "dist/android-arm64-portable-stand-in/manifest.json").read_text())
    assert [entry["asked_for"] for entry in manifest["fallbacks"]] == ["android-arm64", "remote"]


def test_no_fallback_after_a_checksum_mismatch(project):
    with serving({"/m.onnx": b"another file"}) as server:
        remote_model(project, server)
        output = project.scons("target=host", "model=remote", fails=True).output
    assert "remote.yaml:3:9: error: checksum mismatch" in output
    assert "stand-in" not in output
    assert not (project.folder / "dist").exists()


def test_no_fallback_for_a_path_that_is_set_but_wrong(project, tmp_path):
    for path, message in ((tmp_path / "gone", "there is no folder"), (tmp_path, "is not an Android NDK")):
        output = project.scons("target=android-arm64", fails=True, env={"ANDROID_NDK_HOME": str(path)}).output
        assert message in output
        assert "portable" not in output


def test_several_boards_and_models_in_a_folder_with_an_awkward_name(project):
    project.warm("host", "linux-arm64")
    project.write("models/a b$c'.yaml", "extends: tiny\n")
    folder = 'it\'s $HOME "é"'
    words = ["target=host,linux-arm64", "model=tiny,a b$c'", f"out={folder}/out", f"build_dir={folder}/build"]
    assert project.scons(*words).archives == [
        f"{folder}/out/{board}-a b$c'+tiny.tar.gz" for board in ("host", "linux-arm64")
    ]
    runner = project.folder / folder / "out/host-a b$c'+tiny/bin/model_run"
    done = subprocess.run([runner, "--model", "a b$c'", "--json"], env={}, capture_output=True, check=True)
    assert json.loads(done.stdout)["median_ms"] > 0


def test_scons_without_the_requirements_points_to_sconsw():
    code = "import sys; sys.path[:] = ['site_scons', *[p for p in sys.path if 'site-packages' not in p]]\n"
    argv = [sys.executable, "-c", code + "import crossdeploy; crossdeploy.environment()"]
    done = subprocess.run(argv, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "./sconsw" in done.stderr


def test_zig_is_run_from_the_one_place_that_all_projects_share(project):
    project.warm("host").build("target=host")
    first = json.loads((project.folder / "build/compile_commands.json").read_text())[0]
    assert str(home().resolve() / "zig") in Path(first["arguments"][0]).read_text().partition(" ZIG_LOCAL")[2]
