"""Plans the steps from a model file to object files for one board. Nothing heavy is imported here."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossdeploy.backends.protocol import Backend, Compiled, Simulation
from crossdeploy.backends.registry import find_backend
from crossdeploy.backends.split.plan import every_size, plan_split_check, plan_splits
from crossdeploy.config.board import Board
from crossdeploy.config.documents import Catalog
from crossdeploy.config.model import Model
from crossdeploy.config.request import Request
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import SHIPPED, installed_version
from crossdeploy.core.steps import CHILD_WHEELS, Built, Step, variant_name
from crossdeploy.model.job import Job
from crossdeploy.model.precision.plan import Reduced
from crossdeploy.model.sources.plan import OriginalPlan, fetch, plan_original, plan_own_answer
from crossdeploy.provision.store import Store


@dataclass(frozen=True, kw_only=True)
class ModelPlan:
    model: Model
    backend: Backend
    precision: str
    extras: Built  # a folder, whose content goes into the bundle's models/
    reference: Built  # a folder: the original model's outputs for the sample; never shipped
    reference_name: str
    size_trials: dict[str, Any] | None  # the fields of `SizeTrials`, if it has open dimensions
    prepared: Built  # the float ONNX file that precisions and back ends start from
    checked: Step  # once it has run, the user's mistakes and unsupported operators are known
    origin: dict[str, Any]
    licenses: tuple[Path, ...]
    original: OriginalPlan
    facts: Built  # JSON: counts of parameters, multiply-adds and operators
    verdicts: Built  # JSON: the back end's verdict on each node
    sample: Built  # a folder: the inputs that the bundle carries
    reduced: Reduced
    job: Job
    surveyed: Step  # what compiling waits for

    @functools.cached_property
    def compiled(self) -> Compiled:
        """It is planned late, because a vendor's missing SDK is no reason to take the model's fallback."""
        return self.backend.compile(self.job, self.reduced.graph, self.surveyed / "")

    @property
    def objects(self) -> Built:
        return self.compiled.objects

    @functools.cached_property
    def simulation(self) -> Simulation | None:
        return self.backend.simulate(self.compiled)


def plan_model(model: Model, board: Board, request: Request, catalog: Catalog, store: Store) -> ModelPlan:
    """Fetch what the model needs, which raises Unavailable if it cannot be had, and plan the rest."""
    name = request.backend or board.default_backend
    if name not in board.backends:
        fix = f"use one of: {', '.join(board.backends)}; or add it under 'backends' in the board's file"
        raise UserError(f"the board {board.name} has no {name} back end", fix)
    backend = find_backend(name)
    precision = request.precision or model.precision or backend.precisions[0]
    if precision not in backend.precisions:
        raise UserError(
            f"the {name} back end does not support {precision}",
            f"use one of: {', '.join(backend.precisions)}",
        )
    if model.signature.state and name != "cpu":
        fix = "use backend=cpu; or remove 'state', and pass those tensors as inputs and outputs"
        raise UserError(f"the {name} back end cannot hold state", fix, model.signature.places.get("state"))
    open_names, boundary = model.signature.open_names(), backend.boundary()
    compiled_at = every_size(model.signature, name) if open_names and boundary else []
    if open_names and not (backend.takes_open_dimensions or boundary):
        raise UserError(
            f"the {name} back end takes only fixed sizes, and '{open_names[0]}' is open",
            "give each dimension one size, in a model file for each size that you need; or use backend=cpu",
            model.signature.places.get("dims"),
        )
    # Two files may have one name. Where they are decides no result, only where it is kept.
    variant = variant_name(str(model.file), *sorted(backend.left_whole), *compiled_at)
    folder = request.build_dir / "models" / f"{model.name}-{variant[:6]}"
    unrewritten = sorted({*model.converters, *backend.left_whole})
    original = plan_original(model, folder, store)
    reading = {"original": original.onnx, "side_files": original.side_files, "signature": model.signature}
    labels = fetch(model.labels, f"model {model.name} labels", store) if model.labels else None
    prepare = Step(
        verb="prepare",
        subject=model.name,
        folder=folder / "prepared",
        function="crossdeploy.model.prepare:prepare",
        arguments={
            **reading,
            "name": model.name,
            "custom": unrewritten,
            "labels": labels,
            "compiled_at": compiled_at,
        },
        in_child=True,
    )
    sample = prepare / f"extras/{model.name}.sample"
    job = Job(
        model=model,
        board=board,
        precision=precision,
        prepared=prepare / "model.onnx",
        inputs=prepare / "inputs.json",
        sample=sample,
        folder=folder,
        request=request,
        catalog=catalog,
        store=store,
        size_trials=prepare / "sizes" if open_names else None,
    )
    if boundary:
        splits = plan_splits(backend, boundary, job, {**reading, "custom": unrewritten})
        job = dataclasses.replace(job, splits=splits)
        verdicts, checked = splits[0] / "operators.json", plan_split_check(backend, job)
    else:
        verdicts = backend.survey(job)
        checked = Step(
            verb="check",
            subject=f"{model.name}'s operators",
            folder=folder / f"checked-{name}",
            function="crossdeploy.model.operators:check",
            arguments={"verdicts": verdicts, "name": model.name, "backend": name},
            cacheable=False,
        )
    reduced = backend.reduce(job, checked)
    own_answer = original.export and plan_own_answer(model, original.export, sample, job.inputs, checked)
    versions = list(map(installed_version, CHILD_WHEELS))
    reference = own_answer or Step(
        verb="reference",
        subject=model.name,
        folder=folder / "reference",
        function="crossdeploy.model.accuracy.reference_step:ask_onnx_runtime",
        arguments={**reading, "sample": sample, "versions": versions},
        after=(checked,),
    )
    at_sizes = Step(
        verb="reference",
        subject=f"{model.name} at other sizes",
        folder=folder / "reference-sizes",
        function="crossdeploy.model.accuracy.reference_step:ask_at_sizes",
        arguments={**reading, "trials": prepare / "sizes", "versions": versions},
        after=(checked,),
    )
    size_trials = {
        "inputs": job.size_trials,
        "expected": at_sizes / "",
        "reduced": None if reduced.graph is job.prepared else reduced.graph,
    }
    return ModelPlan(
        model=model,
        backend=backend,
        precision=precision,
        extras=prepare / "extras",
        reference=reference / "",
        reference_name=original.origin["framework"] if own_answer else "ONNX Runtime",
        size_trials=size_trials if open_names else None,
        prepared=job.prepared,
        checked=checked if reduced.graph is job.prepared else reduced.graph.step,
        origin=original.origin,
        licenses=model.licenses or ((SHIPPED / "LICENSE",) if model.license == "Apache-2.0" else ()),
        original=original,
        facts=prepare / "facts.json",
        verdicts=verdicts,
        sample=sample,
        reduced=reduced,
        job=job,
        surveyed=checked,
    )
