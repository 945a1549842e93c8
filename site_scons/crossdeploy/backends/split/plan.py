"""Plans a split of the model for each of its sizes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

from crossdeploy.backends.protocol import Backend, Boundary
from crossdeploy.config.dimensions import OpenDimension
from crossdeploy.config.model import Signature
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Step, variant_name
from crossdeploy.model.accuracy.input_shapes import allowed_sizes, sizes_text
from crossdeploy.model.job import Job

MOST_SIZES = 32


def every_size(signature: Signature, backend: str) -> list[dict[str, int]]:
    """Return each combination of the open dimensions' sizes, the typical one first."""
    dims = {name: dim for name, dim in signature.dims.items() if isinstance(dim, OpenDimension)}
    choices = {name: allowed_sizes(dim.facts()) for name, dim in dims.items()}
    if (count := math.prod(map(len, choices.values()))) > MOST_SIZES:
        name = max(choices, key=lambda name: len(choices[name]))
        example = sorted({dims[name].typical, dims[name].greatest})
        raise UserError(
            f"the {backend} back end compiles a model once for each size, and takes at most {MOST_SIZES}; "
            f"'dims' allows {count:,}",
            f"list the sizes that you need, as in '{name}: {example}'; or use backend=cpu",
            signature.places.get("dims"),
        )
    typical = {name: dim.typical for name, dim in dims.items()}
    combinations = (dict(zip(choices, sizes, strict=True)) for sizes in itertools.product(*choices.values()))
    return sorted(combinations, key=lambda sizes: sizes != typical)


def plan_splits(
    backend: Backend, boundary: Boundary, job: Job, reading: Mapping[str, Any]
) -> tuple[Built, ...]:
    """`reading` is what the original is read and prepared with."""
    model, splits = job.model, []
    for sizes in every_size(model.signature, backend.name):
        fixed = _at_sizes(job, sizes, reading) if sizes else job
        verdicts = backend.survey(fixed)
        step = Step(
            verb="place",
            subject=f"the layers of {model.name} {sizes_text(sizes)}".strip(),
            folder=fixed.folder / f"split-{backend.name}-{variant_name(verdicts.step.folder.name)[:6]}",
            function="crossdeploy.backends.split.divide:divide",
            arguments={
                "model": fixed.prepared,
                "verdicts": verdicts,
                "sizes": sizes,
                "backend": backend.name,
                "boundary": boundary,
                "left_whole": backend.left_whole,
                "keep_on_cpu": model.keep_on_cpu,
                "min_accelerated": model.min_accelerated,
                "converters": model.converters,
            },
            in_child=True,
        )
        splits.append(step / "")
    return tuple(splits)


def plan_split_check(backend: Backend, job: Job) -> Step:
    return Step(
        verb="check",
        subject=f"{job.model.name}'s operators",
        folder=job.folder / f"checked-{job.splits[0].step.folder.name}",
        function="crossdeploy.backends.split.placement:check",
        arguments={
            "splits": job.splits,
            "name": job.model.name,
            "backend": backend.name,
            "min_accelerated": job.model.min_accelerated,
            "place": shown(job.model.file),
        },
        cacheable=False,
    )


def _at_sizes(job: Job, sizes: Mapping[str, int], reading: Mapping[str, Any]) -> Job:
    signature, folder = job.model.signature, job.folder / f"at-{'x'.join(map(str, sizes.values()))}"
    step = Step(
        verb="prepare",
        subject=f"{job.model.name} at {sizes_text(sizes)}",
        folder=folder / "prepared",
        function="crossdeploy.backends.split.divide:fix_sizes",
        arguments={**reading, "signature": dataclasses.replace(signature, dims={**signature.dims, **sizes})},
        in_child=True,
        after=(job.prepared.step,),  # which reports the model file's mistakes once
    )
    return dataclasses.replace(job, prepared=step / "model.onnx", folder=folder)
