"""What `run` and `debug` share."""

from __future__ import annotations

import shlex

from crossdeploy.builders.variables import Values
from crossdeploy.core.errors import UserError


def program_arguments(values: Values) -> list[str]:
    try:
        return shlex.split(values["args"])
    except ValueError as error:
        raise UserError(f"cannot read args=: {error}", "quote its words as in a shell") from None
