"""Runs a bundle's own programs on a device: its tests, or whichever one `scons run` names."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Iterator, Sequence

from crossdeploy.core import process, terminal
from crossdeploy.core.elf import is_elf
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.device.transport import ProgramFailed, Transport, failure_text
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.device.deploy import trial_copy

_TEST_SECONDS = 1800  # a large model under QEMU


def _start(plan: BundlePlan, transport: Transport, bundle: str, place: str) -> list[str]:
    """Return the words that start the program at a place in the bundle. A script needs no emulator."""
    if is_elf(plan.folder / place):
        return transport.program(bundle, posixpath.relpath(place, "bin"))
    return [f"{bundle}/{place}"]


def _in_folder(folder: str, words: Sequence[str]) -> list[str]:
    return ["sh", "-c", 'cd "$0" && exec "$@"', folder, *words]


def run_tests(plan: BundlePlan, transport: Transport, bundle: str) -> Iterator[str]:
    """Run each test in the bundle's folder on the device, and yield those that pass. Then raise the rest."""
    failures = []
    for place, *arguments in plan.spec.tests:
        test = shlex.join([place, *arguments])
        words = _in_folder(bundle, [*_start(plan, transport, ".", place), *arguments])
        try:
            result = transport.run(words, timeout=_TEST_SECONDS)
        except UserError as error:
            if "did not finish" not in error.cause:
                raise
            failures.append(f"the test {test} did not finish within {_TEST_SECONDS} s")
            continue
        if result.returncode:
            failures.append(failure_text(f"the test {test}", result))
        else:
            yield test
    if failures:
        raise ProgramFailed(
            "\n  ".join(failures), "run the test alone with 'scons run program=NAME', or under 'scons debug'"
        )


def run_shipped(plan: BundlePlan, transport: Transport, command: Sequence[str]) -> None:
    """Run a program, with its output on the terminal as it comes."""
    name, *arguments = command
    place = posixpath.normpath(name) if "/" in name else f"bin/{name}"
    if place.startswith(("/", "..")) or not (plan.folder / place).is_file():
        programs = [file.name for file in plan.folder.glob("bin/*")]
        fix = suggest(name, programs) if programs else "add it to Bundle(programs=...) in the SConstruct"
        raise UserError(f"{plan.name} has no program '{name}'", fix)
    bundle = trial_copy(plan, transport, plan.folder)
    if transport.remote:
        words = _in_folder(bundle, _start(plan, transport, ".", place))
    else:
        words = _start(plan, transport, bundle, place)
    terminal.announce("run", f"{name} on {transport.name}")
    with transport.started([*words, *arguments]) as child:
        status = child.wait()
    if status:
        # The device's shell reports a signal as 128 more than it.
        ending = process.ending(128 - status if 128 < status < 160 else status)
        fix = "check its args= against what it printed above; to find a crash, use 'scons debug'"
        raise ProgramFailed(f"on {transport.name}, {name} {ending}", fix)
