"""Wheels and tool environments, through pip, so that the user's index settings apply."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from crossdeploy.core import process
from crossdeploy.core.digests import data_digest
from crossdeploy.core.errors import Unavailable
from crossdeploy.core.locations import distribution, installed_version


def _pip(arguments: Sequence[str | Path], wanted: str, place: object) -> None:
    env = {**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
    result = process.run([sys.executable, "-m", "pip", *arguments], env=env, check=False)
    if result.returncode:
        errors = "\n".join(line for line in result.stderr.splitlines() if not line.startswith("WARNING"))
        fix = "check the network and pip's index settings, and that this version exists for this machine"
        raise Unavailable(f"pip cannot get {wanted}\n{process.tail(errors)}", fix, place)


def download_wheel(spec: str, folder: Path, place: object, platform: str = "") -> None:
    """With a `platform`, the same file comes whatever this machine and its Python are."""
    tags = ["--platform", platform, "--python-version", "3.11"] if platform else []
    _pip(["download", "--no-deps", "--only-binary=:all:", *tags, "--dest", folder, spec], spec, place)


def make_environment(requirements: Sequence[str], folder: Path, place: object) -> None:
    process.run([sys.executable, "-m", "venv", "--without-pip", folder])
    install = ["--python", str(folder / "bin/python"), "install", "--no-compile", *requirements]
    _pip(install, ", ".join(requirements), place)


def installed_pin(name: str) -> dict[str, object]:
    """Return an installed wheel's version, and a digest of the files that it came with, by wheel tag."""
    info = distribution(name)
    tags = [line[5:] for line in (info / "WHEEL").read_text().splitlines() if line.startswith("Tag: ")]
    # Installers add scripts, bytecode and notes of their own, which differ from machine to machine.
    added = ("../", f"{info.name}/")
    lines = (info / "RECORD").read_text().splitlines()
    listed = [line for line in lines if not line.startswith(added) and "__pycache__" not in line]
    return {"version": installed_version(name), "sha256": {min(tags): data_digest(sorted(listed))}}
