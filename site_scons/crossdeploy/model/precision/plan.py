"""Plans calibration, the choice of float layers, and the graph at a lower precision."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from crossdeploy.core.digests import file_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import files_under
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Step, variant_name
from crossdeploy.model.accuracy.criteria import WEIGHT_BITS
from crossdeploy.model.accuracy.preprocess import PHOTO_SUFFIXES
from crossdeploy.model.job import Job

HOLD_OUT_EVERY = 5
_SUFFIXES = (*PHOTO_SUFFIXES, ".npy", ".npz")
Item = TypeVar("Item")


@dataclass(frozen=True, kw_only=True)
class SampleSet:
    files: tuple[Path, ...]
    limit: int
    part: str = "all"  # or "most" or "held out", where one folder serves calibration and the gate
    folder: Path = field(compare=False)


@dataclass(frozen=True)
class Kept:
    """A user's file of decisions, which a step reads or writes and then has watched."""

    name: str
    path: Path = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class Reduced:
    graph: Built  # the ONNX file at this precision
    held_out: SampleSet | None = None
    ranges: Built | None = None  # JSON; with int8 and mixed
    simulated: Built | None = None  # a folder: ONNX Runtime's outputs of this graph, for the sample


def spread(items: Sequence[Item], limit: int) -> list[Item]:
    """Return at most `limit` items, evenly spaced, since folders are often sorted by class."""
    count = min(limit, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def plan_precision(job: Job, checked: Step) -> Reduced:
    if job.precision == "fp32":
        data = job.model.accuracy.data
        wanted = job.request.check and data and data.exists()
        held_out = sample_sets(job, calibrates=False)[1] if wanted else None
        return Reduced(graph=job.prepared, held_out=held_out)
    model = job.model
    calibrates = job.precision not in ("fp16", *WEIGHT_BITS)
    calibration, held_out = sample_sets(job, calibrates)
    variant = variant_name(str(job.request.calibration))[:6]

    def step(verb: str, name: str, function: str, *after: Step, **arguments: object) -> Step:
        return Step(
            verb=verb,
            subject=f"{model.name} for {name.replace('ranges', 'int8')}",
            folder=job.folder / (f"{verb}-{name}-{variant}" if calibrates else name),
            function=function,
            arguments={"model": job.prepared, **arguments},
            in_child=True,
            after=(checked, *after),
        )

    if job.precision == "fp16":
        function = "crossdeploy.model.precision.half:write_half"
        return Reduced(
            graph=step("narrow", "fp16", function, keep_float=model.keep_float) / "model.onnx",
            held_out=held_out,
        )
    if job.precision in WEIGHT_BITS:
        function = "crossdeploy.model.precision.weights:write_in_blocks"
        arguments = {"precision": job.precision, "keep_float": model.keep_float, "sample": job.sample}
        graph = step("quantise", job.precision, function, **arguments)
        return Reduced(graph=graph / "model.onnx", held_out=held_out, simulated=graph / "simulated")
    settings = model.calibration
    kept = settings.ranges and Kept(settings.ranges.name, settings.ranges)
    if not calibration and not (kept and kept.path.is_file()):
        fix = "add calibration=FOLDER of a few hundred real photos or .npy files, or set 'calibration.data'"
        missing = f", and {shown(kept.path)} does not exist" if kept else ""
        raise UserError(
            f"{job.precision} needs calibration data, and there is none{missing}", fix, shown(model.file)
        )
    ranges = step(
        "calibrate",
        "ranges",
        "crossdeploy.model.precision.ranges:calibrate",
        inputs=job.inputs,
        samples=calibration,
        method=settings.method,
        percentile=settings.percentile,
        kept=kept,
    )
    shared = {
        "ranges": ranges / "decisions.json",
        "per_channel": settings.per_channel,
        "keep_float": model.keep_float,
    }
    decided, choices = {"ranges": ranges}, None
    if job.precision == "mixed":
        beside = kept and kept.path.with_name(f"{kept.path.stem.removesuffix('.ranges')}.mixed.json")
        decided["mixed"] = step(
            "choose",
            "mixed",
            "crossdeploy.model.precision.mixed:choose",
            **shared,
            inputs=job.inputs,
            samples=calibration,
            held_out=held_out,
            limits=model.accuracy.limits,
            labels=model.accuracy.labels,
            kept=beside and Kept(beside.name, beside),
        )
        choices = decided["mixed"] / "decisions.json"
    reports = [] if kept else [_plan_copy(job, kind, made) for kind, made in decided.items()]
    if choices:
        reports.append(_plan_listing(job, choices.step))
    function = "crossdeploy.model.precision.int8:write_quantized"
    graph = step("quantise", job.precision, function, *reports, **shared, choices=choices, sample=job.sample)
    return Reduced(
        graph=graph / "model.onnx",
        held_out=held_out,
        ranges=ranges / "decisions.json",
        simulated=graph / "simulated",
    )


def _plan_copy(job: Job, kind: str, made: Step) -> Step:
    file = job.request.out_dir / f"{job.model.name}.{kind}.json"
    return Step(
        verb="save",
        subject=f"{shown(file)} (commit it as 'calibration.ranges' to build without the data)"
        if kind == "ranges"
        else f"{shown(file)} (commit it beside the ranges)",
        folder=made.folder.with_name(f"{made.folder.name}-saved"),
        function="crossdeploy.model.precision.decisions:save_copy",
        arguments={"decisions": made / "decisions.json", "destination": os.fspath(file)},
        cacheable=False,
    )


def _plan_listing(job: Job, chosen: Step) -> Step:
    return Step(
        verb="list",
        subject=f"the float layers of {job.model.name}",
        folder=chosen.folder.with_name(f"{chosen.folder.name}-listed"),
        function="crossdeploy.model.precision.decisions:list_float_layers",
        arguments={"layers": chosen / "layers.json"},
        cacheable=False,  # a choice that comes from the cache says nothing itself
    )


def sample_sets(job: Job, calibrates: bool) -> tuple[SampleSet | None, SampleSet | None]:
    """Return the samples for calibration, and those for the gate."""
    settings, accuracy = job.model.calibration, job.model.accuracy
    if accuracy.labels and accuracy.data and accuracy.data.is_dir() and not accuracy.labels.is_file():
        raise UserError(
            f"there is no file {shown(accuracy.labels)}", "check 'accuracy.labels'", shown(job.model.file)
        )
    # A model file may name data that this machine lacks, if the decisions made from it are at hand.
    optional = not calibrates or bool(settings.ranges and settings.ranges.is_file())
    folder = job.request.calibration or settings.data
    files = _files(folder, optional and not job.request.calibration)
    if accuracy.data and (others := _files(accuracy.data, optional)) and accuracy.data != folder:
        used = spread(files, settings.samples) if calibrates else []
        seen = set(map(file_digest, used))
        unseen = tuple(file for file in spread(others, 2 * accuracy.samples) if file_digest(file) not in seen)
        if unseen:
            calibration = (
                folder and used and SampleSet(files=tuple(used), limit=settings.samples, folder=folder)
            )
            return calibration or None, SampleSet(files=unseen, limit=accuracy.samples, folder=accuracy.data)
    if not (folder and files):
        return None, None
    both = tuple(spread(files, math.ceil(settings.samples * HOLD_OUT_EVERY / (HOLD_OUT_EVERY - 1))))
    return (
        SampleSet(files=both, limit=settings.samples, part="most", folder=folder),
        SampleSet(files=both, limit=accuracy.samples, part="held out", folder=folder),
    )


def _files(folder: Path | None, optional: bool) -> list[Path]:
    if not folder or (optional and not folder.exists()):
        return []
    if folder.is_file() and folder.suffix.lower() in _SUFFIXES:
        return [folder]
    fix = "give a folder of real photos, .npy or .npz files"
    if not folder.is_dir():
        raise UserError(f"there is no folder {shown(folder)} to take samples from", fix)
    # Names that start with a dot are an operating system's notes, even when they end in .jpg.
    names = [
        name for name in files_under(folder) if name.lower().endswith(_SUFFIXES) and "/." not in f"/{name}"
    ]
    if not names and not optional:
        raise UserError(f"the folder {shown(folder)} holds no samples", fix)
    return [folder / name for name in names]
