"""Runs a bundle, from its archive, and compares its outputs with the original models'."""

from __future__ import annotations

import dataclasses
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from crossdeploy.bundle.manifest import file_hashes
from crossdeploy.config.board import Board
from crossdeploy.config.request import Request
from crossdeploy.core import terminal
from crossdeploy.core.archives import unpack
from crossdeploy.core.descriptions import compiled_variants
from crossdeploy.core.digests import file_digest
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.core.steps import Step
from crossdeploy.device.connect import chosen_device, open_device
from crossdeploy.device.loading import load_everything
from crossdeploy.device.local import Local
from crossdeploy.device.qemu import Qemu
from crossdeploy.device.rpc import RunningServer
from crossdeploy.device.runner import Run, run_model, run_program
from crossdeploy.device.server import rpc_server
from crossdeploy.device.transport import ProgramFailed, Transport
from crossdeploy.model.accuracy.criteria import Agreement, worst_variant
from crossdeploy.provision.store import Store
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.build.publish import release_files
from crossdeploy.workflows.device.deploy import trial_copy
from crossdeploy.workflows.device.programs import run_tests
from crossdeploy.workflows.model import board_code
from crossdeploy.workflows.model.accuracy import (
    compare_at_sizes,
    compare_outputs,
    criteria_of,
    plan_measurement,
)
from crossdeploy.workflows.model.plan import ModelPlan
from crossdeploy.workflows.model.verdict import advice

FORMAT = 1
Status = Literal["passed", "failed", "not run"]


@dataclass(frozen=True, kw_only=True)
class Verification:
    status: Status
    where: str = ""  # empty if there was nothing to run it on
    emulated: bool = False
    reason: str = ""  # empty if it passed
    fix: str = ""
    models: Mapping[str, Agreement] = field(default_factory=dict)  # those that ran to their end
    cpu_variants: Mapping[str, str] = field(default_factory=dict)  # for a model that has any: which were run
    loader: str = ""  # what the board's loader was given; empty if it was not run
    started: str = ""  # with no model: which of our programs were tried
    tests: tuple[str, ...] = ()  # those of the bundle's own that passed


def verify_steps(plan: BundlePlan) -> list[Step]:
    """Return what must be built, besides the bundle, before it can be verified."""
    at_sizes = [model.size_trials["expected"].step for model in plan.models if model.size_trials]
    return [*(model.reference.step for model in plan.models), *at_sizes]


def verify_bundle(plan: BundlePlan, request: Request, store: Store) -> Verification:
    """Verify a built bundle on the request's device, and note the verdict beside it."""
    verdict = _verdict(plan, request, store)
    digest = file_digest(release_files(plan)[0])
    note = {"format": FORMAT, "archive_sha256": digest, **dataclasses.asdict(verdict)}
    write_json(plan.archive.with_name(f"{plan.name}.verify.json"), note)
    return verdict


def _verdict(plan: BundlePlan, request: Request, store: Store) -> Verification:
    for model in plan.models:
        if problem := criteria_of(model).no_reference():
            return Verification(
                status="not run", reason=f"{model.model.name}: {problem.cause}", fix=problem.fix
            )
    simulation = plan.models[0].simulation if plan.models else None
    chosen = chosen_device(request.device, plan.board)
    if simulation and (not chosen or chosen.kind == "qemu"):
        simulated = _simulated_verdict(plan, simulation.name, store)
        if plan.spec.tests and simulated.status == "passed":
            reason = "the simulator runs models alone, and the bundle's tests need the board"
            return dataclasses.replace(simulated, status="not run", reason=reason, fix="name it with device=")
        return simulated
    try:
        device = open_device(request.device, plan.board, store)
    except Unavailable as error:
        return Verification(status="not run", reason=error.cause, fix=error.fix)
    agreements: dict[str, Agreement] = {}
    variants: dict[str, str] = {}
    loader = started = ""
    tests: list[str] = []

    def verdict(status: Status, reason: str = "", fix: str = "") -> Verification:
        return Verification(
            status=status,
            reason=reason,
            fix=fix,
            models=agreements,
            cpu_variants={name: text for name, text in variants.items() if text},
            loader=loader,
            started=started,
            tests=tuple(tests),
            where=device.name,
            emulated=device.emulated,
        )

    with tempfile.TemporaryDirectory(prefix="crossdeploy verify ") as scratch:
        folder = _unpacked(plan, Path(scratch))
        try:
            # Models are run by model_run on their samples, which the archive may omit.
            apart = bool(plan.models) and plan.runnable != plan.staged
            bundle = trial_copy(plan, device, plan.runnable.path if apart else folder)
            terminal.announce("verify", f"{plan.name} on {device.name}")
            with terminal.Progress(f"verify {plan.name}"):
                for model in plan.models:
                    name = model.model.name
                    agreements[name], variants[name] = _try_model(model, device, bundle, store)
                if apart:
                    bundle = trial_copy(plan, device, folder)
                if not plan.models:
                    started = _start_programs(plan, device, bundle)
                if isinstance(device, Transport):
                    loader = str(load_everything(device, plan.board, folder, bundle))
                    tests.extend(run_tests(plan, device, bundle))
                elif plan.spec.tests:
                    raise UserError(
                        f"{device.name} cannot run the bundle's tests", "use device=ssh://HOST or device=adb"
                    )
        except ProgramFailed as error:
            if device.emulated and (library := _board_library_missed(folder, error.cause)):
                fix = "give the board a 'sysroot' that has it, or name the board itself with device="
                return verdict(
                    "not run", f"the bundle needs the board's {library}, which the emulator lacks", fix
                )
            return verdict("failed", error.cause, error.fix)
        except UserError as error:
            errors = error.each()
            return verdict(
                "not run", "; ".join(each.cause for each in errors), "\n".join(each.fix for each in errors)
            )
    if wrong := [f"{name}: {result.summary}" for name, result in agreements.items() if not result.passed]:
        model = next(model for model in plan.models if not agreements[model.model.name].passed)
        return verdict("failed", "; ".join(wrong), advice(model.backend.name, model.precision))
    return verdict("passed")


