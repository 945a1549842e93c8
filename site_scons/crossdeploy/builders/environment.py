"""The SCons environment that an SConstruct gets: reads the command line, and adds our methods."""

from __future__ import annotations

import atexit
import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import SCons.Errors
import SCons.Script as script
from SCons.Environment import Environment

from crossdeploy.builders import commands, neighbours
from crossdeploy.builders.graph import Graph
from crossdeploy.builders.help import help_text
from crossdeploy.builders.interface import METHODS, Interface, reporting
from crossdeploy.builders.session import Session
from crossdeploy.builders.variables import VARIABLES, Values
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError, suggest


def make_environment(own_variables: Any, defaults: Mapping[str, object]) -> Any:
    with reporting():
        try:
            env = Environment(tools=[], variables=own_variables)
        except SCons.Errors.UserError as error:
            raise UserError(str(error), "see 'scons -h'") from None
        if script.GetOption("help"):
            script.Help(help_text(env, own_variables), append=True, local_only=True)
            for name in METHODS:
                env.AddMethod(lambda *arguments, **keywords: [], name)
            return env
        project = Path(env.Dir("#").abspath)
        typed = (name for name in dict.fromkeys(script.COMMAND_LINE_TARGETS) if name in commands.names())
        asked = [name for name in typed if not neighbours.has_target(project, name)]
        values = _read_values(project, asked, list(own_variables.keys()) if own_variables else [], defaults)
        terminal.verbose = values.switch("verbose")
        dry = bool(script.GetOption("no_exec") or script.GetOption("clean") or script.GetOption("question"))
        session = Session(project, values, dry, relock="lock" in asked)
        interface = Interface(Graph(env, session), asked)
    if (asked or values["target"]) and script.GetOption("num_jobs") == 1:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        script.SetOption("num_jobs", cores)  # -j on the command line wins
    atexit.register(_at_exit, session)
    for name in METHODS:
        env.AddMethod(getattr(interface, name), name)
    return env


def _read_values(
    project: Path, asked: Sequence[str], own: Collection[str], defaults: Mapping[str, object]
) -> Values:
    known = [*VARIABLES, *(variable for name in asked for variable in commands.variables(name))]
    ours = {variable.name for variable in known}
    firm = {variable.name for variable in known if not variable.yields}
    given = {
        name: value
        for name, value in script.ARGUMENTS.items()
        if name not in own and (name in firm or not neighbours.has_variable(project, name))
    }
    commands.refuse_misplaced(given.keys() - ours)
    return Values(given, known, own, defaults)


def _at_exit(session: Session) -> None:
    with contextlib.suppress(OSError):
        session.release_build_dir()
    for failure in script.GetBuildFailures():
        if str(failure.errstr).startswith("Do not know how to make"):
            terminal.complain(
                f"  fix: if you meant a command, {suggest(str(failure.node), commands.names())}"
            )
