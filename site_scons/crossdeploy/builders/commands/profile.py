from __future__ import annotations

from crossdeploy.builders.commands._timed import THREADS, timed_job
from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core import terminal
from crossdeploy.core.locations import shown
from crossdeploy.workflows.speed.profile import profile, profile_table, write_trace
from crossdeploy.workflows.speed.timing import Timer

SUMMARY = "Time each layer on the device, and write a trace for Perfetto"
VARIABLES = (
    Variable("repeat", "Timed runs", "10"),
    THREADS,
    Variable("input", "As for run: the inputs to time it on. Default: the bundle's sample"),
)


def plan(session: Session) -> CommandJob:
    repeat = session.values.integer("repeat", 1)

    def work(timer: Timer) -> None:
        bundle, name = timer.bundle, timer.model.model.name
        calls = profile(timer, repeat, session.values["input"])
        trace = bundle.archive.with_name(f"{bundle.name}.{name}.trace.json")
        write_trace(trace, calls)
        terminal.say(f"{name} on {timer.device.name}:\n{profile_table(calls)}")
        terminal.say(f"saved: {shown(trace)}, which ui.perfetto.dev opens")

    return timed_job(session, "profile", work)
