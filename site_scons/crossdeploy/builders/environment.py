"""Adds our methods to an SCons environment."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import SCons.Errors
import SCons.Script as script
from SCons.Environment import Environment

from crossdeploy.builders import own_names
from crossdeploy.builders.interface import METHODS, Interface
from crossdeploy.builders.invocation import Invocation, reporting
from crossdeploy.core.errors import UserError

_invocation = functools.cache(Invocation)
_helped = False


def make_environment(own_variables: Any, defaults: Mapping[str, object]) -> Any:
    with reporting():
        try:
            env = Environment(tools=[], variables=own_variables)
        except SCons.Errors.UserError as error:
            raise UserError(str(error), "see 'scons -h'") from None
    attach(env, own_variables, defaults)
    return env


def attach(env: Any, own_variables: Any, defaults: Mapping[str, object]) -> None:
    if script.GetOption("help"):
        _attach_for_help(env, own_variables)
        return
    own_names.note_running_scripts()
    with reporting():
        _invocation().add_environment(list(own_variables.keys()) if own_variables else [], defaults)
    interface = Interface(_invocation(), defaults)
    for name in METHODS:
        env.AddMethod(getattr(interface, name), name)


def _attach_for_help(env: Any, own_variables: Any) -> None:
    from crossdeploy.builders.help import help_text

    global _helped
    if not _helped:
        script.Help(help_text(env, own_variables), append=True, local_only=True)
        _helped = True
    for name in METHODS:
        env.AddMethod(lambda env, *arguments, **keywords: [env.File("#.unplanned")], name)