def _try_model(
    model: ModelPlan, device: Transport | RunningServer, bundle: str, store: Store
) -> tuple[Agreement, str]:
    """Return the worst result of its CPU variants, and which of them were run."""
    board, results, not_run = model.job.board, {}, {}
    variants = compiled_variants(read_json(model.objects.path / "description.json"))
    first = _try_variant(model, device, bundle, board.cpu.name if variants else "")
    for name in variants:
        try:
            variant = board_code.as_variant(board, name)
            own = _emulator_for(variant, store) if isinstance(device, Qemu) else device
            results[name] = _try_variant(model, own, bundle, name)
        except Unavailable as error:
            not_run[name] = board_code.reason(error)
        except ProgramFailed as error:
            if not (lack := re.search("this CPU lacks .*", error.cause)):
                raise ProgramFailed(f"in the variant for {name}, {error.cause}", error.fix) from None
            not_run[name] = lack[0]
    return worst_variant(first, results), board_code.variants_text(list(results), not_run)


def _emulator_for(board: Board, store: Store) -> Transport:
    """This machine stands in for a CPU that QEMU lacks, if it can."""
    try:
        return Qemu(board, store)
    except Unavailable:
        if board_code.runs_natively(board):
            return Local(store)
        raise


def _try_variant(model: ModelPlan, device: Transport | RunningServer, bundle: str, name: str) -> Agreement:
    def run(inputs: Sequence[Path], outputs: Path) -> None:
        run_model(
            device, bundle, Run(model=model.model.name, inputs=inputs, outputs=outputs, cpu_variant=name)
        )

    with tempfile.TemporaryDirectory(prefix="crossdeploy verify ") as scratch:
        run((), Path(scratch))
        return compare_at_sizes(model, run, compare_outputs(model, Path(scratch)), device.emulated)


def _unpacked(plan: BundlePlan, scratch: Path) -> Path:
    """Return a copy of the bundle: from its tar archive, if it has one."""
    if plan.archive in plan.outputs:
        unpack(plan.archive, scratch)
    else:
        shutil.copytree(plan.folder, scratch / plan.name)
    return scratch / plan.name


def _simulated_verdict(plan: BundlePlan, simulator: str, store: Store) -> Verification:
    """The simulator ran while each model was compiled. Its answers count if the archive has those files."""
    agreements, wrong = {}, []
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        folder = _unpacked(plan, Path(scratch))
        packed = file_hashes(folder / "models")
        try:
            loader = str(load_everything(Qemu(plan.board, store), plan.board, folder, str(folder)))
        except Unavailable as reason:
            loader = f"not tried: {reason.cause}"
        except ProgramFailed as error:
            return Verification(
                status="failed", where=simulator, emulated=True, reason=error.cause, fix=error.fix
            )
    for model in plan.models:
        name, shipped = model.model.name, model.compiled.shipped
        assert model.simulation
        measured = read_json(plan_measurement(model, plan.board, plan.runnable, store).path)
        agreements[name] = dataclasses.replace(
            compare_outputs(model, model.simulation.answers.path / "sample"),
            passed=not measured["missed"],
            summary=f"{measured['summary']}; {measured['how']}",
        )
        wrong += [f"{name}: {missed}" for missed in measured["missed"]]
        if shipped and not file_hashes(shipped.path).items() <= packed.items():
            wrong.append(f"{name}: the archive does not hold the files that were simulated")
    return Verification(
        status="failed" if wrong else "passed",
        where=simulator,
        emulated=True,
        reason="; ".join(wrong),
        fix="delete the archive, and build it again" if wrong else "",
        models=agreements,
        loader=loader,
    )


def _start_programs(plan: BundlePlan, device: Transport | RunningServer, bundle: str) -> str:
    if isinstance(device, RunningServer):
        raise UserError(f"{device.name} can only verify a model", "add model=, or use ssh or adb")
    started = []
    if "model_run" not in plan.spec.omit:
        run_program(device, bundle, "model_run", ["--help"])
        started.append("model_run starts")
    if "tvm_rpc" not in plan.spec.omit:
        with rpc_server(device, bundle):
            started.append("tvm_rpc listens")
    return " and ".join(started)


def _board_library_missed(folder: Path, printed: str) -> str:
    expected = read_json(folder / "manifest.json")["system_libraries"]
    missed = re.findall(r"(\S+): cannot open shared object file", printed)
    return next((library for library in missed if library in expected), "")


def verdict_text(name: str, verdict: Verification) -> str:
    lines = [f"{verdict.status}: {name}" + (f" on {verdict.where}" if verdict.where else "")]
    for model, result in verdict.models.items():
        lines += [f"  {model}: {result.summary}"] if result.passed else []
        lines += [f"    {verdict.cpu_variants[model]}"] if model in verdict.cpu_variants else []
    lines += [f"  loader: {verdict.loader}"] if verdict.loader else []
    lines += [f"  test passed: {test}" for test in verdict.tests]
    if verdict.status != "passed":
        lines += [f"  why: {verdict.reason}", "  fix: " + verdict.fix.replace("\n", "\n       ")]
    elif not verdict.models:
        lines.append("  " + "; ".join(filter(None, (verdict.started, "there is no model to compare"))))
    return "\n".join(lines)
