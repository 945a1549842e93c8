"""The steps that ask the reference for its outputs. One that cannot answer leaves the build unchecked."""

from __future__ import annotations

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crossdeploy.core import process
from crossdeploy.core.child import call_in_child
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.core.interrupts import interrupted
from crossdeploy.model.accuracy.criteria import NO_REFERENCE
from crossdeploy.model.sources import frameworks

_SAMPLE_FIX = "in the model file, give each input a 'sample:' or a 'range:' that the model accepts"


def ask_onnx_runtime(out: Path, *, versions: list[str], **arguments: Any) -> list[Path]:
    """`versions` are those of the wheels that answer, and only go into the step's signature."""
    return _ask(
        out, lambda: call_in_child("crossdeploy.model.accuracy.reference:run_reference", out, **arguments)
    )


def ask_at_sizes(out: Path, *, versions: list[str], **arguments: Any) -> list[Path]:
    return _ask(
        out, lambda: call_in_child("crossdeploy.model.accuracy.reference:run_at_sizes", out, **arguments)
    )


def ask_framework(out: Path, **arguments: Any) -> list[Path]:
    if inner := [item["name"] for item in read_json(arguments["inputs"]) if item.get("inner")]:
        cause = f"the model's framework cannot start at '{inner[0]}'"
        fix = "list the model's 'outputs' too, which makes ONNX Runtime the reference"
        write_json(out / NO_REFERENCE, {"cause": cause, "fix": fix})
        return []
    return _ask(out, lambda: frameworks.call(out, **arguments), _SAMPLE_FIX)


def _ask(out: Path, answer: Callable[[], list[Path]], fix: str = "") -> list[Path]:
    try:
        return answer()
    except UserError as error:
        cause = error.cause
        # Ctrl-C and a lack of memory say nothing about the model, and must not be remembered.
        if interrupted():
            raise
        if process.ending(-signal.SIGKILL) in cause:
            fix = "if memory ran out, free some or use -j1; check=0 builds without the reference"
            raise UserError(cause, fix) from None
        if process.ending(-signal.SIGFPE) in cause:
            cause, fix = "the original model divides by zero on the sample", _SAMPLE_FIX
        write_json(out / NO_REFERENCE, {"cause": cause, "fix": fix or error.fix})
        return []
