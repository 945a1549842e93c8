"""`scons serve`, the lines that it prints, and servers as devices."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import pytest

from device.rig import accepts, wait_until
from support import downloads

pytestmark = pytest.mark.ci
OWN_MODULE = """
import numpy, tvm
x = tvm.te.placeholder((4,), name="x")
module = tvm.te.create_prim_func([x, tvm.te.compute((4,), lambda i: tvm.te.exp(x[i]))])
{lines}
given, result = (tvm.runtime.tensor(numpy.arange(4, dtype="float32"), remote.cpu()) for _ in "ab")
loaded["main"](given, result)
numpy.testing.assert_allclose(result.numpy(), numpy.exp(given.numpy()), rtol=1e-5)
"""


@contextlib.contextmanager
def serving(project, *words):
    """Yield the printed Python lines and the port. Afterwards, an interrupt must end it all."""
    with project.start("serve", *words) as scons:
        try:
            output = ""
            while not (port := re.search(r"serving: \S+:(\d+)", output)):
                line = scons.stdout.readline()
                assert line, output
                output += line
            yield re.search(r"import tvm\n.*load_module.*?\n", output, re.DOTALL)[0], int(port[1])
            scons.send_signal(signal.SIGINT)
            assert "error" not in scons.communicate(timeout=30)[0]
            assert not accepts(int(port[1]))
        finally:
            scons.kill()


def run_own_module(lines, folder):
    subprocess.run(
        [sys.executable, "-c", OWN_MODULE.format(lines=lines)], cwd=folder, check=True, timeout=300
    )


def test_the_printed_lines_run_a_users_module_on_an_emulated_board(project, tmp_path):
    project.warm("linux-arm64").write(
        "targets/lab.yaml", f"extends: linux-arm64\ndevice_dir: {tmp_path}/there"
    )
    with serving(project, "target=lab") as (lines, _):
        run_own_module(lines, tmp_path)


def test_a_server_forwarded_by_adb_is_a_device(user, adb, tmp_path):
    user.write("targets/lab.yaml", f"extends: host\ndevice_dir: {tmp_path}/there")
    with serving(user, "target=lab", "device=adb") as (_, port):
        words = ("target=host", "model=tiny", f"device=rpc://127.0.0.1:{port}")
        assert "passed: host-tiny on rpc://" in user.scons("verify", *words).output
    assert "not run: host-tiny on rpc://" in user.scons("verify", *words, fails=True).output


@pytest.fixture(scope="module")
def tracker_environment():
    return os.environ | {"PYTHONPATH": downloads.python_path(*downloads.TVM_RPC_NEEDS)}


def test_a_tracker_here_hands_out_a_server_behind_ssh(tracker_environment, user, ssh, tmp_path):
    command = [sys.executable, "-m", "tvm.exec.rpc_tracker", "--host=127.0.0.1", "--port=9190"]
    with subprocess.Popen(command, env=tracker_environment, start_new_session=True) as tracker:
        try:
            wait_until(lambda: accepts(9190))
            with serving(user, "target=host", f"device={ssh.device}", "tracker=127.0.0.1:9190") as (lines, _):
                run_own_module(lines, tmp_path)
                user.scons(
                    "bench", "target=host", "model=tiny", "device=tracker://127.0.0.1:9190/host", "repeat=3"
                )
        finally:
            os.killpg(tracker.pid, signal.SIGKILL)
    figures = json.loads((user.folder / "dist/host-tiny.bench.json").read_text())["models"]["tiny"]
    assert 0 < figures["median_ms"] <= figures["p99_ms"]
