"""The step that compiles a model which times its own kernels, for `scons profile` and `scons tune`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from crossdeploy.compiler.codegen.library import Launch
from crossdeploy.compiler.codegen.llvm import export_objects, llvm_target
from crossdeploy.compiler.cpu import pipeline, stopwatch
from crossdeploy.compiler.frontend.loading import to_relax
from crossdeploy.compiler.tuning.records import Picks
from crossdeploy.config.architectures import Cpu
from crossdeploy.config.model import Function
from crossdeploy.core.files import read_json, write_json


def compile_timed(
    out: Path,
    *,
    model: Path,
    description: Path,
    cpu: Cpu,
    converters: Mapping[str, Function],
    passes: Sequence[Function],
    tilings: Mapping[str, str],
) -> None:
    """`description` is the ordinary build's. Besides objects/, this writes what each timed call does."""
    module, _ = to_relax(model, converters, passes, lambda name, module: None)
    picks = Picks(tilings)
    launches: list[Launch] = []
    executable = pipeline.build(module, llvm_target(cpu), choose=picks, timed=launches)
    (out / "objects").mkdir()
    export_objects(executable, out / "objects")
    clock = {"shape": stopwatch.readings_shape(len(launches)), "dtype": "int32"}
    write_timed(out, description, clock, launches, picks)


def write_timed(
    out: Path,
    description: Path,
    clock: Mapping[str, object],
    launches: list[Launch],
    picks: Picks,
) -> None:
    """Write the description, with `clock` as one more output, and calls.json."""
    facts = read_json(description)
    facts["outputs"].append({**clock, "name": "crossdeploy.clock", "position": len(facts["outputs"])})
    write_json(out / "objects" / "description.json", facts)

    calls = [
        {**dataclasses.asdict(launch), "layers": list(filter(None, launch.layers))} for launch in launches
    ]
    write_json(out / "calls.json", {"calls": calls, "tilings": picks.offered})
