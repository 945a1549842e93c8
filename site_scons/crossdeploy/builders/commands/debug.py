from __future__ import annotations

from crossdeploy.builders.commands._arguments import program_arguments
from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.device.connect import chosen_device, open_transport
from crossdeploy.device.debugger import DEBUGGERS
from crossdeploy.workflows.device.debug import debug_program

SUMMARY = "Start a program of the bundle under gdb or lldb, with its symbols and sysroot set"
VARIABLES = (
    Variable("program", "Which of the bundle's programs", "model_run"),
    Variable("args", "Its arguments, quoted as in a shell"),
    Variable("script", "A file of debugger commands to run, in place of the prompt"),
    Variable("debugger", "Default: gdb, unless the device has only lldb-server", choices=DEBUGGERS),
)


def plan(session: Session) -> CommandJob:
    values = session.values
    arguments = program_arguments(values)
    if (script := values.path("script")) and not script.is_file():
        raise UserError(f"there is no file {shown(script)}", "check the path")
    bundle = session.bundle()
    chosen_device(session.request.device, bundle.board)

    def run() -> bool:
        transport = open_transport(session.request.device, bundle.board, session.store)
        return debug_program(bundle, transport, values["program"], arguments, values["debugger"], script)

    return CommandJob(run, [bundle])
