"""Follows a page of the manual as a reader would: saves the files that it shows, and types its commands."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field

from support.project import REPOSITORY

_PYTHON = shlex.quote(sys.executable)
# Both would first install what this Python has already. tests/builders/test_install.py runs the real ones.
_PROGRAMS = {
    r"^\./sconsw\b": f"{_PYTHON} -m SCons -Q",
    r"^crossdeploy\b": f"{_PYTHON} -c 'from crossdeploy.cli import main; main()'",
    r"^\.venv/bin/python\b": _PYTHON,
}
_FILE_NAME = re.compile(r"(?:#|//) (SConstruct|[\w/-]+\.\w+)\n")


@dataclass
class Command:
    line: str
    shown: list[str] = field(default_factory=list)  # the output that the page shows for it


@dataclass
class File:
    name: str
    text: str


def actions(text):
    """Yield the page's commands and named files, in order."""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
        if language == "sh":
            yield from map(Command, filter(None, block.splitlines()))
        elif language == "console":
            for part in re.split(r"^\$ ", block, flags=re.M)[1:]:
                line, *shown = part.splitlines()
                yield Command(line, [each.removesuffix("...") for each in shown])
        elif name := _FILE_NAME.match(block):
            yield File(name[1], block)


def commands(page):
    return [each.line for each in actions((REPOSITORY / page).read_text()) if isinstance(each, Command)]


def follow(page, project, stand_ins=None, skipped=()):
    """Return each command that was run, with its output. `stand_ins` replace text throughout the page."""
    text = (REPOSITORY / page).read_text()
    for old, new in (stand_ins or {}).items():
        assert old in text, f"{page} no longer has '{old}'"
        text = text.replace(old, new)
    folder, results = project.folder, []
    for action in actions(text):
        if isinstance(action, File):
            (folder / action.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / action.name).write_text(action.text)
        elif action.line.startswith("cd "):
            folder /= shlex.split(action.line, comments=True)[1]
        elif not any(part in action.line for part in skipped):
            results.append((action, _run(action.line, folder, project)))
    return results


def _run(line, folder, project):
    for pattern, program in _PROGRAMS.items():
        line = re.sub(pattern, program, line)
    done = subprocess.run(
        ["bash", "-e", "-c", line],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(project.package_path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=3000,
    )
    assert done.returncode == 0 and "Traceback" not in done.stdout, f"{line}\n{done.stdout}"
    return done.stdout
