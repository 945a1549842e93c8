"""The time that each layer takes on a device, as a table and as a trace for Perfetto."""

from __future__ import annotations

import itertools
import statistics
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.core import terminal
from crossdeploy.core.files import write_json
from crossdeploy.workflows.device.run import input_files
from crossdeploy.workflows.speed.timing import Timer

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class TimedCall:
    layers: list[str]  # the ONNX nodes that one kernel computes together
    kernel: str
    multiply_adds: int
    microseconds: float
    weights: list[str]
    reason: str  # why the kernel is generic code, if it is
    backend: str = ""  # where it runs, if the model has parts


def profile(timer: Timer, runs: int, inputs: str = "") -> list[TimedCall]:
    """The median time of each call, in the order that they are made, with the tilings that the bundle has."""
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        files = input_files(timer.model, inputs, Path(scratch))
        shapes = timer.shapes(files)
        variant = timer.build("profile", timer.recorded(), files)
        with terminal.Progress(f"profile {timer.model.model.name}"):
            timer.measure([variant], runs, files)
    # Work is counted at the typical sizes, so it gives no rate for others.
    typical = [item["shape"] for item in timer.description["inputs"]]
    resized = not timer.model.job.splits and shapes[-len(typical) :] != typical
    return [
        TimedCall(
            call["layers"],
            call["kernel"],
            0 if resized else call["multiply_adds"],
            statistics.median(times),
            call["weights"],
            call["reason"],
            call.get("backend", ""),
        )
        for call, times in zip(variant.calls, zip(*variant.samples, strict=True), strict=True)
        if any(times) or not timer.model.model.signature.state
    ]


def profile_table(calls: list[TimedCall]) -> str:
    total = sum(call.microseconds for call in calls) or 1
    spent: dict[str, float] = defaultdict(float)
    for call in calls:
        spent[call.backend] += call.microseconds
    rows: list[tuple[str, ...]] = [("      ms", "share", "GMAC/s", "kernel", "layers")]
    for call in sorted(calls, key=lambda call: -call.microseconds):
        rate = (
            f"{call.multiply_adds / call.microseconds / 1e3:6.1f}"
            if call.multiply_adds * call.microseconds
            else ""
        )
        more = len(call.layers) - _NAMES_SHOWN
        names = ", ".join(call.layers[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
        shown = "".join(letter if letter.isprintable() else "?" for letter in names)
        shown += f" ({call.reason})" if call.reason else ""
        kernel = f"{call.kernel} on {call.backend}" if len(spent) > 1 else call.kernel
        rows.append(
            (f"{call.microseconds / 1e3:8.3f}", f"{call.microseconds / total:5.0%}", rate, kernel, shown)
        )
    for backend, time in spent.items() if len(spent) > 1 else ():
        rows.append((f"{time / 1e3:8.3f}", f"{time / total:5.0%}", "", f"all on {backend}", ""))
    return terminal.table([*rows, (f"{total / 1e3:8.3f}", "", "", "in all", "")])


def write_trace(file: Path, calls: list[TimedCall]) -> None:
    starts = itertools.accumulate((call.microseconds for call in calls), initial=0.0)
    events = [
        {
            "name": ", ".join(call.layers) or call.kernel,
            "ph": "X",
            "pid": 1,
            "tid": 1,
            "ts": start,
            "dur": call.microseconds,
            "args": {
                "kernel": call.kernel,
                "layers": call.layers,
                "weights": call.weights,
                "multiply_adds": call.multiply_adds,
            },
        }
        for call, start in zip(calls, starts, strict=False)
    ]
    write_json(file, {"format": 1, "displayTimeUnit": "ms", "traceEvents": events})
