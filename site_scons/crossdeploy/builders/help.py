"""The text of `scons -h`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crossdeploy.builders import commands
from crossdeploy.builders.variables import VARIABLES, Variable
from crossdeploy.core.locations import launch_command
from crossdeploy.core.terminal import table

_EXAMPLES = (
    ("list", "See which boards and models there are"),
    ("target=linux-arm64 model=resnet18", "Build a bundle in dist/"),
    ("verify target=linux-arm64 model=net.onnx", "Build your own model, and test it under QEMU"),
    ("deploy target=raspberry-pi-5 model=net.onnx device=ssh://pi", "Install it on a board"),
    ("bench target=android-arm64 model=net.onnx device=adb", "Time it on a phone"),
)
_COMMANDS_BY_TASK = {
    "Look at boards and models": ("list", "inspect", "compare", "explain", "new-board"),
    "Run on a device": ("verify", "run", "deploy", "rollback", "serve"),
    "Measure and improve speed": ("bench", "profile", "tune"),
    "Find a fault": ("doctor", "debug", "symbolize"),
    "Release and automate": ("lock", "fetch", "reproduce", "nightly", "merge"),
}


def _variable_rows(variables: Sequence[Variable], indent: str = "") -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for variable in variables:
        choices = ", ".join(variable.choices)
        parts = (
            variable.help,
            choices and f"One of {choices}",
            variable.default and f"Default: {variable.default}",
        )
        rows.append(
            (f"{indent}{variable.name}={'1' if variable.switch else ''}", ". ".join(filter(None, parts)))
        )
    return rows


def _command_table(names: Sequence[str]) -> str:
    rows: list[tuple[str, ...]] = []
    for name in names:
        rows += [(name, commands.load(name).SUMMARY), *_variable_rows(commands.variables(name), "  ")]
    return table(rows)


def help_text(env: Any, own_variables: Any) -> str:
    program = launch_command(Path(env.Dir("#").abspath))
    sections = [
        "Examples:\n" + table([(f"{program} {words}", f"# {purpose}") for words, purpose in _EXAMPLES]),
        f"Usage: {program} [COMMAND] target=BOARD [model=MODEL] [NAME=VALUE ...]\n"
        "With no command, it builds, checks and packs a bundle for each board.",
        *(f"{task}:\n{_command_table(names)}" for task, names in _COMMANDS_BY_TASK.items()),
        "Variables for every command:\n" + table(_variable_rows(VARIABLES)),
    ]
    return "\n\n".join(sections) + "\n" + (own_variables.GenerateHelpText(env) if own_variables else "")
