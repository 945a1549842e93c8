"""The step that compiles a model which times its own kernels, for `scons profile` and `scons tune`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from crossdeploy.compiler.codegen.data_object import export_with_weights
from crossdeploy.compiler.codegen.library import KernelCall
from crossdeploy.compiler.codegen.timing import write_timed
from crossdeploy.compiler.codegen.weights_file import WeightsFile
from crossdeploy.compiler.cpu import pipeline, stopwatch
from crossdeploy.compiler.cpu.variants import variants_of
from crossdeploy.compiler.frontend.loading import to_relax
from crossdeploy.compiler.tuning.records import Picks
from crossdeploy.config.architectures import Cpu
from crossdeploy.config.model import Function
from crossdeploy.core.files import read_json


def compile_timed(
    out: Path,
    *,
    model: Path,
    description: Path,
    cpu: Cpu,
    converters: Mapping[str, Function],
    passes: Sequence[Function],
    tilings: Mapping[str, str],
    cpu_variant: str = "",
    tuning: Path | None = None,
) -> None:
    """`description` is the ordinary build's. Besides objects/, this writes what each timed call does.

    It has the code of one CPU variant alone, over weights that lie as `tuning` makes the ordinary build's.
    """
    facts = read_json(description)
    variants = variants_of(cpu, tuning, facts.get("precision", ""))
    variant = next((each for each in variants if each.cpu.name == cpu_variant), variants[0])
    module, _ = to_relax(model, converters, passes, lambda name, module: None)
    picks = Picks(tilings)
    calls: list[KernelCall] = []
    weights = WeightsFile(out / "timed.weights")
    executable = pipeline.build(
        module, variant.target, machine=variant.machine, choose=picks, timed=calls, weights=weights
    )
    (out / "objects").mkdir()
    export_with_weights(executable, weights, out / "objects")
    clock = {"shape": stopwatch.readings_shape(len(calls)), "dtype": "int32"}
    facts.pop("cpu_variants", None)
    write_timed(out, facts | {"cpu": variant.facts}, clock, calls, picks.offered)
