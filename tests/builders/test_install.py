"""A new user's first hour: a new environment, another Python, no root, and the checkout out of reach."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import downloads
from support.project import REPOSITORY

pytestmark = pytest.mark.full
NOBODY = 65534


def run(*argv, **options):
    done = subprocess.run(
        list(map(str, argv)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def copy_of_checkout(folder):
    """The working tree as a repository of its own, so that changes which are not committed count."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY)
    for name in filter(lambda name: (REPOSITORY / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, folder / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for words in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "Copy")):
        run("git", *identity, *words, cwd=folder)
    return folder


@pytest.mark.parametrize(("route", "python"), [("wheel", "3.12"), ("git", "3.13")])
def test_installed_read_only_with_the_checkout_gone(tmp_path, bundle, route, python):
    checkout, venv, project = copy_of_checkout(tmp_path / "checkout"), tmp_path / "venv", tmp_path / "mine"
    run(downloads.conda_program(f"python={python}", "python3"), "-m", "venv", venv)
    source = f"git+{checkout.as_uri()}"
    if route == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, checkout)
        (source,) = tmp_path.glob("*.whl")
    run(venv / "bin/pip", "install", "-q", source)
    shutil.rmtree(checkout)
    expected = bundle("linux-arm64", "resnet18")
    # Root ignores a file's mode, and not a mount's.
    script = 'mount -o bind,ro "$0" "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'
    fenced = ("unshare", "--mount", "sh", "-c", script, venv, REPOSITORY)
    run(*fenced, venv / "bin/crossdeploy", "init", project, cwd=tmp_path)
    words = ("verify", "target=linux-arm64", "model=resnet18")
    assert "passed: " in run(*fenced, venv / "bin/scons", *words, cwd=project)
    for file in ("lib/libtvm_runtime.so", "models/resnet18.so"):
        assert (project / "dist" / expected.name / file).read_bytes() == (expected / file).read_bytes()
    if route == "wheel":
        wrapper = (downloads.conda_program("python=3.12", "python3"), "sconsw")
        shutil.rmtree(venv)
        assert "passed: " in run(*wrapper, "verify", "target=my-board", "model=my-model", cwd=project)


def test_the_readmes_commands_without_root_or_a_compiler_in_a_path_with_a_space():
    commands = re.findall(r"^\$ (\./sconsw .*)$", (REPOSITORY / "README.md").read_text(), re.MULTILINE)
    assert len(commands) == 2
    python = downloads.conda_program("python=3.11", "python3").parent.parent
    with tempfile.TemporaryDirectory(prefix="a new user ") as scratch:
        root = Path(scratch)
        checkout = copy_of_checkout(root / "my clone")
        shutil.copytree(python, root / "python", symlinks=True)
        (root / "bin").mkdir()
        for name in ("sh", "env", "sleep"):
            (root / "bin" / name).symlink_to(shutil.which(name))
        run("chown", "-hR", f"{NOBODY}:{NOBODY}", root)
        network = {
            name: value
            for name, value in os.environ.items()
            if re.search("CERT|_CA_|PROXY|^HF_|^PIP_", name.upper())
        }
        env = {**network, "HOME": scratch, "PATH": f"{root}/python/bin:{root}/bin"}
        built, verified = (
            run(*shlex.split(command), cwd=checkout, env=env, user=NOBODY, group=NOBODY, extra_groups=[])
            for command in commands
        )
        assert (root / ".cache/crossdeploy").is_dir()
    assert "bundle: dist/android-arm64-portable-mobilenet" in built and "passed: " in verified
