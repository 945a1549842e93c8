"""Builds variants of a model that time their own kernels, and runs them on a device."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossdeploy.backends.protocol import Backend, Site
from crossdeploy.backends.registry import find_backend
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.compiler.tuning.records import Scope, read_entries, records_file
from crossdeploy.config.request import BACKENDS
from crossdeploy.core.errors import UserError
from crossdeploy.core.execution import execute
from crossdeploy.core.files import read_json
from crossdeploy.core.steps import Step
from crossdeploy.device.rpc import RunningServer
from crossdeploy.device.runner import Run, run_in_turn, sample_inputs
from crossdeploy.device.transport import Transport
from crossdeploy.model.accuracy.arrays import array_files
from crossdeploy.model.accuracy.criteria import Agreement
from crossdeploy.model.accuracy.preprocess import read_arrays
from crossdeploy.native.runtime import plan_model_library
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.device.deploy import trial_copy
from crossdeploy.workflows.model.accuracy import compare_outputs
from crossdeploy.workflows.model.plan import ModelPlan

_WARMUP = 2
_SHARED_ARGUMENTS = ("model", "cpu", "gpu", "tools", "converters", "passes", "splits", "keep_float")


@dataclass
class Variant:
    name: str
    library: Path
    weights: Path  # exists only if they do not fit in the library
    calls: list[dict[str, Any]]  # kernel, layers, key and multiply_adds
    tilings: dict[str, list[str]]  # those that each key could have, the default first
    samples: list[list[float]] = field(default_factory=list)  # for each run, each call's microseconds
    agreement: Agreement | None = None


def refuse_other_backends(bundle: BundlePlan, command: str) -> None:
    def serves(backend: Backend) -> bool:
        # Where the board has hardware of its own for a back end, its vendor chooses the kernels.
        return bool(backend.timed_step) and not (command == "tune" and backend.hardware)

    for model in bundle.models:
        if not serves(model.backend):
            fix = f"use one of: {', '.join(name for name in BACKENDS if serves(find_backend(name)))}"
            raise UserError(f"scons {command} does not work with backend={model.backend.name}", fix)


class Timer:
    """Times one of a built bundle's models."""

    def __init__(
        self, bundle: BundlePlan, model: ModelPlan, device: Transport | RunningServer, threads: int
    ) -> None:
        if device.emulated:
            raise UserError(
                f"{device.name} is an emulator, whose times say nothing about the board's",
                "name the board with device=ssh://HOST, device=adb or device=rpc://HOST:PORT",
            )
        self.bundle, self.model, self.device, self.threads = bundle, model, device, threads
        self.description = read_json(model.objects.path / "description.json")
        gpu, cpu = model.objects.step.arguments.get("gpu"), self.description.get("cpu", {})
        self.cpu_variant = self._variant_on_device() if "cpu_variants" in self.description else ""
        processor = gpu.scope if isinstance(gpu, Gpu) else self.cpu_variant or cpu.get("name", "")
        self.scope = Scope(processor, model.precision)

    def _variant_on_device(self) -> str:
        """The CPU variant that the device chooses is the one that is timed and tuned."""
        with self._on_device([]) as (bundle, _):
            (report,) = run_in_turn(self.device, bundle, [Run(model=self.model.model.name)])
        return str(report.get("cpu_variant", ""))

    def recorded(self) -> dict[str, str]:
        """The tilings that the bundle was built with, beyond the defaults."""
        file = records_file(self.model.model.file)
        entries = filter(self.scope.covers, read_entries(file) if file.exists() else [])
        return next((entry["tilings"] for entry in entries), {})

    def shapes(self, files: Sequence[Path] = ()) -> list[list[int]]:
        """Return the shapes of these inputs, or of the bundle's sample."""
        files = files or sample_inputs(self.bundle.folder, self.model.model.name)
        return [list(read_arrays(file).shape) for file in files]

    def build(self, name: str, tilings: Mapping[str, str], files: Sequence[Path] = ()) -> Variant:
        """`files` are the inputs that it will be timed on, if not the sample."""
        ordinary = self.model.objects.step
        step = Step(
            verb="compile",
            subject=f"{self.model.model.name} with timers ({name})",
            folder=ordinary.folder.with_name(f"{ordinary.folder.name}-timed-{name}"),
            function=self.model.backend.timed_step,
            arguments={
                **{key: value for key, value in ordinary.arguments.items() if key in _SHARED_ARGUMENTS},
                "description": self.model.objects / "description.json",
                "tilings": tilings,
                **({"cpu_variant": self.cpu_variant} if self.cpu_variant else {}),
                **({"tuning": ordinary.arguments["tuning"]} if self.model.backend.name == "cpu" else {}),
                **(
                    {"shapes": self.shapes(files), "objects": self.model.objects}
                    if self.model.job.splits
                    else {}
                ),
            },
            in_child=True,
        )
        bundle, job = self.bundle, self.model.job
        site = Site(
            board=bundle.board,
            tools=bundle.tools,
            runtime=bundle.runtime,
            request=job.request,
            store=job.store,
        )
        engine = self.model.backend.parts(site).libraries
        library = plan_model_library(bundle.runtime, f"timed-{name}", step / "objects", bundle.board, engine)
        execute(step)
        execute(library.step)
        return Variant(
            f"timed-{name}",
            library.path,
            step.folder / "timed.weights",
            **read_json(step.folder / "calls.json"),
        )

    def measure(self, variants: list[Variant], runs: int, files: Sequence[Path] = ()) -> None:
        """Give each variant fresh samples. They take turns, so that heat and other work affect all alike."""
        inputs = files or sample_inputs(self.bundle.folder, self.model.model.name)
        for variant in variants:
            variant.samples = []
        with self._on_device(variants) as (bundle, scratch):
            turns = [(variant, Path(tempfile.mkdtemp(dir=scratch))) for variant in variants * runs]
            settings: dict[str, Any] = {"inputs": inputs, "warmup": _WARMUP, "threads": self.threads}
            run_in_turn(self.device, bundle, [Run(model=v.name, outputs=out, **settings) for v, out in turns])
            for variant, outputs in turns:
                # Each part's clock follows the model's own outputs.
                files_out = array_files(outputs)
                clocks = files_out[len(self.description["outputs"]) :]
                variant.samples.append([time for clock in clocks for time in self._durations(clock)])
                for clock in clocks:
                    clock.unlink()
                if len(variant.samples) == 1 and not files:  # only the sample has a reference
                    variant.agreement = compare_outputs(self.model, outputs)

    @contextlib.contextmanager
    def _on_device(self, variants: list[Variant]) -> Iterator[tuple[str, Path]]:
        with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
            folder, outputs = Path(scratch, self.bundle.name), Path(scratch, "outputs")
            shutil.copytree(self.bundle.folder, folder, symlinks=True)
            outputs.mkdir()
            for variant in variants:
                shutil.copy(variant.library, folder / "models" / f"{variant.name}.so")
                if variant.weights.exists():
                    shutil.copy(variant.weights, folder / "models" / f"{variant.name}.weights")
            yield trial_copy(self.bundle, self.device, folder), outputs

    def _durations(self, file: Path) -> list[float]:
        """A clock holds microseconds, or a CPU's readings of the time."""
        import numpy as np

        if (times := np.load(file)).ndim == 1:
            return list(map(float, times))
        readings = times[1:].astype("int64")
        # A timespec is two longs, which take a word each on a 32-bit board and two on the others.
        nanoseconds = readings[:, 1 if self.bundle.board.arch.name == "armv7" else 2]
        stamps = readings[:, 0] * 10**9 + nanoseconds
        made = (stamps[1:] != 0) & (stamps[:-1] != 0)  # not on the other side of a choice
        return list(map(float, np.where(made, np.diff(stamps), 0) / 1e3))
