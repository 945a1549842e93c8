from __future__ import annotations

from crossdeploy.builders.commands._arguments import program_arguments
from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core.errors import UserError
from crossdeploy.device.connect import chosen_device, open_device, open_transport
from crossdeploy.workflows.device.programs import run_shipped
from crossdeploy.workflows.device.run import run_bundle

SUMMARY = "Run the model on a photo or .npy files, or run any program of the bundle"
VARIABLES = (
    Variable("input", "A photo or a .npy file; [NAME=]FILE,... for several. Default: the bundle's sample"),
    Variable("outputs", "The folder to save outputs in. Default: beside the bundle"),
    Variable("program", "Run this program of the bundle, in place of the model", yields=True),
    Variable("args", "Its arguments, quoted as in a shell", yields=True),
)


def _program_job(session: Session) -> CommandJob:
    values = session.values
    for name in ("input", "outputs"):
        if values[name]:
            raise UserError(f"{name}= is for the model, not for program=", "give the program its own args=")
    command = [values["program"], *program_arguments(values)]
    bundle = session.bundle()
    chosen_device(session.request.device, bundle.board)

    def run() -> None:
        run_shipped(bundle, open_transport(session.request.device, bundle.board, session.store), command)

    return CommandJob(run, [bundle])


def plan(session: Session) -> CommandJob:
    if session.values["program"]:
        return _program_job(session)
    if session.values["args"]:
        raise UserError("args= is for a program", "add program=NAME, or use input= for the model")
    session.models()  # there must be one
    bundle = session.bundle()
    chosen_device(session.request.device, bundle.board)
    outputs = session.values.path("outputs") or bundle.folder.with_name(f"{bundle.name}.outputs")

    def run() -> None:
        device = open_device(session.request.device, bundle.board, session.store)
        run_bundle(bundle, device, session.values["input"], outputs)

    return CommandJob(run, [bundle])
