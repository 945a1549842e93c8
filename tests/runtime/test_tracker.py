"""tvm_rpc with TVM's stock tracker. Every test has networks of its own, which reach nothing else."""

import contextlib
import gc
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from device.rig import Network
from runtime.serving import check_sum_model, serving, wait_until
from support import downloads

pytestmark = pytest.mark.ci

PORT = 9190
COMPUTER, BOARD = "10.0.0.1", "10.0.0.2"


@pytest.fixture(scope="module")
def tracker_environment():
    return os.environ | {"PYTHONPATH": downloads.python_path(*downloads.TVM_RPC_NEEDS)}


@pytest.fixture
def alone(tracker_environment):
    """The test runs in a network that has only loopback."""
    with Network().entered():
        yield


@contextlib.contextmanager
def tracker(environment, host):
    argv = [sys.executable, "-m", "tvm.exec.rpc_tracker", "--host", host, f"--port={PORT}", "--silent"]
    with subprocess.Popen(argv, env=environment, start_new_session=True) as process:
        try:
            wait_until(lambda: accepts(host) or process.poll() is not None)
            assert process.poll() is None
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not accepts(host))


def accepts(host):
    with socket.socket() as probe:
        return probe.connect_ex((host, PORT)) == 0


def ask(host):
    from tvm import rpc

    return rpc.connect_tracker(host, PORT)


def free(host):
    return ask(host).summary()["queue_info"].get("pi5", {}).get("free", 0)


def request(host):
    gc.collect()  # The client's virtual machine is in a cycle, which keeps its session open.
    wait_until(lambda: free(host) == 1)
    return ask(host).request("pi5", session_timeout=60)


def ip(*words):
    subprocess.run(["ip", *words], check=True)


def test_registers_serves_one_at_a_time_and_survives_a_restart(host, tracker_environment, alone, tmp_path):
    here = "127.0.0.1"
    with serving(host.command("tvm_rpc"), tmp_path, f"--tracker={here}:{PORT}", "--key=pi5") as server:
        with tracker(tracker_environment, here):
            wait_until(lambda: free(here) == 1)
            query = [sys.executable, "-m", "tvm.exec.query_rpc_tracker", "--host", here, f"--port={PORT}"]
            listed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout
            assert any(
                f"{here}:{server.port}" in line and "server:pi5" in line for line in listed.splitlines()
            )
            with pytest.raises(Exception, match="cannot find server that matches key"):
                server.connect("pi5")

            session = request(here)
            assert free(here) == 0
            check_sum_model(session, host)
            del session
            session = request(here)

        # The session outlives the tracker, and the new one is not offered a server that is busy.
        with tracker(tracker_environment, here):
            wait_until(lambda: ask(here).summary()["server_info"])
            assert free(here) == 0
            check_sum_model(session, host)
            del session
            check_sum_model(request(here), host)


def test_server_and_tracker_in_two_networks(host, tracker_environment, alone, tmp_path):
    from tvm.rpc import base

    board = Network()
    with board.entered():
        anchor = subprocess.Popen(["sleep", "600"])  # `ip` names a network by a process in it.
    with anchor:
        try:
            ip("link", "add", "cable", "type", "veth", "peer", "name", "plug", "netns", str(anchor.pid))
        finally:
            anchor.kill()
    ip("address", "add", f"{COMPUTER}/30", "dev", "cable")
    ip("link", "set", "cable", "up")
    with contextlib.ExitStack() as stack:
        with board.entered():
            ip("address", "add", f"{BOARD}/30", "dev", "plug")
            ip("link", "set", "plug", "up")
            options = ["--tracker", f"{COMPUTER}:{PORT}", "--key", "pi5"]
            refused = host.run("tvm_rpc", "server", *options)
            server = stack.enter_context(
                serving(host.command("tvm_rpc"), tmp_path, "--host=0.0.0.0", *options)
            )
        assert refused.returncode == 2 and "--host 0.0.0.0" in refused.stderr
        assert "no authentication" in server.log

        stack.enter_context(tracker(tracker_environment, COMPUTER))
        check_sum_model(request(COMPUTER), host)

        # A client that takes the server and never comes does not lose it for everyone.
        gc.collect()
        with socket.create_connection((COMPUTER, PORT), timeout=30) as connection:
            connection.sendall(base.RPC_TRACKER_MAGIC.to_bytes(4, "little"))
            base.recvall(connection, 4)
            base.sendjson(connection, [base.TrackerCode.REQUEST, "pi5", "", 1])
            assert base.recvjson(connection)[1][:2] == [BOARD, server.port]
        check_sum_model(request(COMPUTER), host)
        assert "never came" in server.log


def test_custom_address_for_a_forwarded_port(host, tracker_environment, alone, tmp_path):
    ip("address", "add", f"{COMPUTER}/32", "dev", "lo")
    options = [f"--tracker={COMPUTER}:{PORT}", "--key=pi5", "--custom-addr=127.0.0.1"]
    with (
        tracker(tracker_environment, COMPUTER),
        serving(host.command("tvm_rpc"), tmp_path, *options) as server,
    ):
        check_sum_model(request(COMPUTER), host)
        assert ask(COMPUTER).summary()["server_info"][0]["addr"] == ["127.0.0.1", server.port]


@pytest.fixture
def tunable(project):
    """Built before the test's network is cut off."""
    project.warm("host").build("target=host", "model=tiny")
    return project


def test_tune_uses_every_board_that_the_tracker_has(tunable, host, tracker_environment, alone, tmp_path):
    here = "127.0.0.1"
    options = (f"--tracker={here}:{PORT}", "--key=pi5")
    with (
        tracker(tracker_environment, here),
        serving(host.command("tvm_rpc"), tmp_path / "one", *options),
        serving(host.command("tvm_rpc"), tmp_path / "two", *options),
    ):
        wait_until(lambda: free(here) == 2)
        result = tunable.scons(
            "tune", "target=host", "model=tiny", f"device=tracker://{here}:{PORT}/pi5", "budget=1"
        )
    assert result.steps("tune") == ["on 2 boards at once"]
    (notes,) = tunable.folder.glob("build/models/*/tuning-*.json")
    assert max(map(len, json.loads(notes.read_text()).values())) == 2
    assert (tunable.folder / "models/tiny.tuning.json").exists()
