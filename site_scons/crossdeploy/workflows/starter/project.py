"""The files of a new project."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from crossdeploy.config.schema import load_schema
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import replacing, write_text
from crossdeploy.core.locations import SHIPPED, shown
from crossdeploy.workflows.starter.own_wheel import own_requirement

BOARD = "my-board"
_MODEL = "my-model"
_SCHEMAS = ("board", "model", "toolchain", "nightly")
_SCONSTRUCT = """import crossdeploy

env = crossdeploy.environment()  # reads target=, model= and the rest
env.Default(env.Bundle())
"""
_BOARD = """description: My board
extends: linux-arm64  # 'scons list' shows the other families
cpu: cortex-a53  # on the board: lscpu
libc: {kind: glibc, version: "2.28"}  # on the board: getconf GNU_LIBC_VERSION
page_size: 4096  # on the board: getconf PAGESIZE
"""
_SAMPLE_MODEL = """description: ResNet-18, to start with
extends: resnet18  # 'crossdeploy init FILE.onnx' writes a file for a model of your own
"""
_IGNORED = "/.venv/\n/build/\n/dist/\n.sconsign.dblite\n__pycache__/\n"


def start_project(folder: Path, models: Sequence[Path]) -> str:
    """Write the files that are missing, and return the name of a model to try."""
    described = _describe(folder, models) or {_MODEL: _SAMPLE_MODEL}
    if (folder / "SConstruct").exists():
        if "crossdeploy" not in (folder / "SConstruct").read_text(errors="replace"):
            terminal.say(f"Add these lines to your SConstruct:\n\n{_SCONSTRUCT}")
    else:
        _add(folder / "SConstruct", _SCONSTRUCT)
    _add(folder / ".gitignore", _IGNORED)
    if not (folder / "sconsw").exists():
        _add_wrapper(folder)
    for kind in _SCHEMAS:
        # These are ours and follow the release, so they alone are written again.
        write_text(folder / f"schemas/{kind}.json", json.dumps(load_schema(kind), indent=2) + "\n")
    _add(folder / f"targets/{BOARD}.yaml", _hint("board") + _BOARD)
    for name, text in described.items():
        _add(folder / f"models/{name}.yaml", _hint("model") + text)
    return next(iter(described))


def _describe(folder: Path, models: Sequence[Path]) -> dict[str, str]:
    if not models:
        return {}
    from crossdeploy.workflows.starter.model_file import model_file

    described: dict[str, str] = {}
    for path in models:
        name = path.stem.replace(",", "-")  # on the command line, commas list several
        if not path.is_file():
            raise UserError(f"there is no file {shown(path)}", "check the path")
        if name in described or any((folder / f"models/{name}{end}").exists() for end in (".yaml", ".yml")):
            raise UserError(
                f"there is a model called '{name}' already", "remove its file, or rename one", shown(path)
            )
        described[name] = model_file(path, folder / "models")
    return described


def _hint(kind: str) -> str:
    return f"# yaml-language-server: $schema=../schemas/{kind}.json\n"


def _add(path: Path, text: str, mode: int = 0) -> None:
    if path.exists():
        return
    with replacing(path) as fresh:
        fresh.write_text(text, encoding="utf-8")
        fresh.chmod(fresh.stat().st_mode | mode)
    terminal.announce("write", shown(path))


def _add_wrapper(folder: Path) -> None:
    """A project that has requirements of its own keeps them: ours go in a file beside them."""
    name = "requirements-crossdeploy.txt" if (folder / "requirements.txt").exists() else "requirements.txt"
    pins = (SHIPPED / "requirements.txt").read_text().partition("\n")[2]
    _add(folder / name, f"# What ./sconsw installs.\n{own_requirement(folder)}\n{pins}")
    _add(folder / "sconsw", (SHIPPED / "sconsw").read_text().replace("requirements.txt", name), 0o111)
