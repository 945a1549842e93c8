"""Plans the part of a bundle that its SConstruct decides: the files to add, and the parts to leave out."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from crossdeploy.config.bundle import BundleSpec
from crossdeploy.core.files import files_under
from crossdeploy.core.generated import require_file
from crossdeploy.core.steps import Reading, Step

# What our own commands need in order to run a model.
_FOR_RUNNING = frozenset(("model_run", "samples"))


def _with_run_bit(source: Path) -> list[str]:
    names = files_under(source) if source.is_dir() else [""]
    return [name for name in names if (source / name).is_file() and (source / name).stat().st_mode & 0o100]


def plan_shipped(complete: Step, spec: BundleSpec) -> tuple[Step, Step]:
    """Return the step for the bundle that is shipped, and one for a bundle that can also run its models.

    They are one step unless model_run or the samples are omitted. Libraries and models are the same in both.
    """
    programs = tuple(command[0] for command in (*spec.tests, spec.service) if command)
    if not (spec.files or programs or spec.omit & _FOR_RUNNING):
        return complete, complete
    from crossdeploy.bundle.own_files import OwnFiles  # slow to load

    for _, source in spec.files:
        if not source.is_dir():
            require_file(source, spec.place)
    own = OwnFiles(files=spec.files, programs=programs, omit=spec.omit & _FOR_RUNNING, place=spec.place)
    run_bits = [Reading(source, _with_run_bit) for _, source in spec.files]
    shipped = dataclasses.replace(
        complete, arguments={**complete.arguments, "own": own, "run_bits": run_bits}
    )
    if not own.omit:
        return shipped, shipped
    runnable = dataclasses.replace(
        shipped,
        subject=f"{shipped.subject}, with model_run to check it",
        folder=shipped.folder.with_name("runnable"),
        arguments={**shipped.arguments, "own": dataclasses.replace(own, omit=frozenset())},
    )
    return shipped, runnable
