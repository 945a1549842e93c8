"""Times a bundle's models on a device."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossdeploy.core import terminal
from crossdeploy.core.digests import file_digest
from crossdeploy.core.files import write_json
from crossdeploy.device.rpc import RunningServer
from crossdeploy.device.runner import Run, run_model
from crossdeploy.device.sensors import sensors
from crossdeploy.device.transport import Transport
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.build.publish import release_files
from crossdeploy.workflows.device.deploy import trial_copy
from crossdeploy.workflows.device.run import input_files

FORMAT = 1
_FIGURES = (
    "median_ms",
    "p90_ms",
    "p99_ms",
    "min_ms",
    "peak_rss_bytes",
    "repeat",
    "warmup",
    "threads",
    "cpu_variant",
)


def bench_file(plan: BundlePlan) -> Path:
    return plan.archive.with_name(f"{plan.name}.bench.json")


def bench_bundle(
    plan: BundlePlan,
    device: Transport | RunningServer,
    *,
    repeat: int,
    warmup: int,
    threads: int = 0,
    inputs: str = "",
) -> dict[str, dict[str, Any]]:
    """Return each model's figures, and note them beside the bundle. An emulator runs it, and gives none."""
    figures: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        files = {m.model.name: input_files(m, inputs, Path(scratch, m.model.name)) for m in plan.models}
        bundle = trial_copy(plan, device)
        for name in files:
            terminal.announce("bench", f"{name} on {device.name}")
            run = Run(model=name, inputs=files[name], threads=threads)
            with terminal.Progress(f"bench {name}"):
                if device.emulated:
                    run_model(device, bundle, run)
                    figures[name] = {}
                else:
                    figures[name] = _measure(device, bundle, replace(run, repeat=repeat, warmup=warmup))
    where = {"where": device.name, "emulated": device.emulated}
    digest = file_digest(release_files(plan)[0])
    note = {"format": FORMAT, "archive_sha256": digest, **where, "models": figures}
    write_json(bench_file(plan), note)
    return figures


def _measure(device: Transport | RunningServer, bundle: str, run: Run) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        samples = stack.enter_context(sensors(device)) if isinstance(device, Transport) else {}
        report = run_model(device, bundle, run)
    ranges = {name: {"min": min(values), "max": max(values)} for name, values in samples.items()}
    return {name: report[name] for name in _FIGURES if name in report} | ranges


def figure_rows(figures: Mapping[str, Any]) -> list[tuple[str, ...]]:
    if not figures:
        return [("latency", "not measured: it ran, but an emulator's time says nothing about the board's")]

    def span(name: str, unit: str) -> str:
        return "{min:.0f} to {max:.0f} ".format(**figures[name]) + unit if name in figures else "not exposed"

    threads = f", {figures['threads']} thread(s)" if "threads" in figures else ""
    memory = figures.get("peak_rss_bytes")
    return [
        ("latency", "median {median_ms:.3f} ms, p90 {p90_ms:.3f} ms, p99 {p99_ms:.3f} ms".format(**figures)),
        ("runs", f"{figures['repeat']}, after {figures['warmup']} to warm up{threads}"),
        *([("code for", figures["cpu_variant"])] if "cpu_variant" in figures else []),
        ("peak memory", terminal.size_text(memory) if memory else "not exposed"),
        ("clock", span("clock_mhz", "MHz")),
        ("temperature", span("temperature_c", "C")),
    ]
