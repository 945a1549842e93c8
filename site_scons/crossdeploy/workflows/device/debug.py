"""Runs one of a bundle's programs under a debugger, with its symbols, sources and sysroot set."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from crossdeploy.bundle.folders import SYMBOLS
from crossdeploy.core import process, terminal
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.locations import SHIPPED
from crossdeploy.device.debugger import Debuggee, attached
from crossdeploy.device.transport import Transport
from crossdeploy.native.runtime import wheel_folder
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.device.deploy import trial_copy


def debug_program(
    plan: BundlePlan,
    transport: Transport,
    program: str,
    arguments: Sequence[str],
    kind: str,
    script: Path | None,
) -> bool:
    """Return whether the debugger ended well. Without a script, it has the terminal until the user quits."""
    programs = os.listdir(plan.folder / "bin")
    if program not in programs:
        raise UserError(f"{plan.name} has no program '{program}'", suggest(program, programs))
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        debuggee = Debuggee(
            board=plan.board,
            bundle=plan.folder,
            on_device=trial_copy(plan, transport),
            program=program,
            arguments=arguments,
            symbols=shutil.copytree(plan.staged.step.folder / SYMBOLS, Path(scratch, SYMBOLS)),
            # Source paths in the symbols start at runtime/, at a wheel's package, or in the user's project.
            sources=(SHIPPED, wheel_folder("tvm").path.parent, Path.cwd()),
            sysroot=plan.tools.sysroot.root.path if plan.tools.sysroot else None,
        )
        with attached(transport, debuggee, kind, script, Path(scratch)) as command:
            terminal.announce("debug", f"{program} on {transport.name}; it waits for 'continue'")
            with process.start(command, env=os.environ) as debugger:
                return debugger.wait() == 0
