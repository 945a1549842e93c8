from __future__ import annotations

from crossdeploy.builders.commands._timed import THREADS, timed_job
from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.core import terminal
from crossdeploy.workflows.speed.timing import Timer
from crossdeploy.workflows.speed.tune import refuse_installed, tune

SUMMARY = "Search for faster kernels on the device, and record them beside the model's file"
VARIABLES = (
    Variable("budget", "Seconds of searching for each model. Another run goes on from there", "600"),
    THREADS,
    Variable("input", "As for run: the inputs to time it on. Default: the bundle's sample"),
)


def plan(session: Session) -> CommandJob:
    budget = session.values.integer("budget", 1)

    def work(timer: Timer) -> None:
        outcome = tune(timer, budget, session.values["input"])
        terminal.say(f"{timer.model.model.name} on {timer.device.name}: {outcome}")

    job = timed_job(session, "tune", work)
    for model in session.bundle().models:
        refuse_installed(model, session.catalog.project)
    return job
