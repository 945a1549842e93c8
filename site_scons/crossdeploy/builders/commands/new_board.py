from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.workflows.device.new_board import new_board

SUMMARY = "Write a board's file from the live board at device="
VARIABLES = (
    Variable("name", "The new board's name"),
    Variable("sysroot", "Also copy the board's C, C++ and GPU libraries into sysroots/NAME", switch=True),
    Variable(
        "pull", "More libraries to copy, by file name, with all that they need. Separate several with commas"
    ),
)


def plan(session: Session) -> CommandJob:
    values = session.values
    name, device = values["name"], values["device"]
    if not (name and device):
        raise UserError(
            "new-board needs name= and device=", "write: new-board name=my-board device=ssh://USER@HOST"
        )

    def run() -> None:
        file = new_board(
            session.catalog,
            session.store,
            name,
            device,
            sysroot=values.switch("sysroot"),
            libraries=values.items("pull"),
        )
        terminal.say(
            f"\n{file.read_text(encoding='utf-8')}\nwrote: {shown(file)}\nnext: verify it, with target={name}"
        )

    return CommandJob(run)
