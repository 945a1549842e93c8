from __future__ import annotations

from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.core import terminal
from crossdeploy.device.connect import chosen_device
from crossdeploy.workflows.build.publish import summary
from crossdeploy.workflows.device.deploy import model_only_note
from crossdeploy.workflows.device.verify import verdict_text, verify_bundle, verify_steps

SUMMARY = "Run the bundle (here, under QEMU or on device=), and compare its outputs with ONNX Runtime's"


def plan(session: Session) -> CommandJob:
    plans = session.bundles()
    for bundle in plans:
        chosen_device(session.request.device, bundle.board)

    def run() -> bool:
        verdicts = [verify_bundle(plan, session.request, session.store) for plan in plans]
        terminal.say(summary(plans))
        for plan, verdict in zip(plans, verdicts, strict=True):
            terminal.say(verdict_text(plan.name, verdict))
            if plan.model_only and verdict.status == "passed":
                terminal.say(model_only_note(plan))
        return all(verdict.status == "passed" for verdict in verdicts)

    return CommandJob(run, plans, [step for plan in plans for step in verify_steps(plan)])
