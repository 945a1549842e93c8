"""Plans a model's way through a vendor's compiler. Each vendor's package fills in what differs."""

from __future__ import annotations

import dataclasses
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping

from crossdeploy.backends.npu.engine import Engine, missing_keys, plan_engine
from crossdeploy.backends.npu.sdk import Sdk, TimeLimit, settings_of
from crossdeploy.backends.protocol import (
    Backend,
    Boundary,
    Compiled,
    Observation,
    Parts,
    Shell,
    Simulation,
    Site,
)
from crossdeploy.config.board import Board, version_tuple
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Pinned, Step, code_digest, variant_name
from crossdeploy.model.job import Job
from crossdeploy.model.precision.plan import Reduced, plan_precision, sample_sets
from crossdeploy.provision.store import Store

_SECONDS = 7200
# Of model/onnx/usual_forms.py, those that every vendor knows.
COMMON_FORMS = frozenset(("plain ConvTranspose", "plain Elu", "plain Resize", "plain Split"))


class NpuBackend(Backend):
    emulable = False
    needs_driver = True
    hardware = "NPU"
    timed_step = "crossdeploy.backends.npu.timed:time_parts"

    simulator: str  # for people
    surveyor: str  # the step's function; it takes `subject`
    converter: str  # the step's function; it takes `order` (see work.Order), `sdk` and `options`
    engine: Engine
    input_types: tuple[str, ...]  # empty for any
    output_types: tuple[str, ...]
    has_half = False  # else fp16 stands for 16-bit integers, which need calibration
    # Prints "present", and then the version of the vendor's runtime, if the board has the NPU's driver.
    probe: str
    without_driver: str  # the fix

    @abstractmethod
    def find_sdk(self, board: Board, store: Store) -> Sdk:
        """Raise `Unavailable` if it is not there, and `UserError` if the board could not run its models."""

    @abstractmethod
    def options(self, job: Job) -> Mapping[str, object]:
        """Return what the converter needs of the board's and the model's files."""

    def survey(self, job: Job) -> Built:
        step = Step(
            verb="survey",
            subject=f"{job.model.name} for {self.name}",
            folder=job.folder / f"survey-{self.name}",
            function=self.surveyor,
            arguments={"subject": self.subject(job)},
            in_child=True,
        )
        return step / "operators.json"

    def subject(self, job: Job) -> Mapping[str, object]:
        """Return the fields of `survey.Surveyed`."""
        return {"model": job.prepared, "backend": self.name, "place": Pinned(job.model.file, "")}

    def boundary(self) -> Boundary:
        return Boundary(input_types=self.input_types, output_types=self.output_types, reduces_precision=True)

    def support_text(self) -> str:
        return f"goes to {self.name}'s compiler, which decides where it runs"

    def reduce(self, job: Job, checked: Step) -> Reduced:
        """The vendor quantises. Our own graph at `mixed` only tells it which layers need more bits."""
        calibration, held_out = sample_sets(job, calibrates=self._calibrates(job))
        if job.precision == "mixed" and calibration:
            rewritten = Step(
                verb="rewrite",
                subject=f"{job.model.name} for the search of sensitive layers",
                folder=job.folder / "rewritten",
                function="crossdeploy.backends.split.rewritten:write_rewritten",
                arguments={"model": job.prepared},
                in_child=True,
                after=(checked,),
            )
            searched = dataclasses.replace(job, prepared=rewritten / "model.onnx")
            return dataclasses.replace(plan_precision(searched, checked), simulated=None)
        return Reduced(graph=job.prepared, held_out=held_out)

    def compile(self, job: Job, graph: Built, checked: Built) -> Compiled:
        model, sdk = job.model, self._pinned_sdk(job.board, job.store)
        calibration, held_out = sample_sets(job, calibrates=self._calibrates(job))
        if self._calibrates(job) and not calibration:
            raise UserError(
                f"{self.name} needs calibration data at {job.precision}, and there is none",
                "add calibration=FOLDER of real photos or .npy files, or set 'calibration.data'",
                shown(model.file),
            )
        options = self.options(job)
        variant = variant_name(sdk, options, job.board.cpu, str(job.request.calibration))
        folder = job.folder / f"{self.name}-{job.precision}-{variant}"
        order = {
            "facts": job.facts(self.name),
            "prepared": job.prepared,
            "mixed": graph if job.precision == "mixed" else None,
            "keep_float": model.keep_float,
            "inputs": job.inputs,
            "sample": job.sample,
            "calibration": calibration if self._calibrates(job) else None,
            "held_out": held_out,
            "log": Pinned(folder.with_name(f"{folder.name}.log"), ""),
            "limit": TimeLimit(settings_of(job.board, self.name).get("time_limit", _SECONDS)),
        }
        step = Step(
            verb="compile",
            subject=f"{model.name} with {sdk.name} {sdk.version} at {job.precision}",
            folder=folder,
            function="crossdeploy.backends.npu.split:compile_model",
            arguments={
                "converter": self.converter,
                "converter_code": code_digest(self.converter.partition(":")[0]),
                "order": order,
                "splits": job.splits,
                "size_trials": job.size_trials,
                "for_the_cpu": {"cpu": job.board.cpu, "converters": model.converters, "passes": model.passes},
                "sdk": sdk,
                "options": options,
            },
            in_child=True,
            after=(checked.step,),
        )
        checks = (self._plan_placement(job, step),)
        return Compiled(objects=step / "objects", shipped=step / "shipped", checks=checks)

    def _plan_placement(self, job: Job, compiled: Step) -> Step:
        return Step(
            verb="check",
            subject=f"what {self.name} made of {job.model.name}",
            folder=compiled.folder.with_name(f"{compiled.folder.name}-checked"),
            function="crossdeploy.backends.npu.placement:check_placement",
            arguments={
                "shipped": compiled / "shipped",
                "name": job.model.name,
                "min_share": job.model.tidl.min_share,
                "place": shown(job.model.file),
            },
            cacheable=False,
        )

    def simulate(self, compiled: Compiled) -> Simulation:
        return Simulation(name=self.simulator, answers=compiled.objects.step / "simulated")

    def parts(self, site: Site) -> Parts:
        sdk, settings = self._pinned_sdk(site.board, site.store), settings_of(site.board, self.name)
        facts: dict[str, object] = {"npu": {"compiler": {"name": sdk.name, **sdk.pin()}}}
        if missing := missing_keys(self.name, self.engine, settings):
            return Parts(facts=facts | {"model_only": missing})
        return dataclasses.replace(plan_engine(self.name, self.engine, settings, site), facts=facts)

    def examine(self, board: Board, device: Shell) -> Iterator[Observation]:
        settings = settings_of(board, self.name)
        if missing := missing_keys(self.name, self.engine, settings):
            yield Observation("absent", "its bundles would be model-only", missing)
        printed = device.shell(f"exec 2>/dev/null\n{self.probe}\ntrue")
        found = re.search(r"\d+\.\d+(\.\d+)*", printed)
        stated = settings.get("runtime_version", "")
        if not printed.startswith("present"):
            yield Observation("absent", f"{device.name} has no driver for this NPU", self.without_driver)
        elif found and stated and not self.is_stated(found[0], stated):
            text = f"{device.name} has the runtime {found[0]}, and the board file states {stated}"
            yield Observation("problem", text, f"correct 'backends.{self.name}.runtime_version'")
        else:
            runtime = f"the runtime {found[0]}" if found else "no runtime that reports its version"
            yield Observation("ok", f"{device.name} has the NPU's driver, and {runtime}")

    def is_stated(self, found: str, stated: str) -> bool:
        return version_tuple(found)[: len(version_tuple(stated))] == version_tuple(stated)

    def _calibrates(self, job: Job) -> bool:
        return not (self.has_half and job.precision == "fp16")

    def _pinned_sdk(self, board: Board, store: Store) -> Sdk:
        sdk = self.find_sdk(board, store)
        store.lock.check(f"{self.name} compiler of {board.name}", self.pin(sdk))
        return sdk

    def pin(self, sdk: Sdk) -> dict[str, str]:
        return sdk.pin()
