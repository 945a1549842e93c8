"""Runs one of a bundle's models on any device: with model_run, or through a running RPC server."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossdeploy.core import terminal
from crossdeploy.core.child import call_in_child
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import read_json
from crossdeploy.device.rpc import RemoteRun, RunningServer
from crossdeploy.device.transport import QUICK_SECONDS, ProgramFailed, Transport, failure_text

_SECONDS_FOR_A_START = 1800  # a large model under QEMU
_SECONDS_FOR_EACH_RUN = 10
_NO_DRIVER = re.compile(r"no (\w+) driver was found\. Tried:((?:\n  .*)+)")
_MOST_SECONDS = 7 * 24 * 3600  # poll() overflows after some weeks


@dataclass(frozen=True, kw_only=True)
class Run:
    model: str
    outputs: Path | None = None  # a folder here, which gets 0.npy, 1.npy, ...
    inputs: Sequence[Path] = ()  # a .npy file for each input, or none for the bundle's sample
    repeat: int = 1
    warmup: int = 0
    threads: int = 0
    seed: int = 0  # of random operators, which draw the same numbers on each repeat
    cpu_variant: str = ""  # if not the best that the device can run

    @property
    def seconds(self) -> int:
        return min(_SECONDS_FOR_A_START + _SECONDS_FOR_EACH_RUN * (self.repeat + self.warmup), _MOST_SECONDS)


def run_model(device: Transport | RunningServer, bundle: str, run: Run) -> dict[str, Any]:
    """Return model_run's report. `bundle` is on the device, or here if the device is only a server."""
    return run_in_turn(device, bundle, [run])[0]


def run_in_turn(device: Transport | RunningServer, bundle: str, runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Do these on one board, even where a tracker has several."""
    if isinstance(device, RunningServer):
        reports = _run_over_rpc(device, Path(bundle), runs)
    else:
        reports = [_run_in_shell(device, bundle, run) for run in runs]
    if reports[0].get("gpu", {}).get("software"):
        _warn_of_software(reports[0]["gpu"]["name"], device.name)
    return reports


@functools.cache
def _warn_of_software(renderer: str, device: str) -> None:
    terminal.warn(f"on {device}, {renderer} is a software renderer: the model runs on the CPU, not on a GPU")


def _run_in_shell(device: Transport, bundle: str, run: Run) -> dict[str, Any]:
    argv = ["--json", f"--model={run.model}", f"--repeat={run.repeat}", f"--warmup={run.warmup}"]
    argv += [f"--threads={run.threads}"] if run.threads else []
    argv += [f"--seed={run.seed}"] if run.seed else []
    argv += [f"--cpu-variant={run.cpu_variant}"] if run.cpu_variant else []
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as here, _exchange(device, bundle, here) as there:
        names = [f"input-{index}.npy" for index in range(len(run.inputs))]
        for name, file in zip(names, run.inputs, strict=True):
            shutil.copyfile(file, Path(here, name))
        if names and device.remote:
            device.push(Path(here), names, there)
        argv += [f"--input={there}/{name}" for name in names]
        argv += [f"--output-dir={there}"] if run.outputs else []
        report = _report(run_program(device, bundle, "model_run", argv, run.seconds))
        if run.outputs:
            for index in range(len(report["outputs"])):
                device.pull(f"{there}/{index}.npy", run.outputs / f"{index}.npy")
    return report


def run_program(
    transport: Transport, bundle: str, name: str, arguments: Sequence[str], seconds: int = QUICK_SECONDS
) -> str:
    """Return what one of a bundle's programs prints, or raise `ProgramFailed`."""
    result = transport.run([*transport.program(bundle, name), *arguments], timeout=seconds)
    if result.returncode and (missing := _NO_DRIVER.search(result.stderr)):
        tried = missing[2].replace("\n", "\n  ")
        fix = "install it, or add its path to 'libraries' under 'backends' in the board file"
        raise Unavailable(
            f"{transport.name} has no {missing[1]} driver. Tried:{tried}",
            "name the board itself with device=" if transport.emulated else fix,
        )
    if result.returncode:
        fix = "check the device with 'scons doctor'; to find a crash, use variant=asan or 'scons debug'"
        raise ProgramFailed(failure_text(f"on {transport.name}, {name}", result), fix)
    return result.stdout


def _report(printed: str) -> dict[str, Any]:
    # Login scripts and vendors' libraries print there too.
    for line in reversed(printed.splitlines()):
        with contextlib.suppress(ValueError):
            if isinstance(report := json.loads(line), dict) and "median_ms" in report:
                return report
    raise ProgramFailed("model_run ended without a report", "run bin/model_run on the device to see why")


@contextlib.contextmanager
def _exchange(transport: Transport, bundle: str, here: str) -> Iterator[str]:
    """Yield a folder on the device for inputs and outputs. Android has no /tmp."""
    if not transport.remote:
        yield here
        return
    folder = f"{bundle}/../run-{os.urandom(4).hex()}"
    transport.shell(f"mkdir {shlex.quote(folder)}")
    try:
        yield folder
    finally:
        with contextlib.suppress(UserError):  # the next deploy clears it
            transport.shell(f"rm -rf {shlex.quote(folder)}")


def sample_inputs(bundle: Path, model: str) -> list[Path]:
    return sorted((bundle / "models" / f"{model}.sample").glob("*.npy"), key=lambda file: int(file.stem))


def _run_over_rpc(server: RunningServer, bundle: Path, runs: Sequence[Run]) -> list[dict[str, Any]]:
    if any(run.threads for run in runs):
        raise UserError(f"the threads of {server.name} cannot be set from here", "drop threads=")
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as unwanted:
        remote = [
            RemoteRun(
                bundle / "models" / f"{run.model}.so",
                run.inputs or sample_inputs(bundle, run.model),
                run.outputs or Path(unwanted),
                run.repeat,
                run.warmup,
                run.seed,
                run.cpu_variant,
            )
            for run in runs
        ]
        seconds, backend = max(run.seconds for run in runs), read_json(bundle / "manifest.json")["backend"]
        return call_in_child("crossdeploy.device.rpc:run_remotely", server.spec, remote, seconds, backend)
