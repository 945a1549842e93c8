"""Ctrl-C ends a build, even inside one long call into a compiler."""

import os
import signal
import time
from pathlib import Path

import pytest

from support.models import tiny_classifier

ENDLESS = """
    import os
    import pathlib

    def endless(module):
        pathlib.Path(__file__).with_name("pid").symlink_to(str(os.getpid()))
        return sum(range(10**15))  # one call, in which Python handles no signal
"""


@pytest.mark.ci
@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["terminal", "kill"])
def test_ctrl_c_ends_a_step_that_cannot_hear_it(project, send):
    tiny_classifier(project.folder / "models", "slow", settings="passes: [extra.py:endless]")
    started = project.write("models/extra.py", ENDLESS).with_name("pid")
    with project.start("inspect", "model=slow", start_new_session=True) as build:
        try:
            while not started.is_symlink():
                assert build.poll() is None, build.communicate()[0]
                time.sleep(0.05)
            send(build.pid, signal.SIGINT)
            output = build.communicate(timeout=60)[0]
        finally:
            if build.poll() is None:
                os.killpg(build.pid, signal.SIGKILL)
    assert build.returncode and "interrupted" in output and "Traceback" not in output
    assert not Path("/proc", started.readlink()).exists()
