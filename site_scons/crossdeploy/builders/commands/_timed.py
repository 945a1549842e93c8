"""What `profile` and `tune` share."""

from __future__ import annotations

from collections.abc import Callable

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.builders.variables import Variable
from crossdeploy.device.connect import open_device
from crossdeploy.workflows.device.verify import verify_steps
from crossdeploy.workflows.speed.timing import Timer, refuse_other_backends

THREADS = Variable(
    "threads", "How many threads. 0 means the board file's count, or one for each big core", "0"
)


def timed_job(session: Session, command: str, work: Callable[[Timer], None]) -> CommandJob:
    """Return the job that builds the bundle, and then calls `work` for each of its models."""
    session.models()  # there must be one
    threads, bundle = session.values.integer("threads"), session.bundle()
    refuse_other_backends(bundle, command)

    def run() -> None:
        device = open_device(session.request.device, bundle.board, session.store)
        session.claim_build_dir()
        for model in bundle.models:
            work(Timer(bundle, model, device, threads))

    return CommandJob(run, [bundle], verify_steps(bundle))
