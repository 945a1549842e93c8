from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core import terminal
from crossdeploy.core.locations import shown
from crossdeploy.device.connect import chosen_device, open_device
from crossdeploy.workflows.speed.bench import bench_bundle, bench_file, figure_rows

SUMMARY = "Measure latency, peak memory, clock and temperature on the device"
VARIABLES = (
    Variable("repeat", "Timed runs", "50"),
    Variable("warmup", "Untimed runs before those", "5"),
    Variable("threads", "How many threads. 0 means the board file's count, or one for each big core", "0"),
    Variable("input", "As for run: the inputs to time it on. Default: the bundle's sample"),
)


def plan(session: Session) -> CommandJob:
    session.models()  # there must be one
    values = session.values
    repeat, warmup, threads = values.integer("repeat", 1), values.integer("warmup"), values.integer("threads")
    bundle = session.bundle()
    chosen_device(session.request.device, bundle.board)

    def run() -> None:
        device = open_device(session.request.device, bundle.board, session.store)
        figures = bench_bundle(
            bundle, device, repeat=repeat, warmup=warmup, threads=threads, inputs=values["input"]
        )
        for name in figures:
            terminal.say(f"{name} on {device.name}:\n{terminal.table(figure_rows(figures[name]))}")
        terminal.say(f"saved: {shown(bench_file(bundle))}")

    return CommandJob(run, [bundle])
