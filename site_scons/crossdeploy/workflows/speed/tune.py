"""Searches for faster tilings on a device.

A round gives every kernel its next untried tiling at once and times the whole model beside the default
one, so each kernel is timed with the caches that it really meets. The winners are then timed afresh,
and only those that win again are recorded. A tracker's boards each take a round, at the same time.
"""

from __future__ import annotations

import dataclasses
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.compiler.tuning import records
from crossdeploy.core import terminal
from crossdeploy.core.digests import data_digest, file_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json_or_none, write_json
from crossdeploy.core.locations import SHIPPED, shown
from crossdeploy.device.rpc import RunningServer
from crossdeploy.workflows.device.run import input_files
from crossdeploy.workflows.model.plan import ModelPlan
from crossdeploy.workflows.speed.timing import Timer, Variant

_RUNS = 5
_CONFIRMING_RUNS = 15
_WORTH_KEEPING = 0.97  # of the default's time

# For each kernel's key, the time of each tiling that was tried, over the default's.
Ratios = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Outcome:
    file: Path
    kept: int
    kernels: int
    untried: int  # rounds that the budget did not allow
    default_ms: float
    tuned_ms: float

    def __str__(self) -> str:
        text = (
            f"{self.kept} of {self.kernels} kernels are faster than their defaults: "
            f"{self.default_ms:.2f} ms becomes {self.tuned_ms:.2f} ms\n"
            f"saved: {shown(self.file)}; commit it, and later builds use it with no device"
        )
        return text + (
            f"\n{self.untried} rounds are left: run scons tune again to go on" if self.untried else ""
        )


def refuse_installed(model: ModelPlan, project: Path) -> None:
    file = model.model.file
    if file.is_relative_to(SHIPPED) and not file.is_relative_to(project):
        raise UserError(
            f"records are kept beside the model's file, and {file.name} is part of crossdeploy",
            f"write 'extends: {model.model.name}' in a file of your own under models/, and tune that",
        )


def tune(timer: Timer, seconds: int, inputs: str = "") -> Outcome:
    """Start no round after `seconds`. Each finished round is noted, so an interrupted search goes on."""
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        files = input_files(timer.model, inputs, Path(scratch))
        if timer.model.job.splits and timer.shapes(files) != timer.shapes():
            raise UserError(
                "an accelerator has other kernels for each size, and only the sample's can be tuned",
                "leave input= out, and give the model file a 'sample' of that size",
            )
        return _search(timer, seconds, files)


def _search(timer: Timer, seconds: int, files: Sequence[Path]) -> Outcome:
    default = timer.build("default", {})
    subject = data_digest(
        [file_digest(default.library), timer.device.name, timer.threads, timer.shapes(files)]
    )
    notes = timer.model.job.folder / f"tuning-{subject[:12]}.json"
    ratios: Ratios = defaultdict(dict, read_json_or_none(notes) or {})

    def untried() -> dict[str, list[str]]:
        return {
            key: [t for t in tilings[1:] if t not in ratios[key]] for key, tilings in default.tilings.items()
        }

    def rounds_left() -> int:
        return max(map(len, untried().values()), default=0)

    if any(ratios.values()):
        terminal.announce("resume", f"tuning, with {rounds_left()} rounds left")
    boards = timer.device.boards() if isinstance(timer.device, RunningServer) else 1
    if boards > 1:
        terminal.announce("tune", f"on {boards} boards at once")

    def play(slot: int, picks: dict[str, str]) -> dict[str, float]:
        # Each board times the default too, since no two are equally warm.
        return _race(timer, dataclasses.replace(default), picks, files, _RUNS, slot)

    deadline = time.monotonic() + seconds
    progress = terminal.Progress(f"tune {timer.model.model.name}", rounds_left() + 1)
    with progress, ThreadPoolExecutor(boards) as pool:
        while rounds_left() and time.monotonic() < deadline:
            rounds = [
                {key: tilings[slot] for key, tilings in untried().items() if slot < len(tilings)}
                for slot in range(min(boards, rounds_left()))
            ]
            for picks, found in zip(rounds, pool.map(play, range(boards), rounds), strict=True):
                for key, ratio in found.items():
                    ratios[key][picks[key]] = ratio
                write_json(notes, ratios)
                progress.advance()
        best = {key: min(tried, key=tried.__getitem__) for key, tried in ratios.items() if tried}
        best = {key: tiling for key, tiling in best.items() if ratios[key][tiling] < _WORTH_KEEPING}
        # A short search must not lose what a longer one recorded.
        earlier = {key: t for key, t in timer.recorded().items() if t in default.tilings.get(key, [])[1:]}
        best = earlier | best | {key: t for key, t in earlier.items() if t not in ratios[key]}
        confirmed = _race(timer, default, best, files, _CONFIRMING_RUNS)

    kept = {key: best[key] for key, ratio in confirmed.items() if ratio < _WORTH_KEEPING}
    file = records.records_file(timer.model.model.file)
    records.save(file, timer.scope, kept)
    times = _best_times(default)
    saved = sum(times[key] * (1 - confirmed[key]) for key in kept)
    total = sum(times.values())
    return Outcome(file, len(kept), len(default.tilings), rounds_left(), total / 1e3, (total - saved) / 1e3)


def _race(
    timer: Timer, default: Variant, picks: dict[str, str], files: Sequence[Path], runs: int, slot: int = 0
) -> dict[str, float]:
    """Return each pick's time over the default's. A wrong answer disqualifies all of them."""
    rival = timer.build(f"trial{slot}", picks) if picks else default
    variants = [default, rival] if picks else [default]
    if files:
        timer.measure(variants, 1)  # only the sample has a reference
    timer.measure(variants, runs, files)
    assert default.agreement and rival.agreement
    if not default.agreement.passed:
        cause = f"the untuned model is already wrong on {timer.device.name}: {default.agreement.summary}"
        raise UserError(cause, "run 'scons verify' on this device, and tune once it passes")
    if not rival.agreement.passed:
        terminal.warn(f"a round of tilings gave a wrong answer, and is dropped: {rival.agreement.summary}")
        return dict.fromkeys(picks, 1.0)
    ours, theirs = _best_times(rival), _best_times(default)
    return {key: ours[key] / theirs[key] if theirs[key] else 1.0 for key in picks}


def _best_times(variant: Variant) -> dict[str, float]:
    """Microseconds for each key. Other work on the device only ever adds time, so the least counts."""
    totals: dict[str, float] = defaultdict(float)
    for call, times in zip(variant.calls, zip(*variant.samples, strict=True), strict=True):
        keys = call["key"].split(" ")  # the kernels of a chain are timed, and so judged, together
        for key in keys:
            totals[key] += min(times) / len(keys)
    return totals
