"""The steps that run a compiled model on held-out samples, beside its float original.

Each leaves measured.json, as those in sample_check.py do.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from crossdeploy.config.model import Function, Limits, Signature
from crossdeploy.core import terminal
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.accuracy.metrics import Output
from crossdeploy.model.accuracy.reference import Original
from crossdeploy.model.accuracy.scores import Labels, Scores, empty_scores
from crossdeploy.model.precision.plan import SampleSet
from crossdeploy.model.precision.samples import Samples
from crossdeploy.workflows.model.board_code import BoardCode, Staged, reason, watched_after
from crossdeploy.workflows.model.sample_check import write_no_reference

Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
_EMULATED_SAMPLES = 3
_EMULATED_SECONDS = 10  # after which no further sample is started
_NOISE_SAMPLES = 16


@dataclass(frozen=True, kw_only=True)
class Trial:
    name: str
    precision: str
    limits: Limits
    labels: Path | None
    held_out: SampleSet
    inputs: Path
    facts: Path
    original: Path
    side_files: Mapping[str, Path]
    signature: Signature

    def samples(self) -> Samples:
        return Samples(self.held_out, read_json(self.inputs))

    def measure(self, run: Runner, outputs: Sequence[Output], out: Path, code: str) -> list[Path]:
        """Fill a step's folder, and return files to watch. The first few results are kept there too."""
        try:
            original = Original(self.original, self.side_files, self.signature)
        except UserError as error:
            if self.precision != "fp32":
                raise
            write_no_reference(out, error)
            return []
        labels = Labels(self.labels)
        scores, samples = empty_scores(read_json(self.inputs), outputs), self.samples()
        with terminal.Progress(f"measure {self.name}", len(samples)) as progress:
            for index, sample in enumerate(samples):
                expected, found = original.run(sample.inputs), run(sample.inputs)
                scores.add(expected, found, labels.of(sample.name))
                if index < _EMULATED_SAMPLES:
                    save_arrays(out / str(index), found)
                progress.advance()
        summary, missed = scores.summary(), scores.shortfalls(self.limits, self.precision)
        # A loss that our own quantising could explain is not the reference's, and the verdict need not wait.
        if missed and (self.precision == "fp32" or read_json(self.facts)["quantised"]):
            noise = self._noise(original, outputs)
            missed = scores.shortfalls(self.limits, self.precision, noise=noise)
            summary += f" (the reference with itself: {noise.summary()})"
        how = f"on {scores.samples} held-out samples, {code}"
        write_json(out / "measured.json", {"summary": summary, "how": how, "missed": missed})
        return original.also_read

    def _noise(self, original: Original, outputs: Sequence[Output]) -> Scores:
        jittered = Original(self.original, self.side_files, self.signature, jitter=True)
        noise = Scores(outputs=outputs, takes_photos=False)
        for sample in itertools.islice(self.samples(), _NOISE_SAMPLES):
            noise.add(original.run(sample.inputs), jittered.run(sample.inputs))
        return noise


def measure_here(
    out: Path,
    *,
    trial: Mapping[str, Any],
    graph: Path,
    converters: Mapping[str, Function],
    passes: Sequence[Function],
) -> list[Path]:
    from crossdeploy.backends.cpu.in_process import compile_here

    test = Trial(**trial)
    run, outputs = compile_here(test.name, graph, converters, passes)
    return test.measure(run, outputs, out, "with a build for this machine")


def measure_simulated(
    out: Path, *, trial: Mapping[str, Any], answers: Path, description: Path, simulator: str
) -> list[Path]:
    """Score what a vendor's simulator answered, sample by sample, while the model was compiled."""
    names, outputs = map(str, itertools.count()), read_json(description)["outputs"]
    return Trial(**trial).measure(
        lambda _: load_arrays(answers / next(names)), outputs, out, f"in {simulator}"
    )


def measure_bundle(
    out: Path,
    *,
    trial: Mapping[str, Any],
    staged: Mapping[str, Any],
    description: Path,
    stand_in: Mapping[str, Any],
) -> list[Path]:
    """Run every sample through a bundle that is built for this machine."""
    try:
        code = BoardCode(Staged(**staged))
        outputs = read_json(description)["outputs"]
        return Trial(**trial).measure(code.run, outputs, out, f"with the board's own code on {code.where}")
    except Unavailable:
        return measure_here(out, trial=trial, **stand_in)


def spot_check(
    out: Path, *, trial: Mapping[str, Any], staged: Mapping[str, Any], description: Path, measured_here: Path
) -> list[Path]:
    """The board's own code, which is slow to emulate, must answer as the build that was measured does."""
    test, measured = Trial(**trial), read_json(measured_here / "measured.json")
    watched: list[Path] = []

    def compare(code: BoardCode) -> Scores:
        scores = Scores(outputs=read_json(description)["outputs"], takes_photos=False)
        deadline = time.monotonic() + _EMULATED_SECONDS
        for index, sample in enumerate(itertools.islice(test.samples(), _EMULATED_SAMPLES)):
            scores.add(load_arrays(measured_here / str(index)), code.run(sample.inputs))
            if time.monotonic() > deadline:
                break
        return scores

    if not measured["missed"]:
        try:
            code = BoardCode(Staged(**staged))
            first = compare(code)
        except Unavailable as error:
            measured["how"] += f"; the board's own code was not run: {reason(error)}"
            watched = watched_after(error, test.signature.file)
        else:
            variants, which = code.for_each_variant(compare)
            measured["how"] += f", and {first.samples} with the board's own code{which}"
            limits = test.limits
            per_output = Limits(
                min_cosine=limits.min_cosine, min_match=limits.min_match, outputs=limits.outputs
            )
            compared = {"code": first} | {f"code for {name}": scores for name, scores in variants.items()}
            measured["missed"] = [
                f"between the board's {whose} and this machine's, {text}"
                for whose, scores in compared.items()
                for text in scores.shortfalls(per_output, test.precision)
            ]
    write_json(out / "measured.json", measured)
    return watched
