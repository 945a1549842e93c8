"""The transports themselves, against a real sshd and a real adbd."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from crossdeploy.config.architectures import this_machine
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.device.connect import open_hardware
from crossdeploy.device.facts import read_facts
from crossdeploy.device.spec import parse_device
from crossdeploy.device.versions import Versions
from crossdeploy.device.watch import Watch
from device.bundles import make_bundle
from device.rig import accepts, wait_until

pytestmark = pytest.mark.ci
AWKWARD = "a b'c\"$HOME`id`;*"


@pytest.fixture
def transport(rig, device_store):
    return open_hardware(parse_device(rig.device), device_store)


def test_arguments_stay_text_and_the_environment_is_empty(transport):
    assert transport.run(["/bin/echo", AWKWARD], timeout=30).stdout.endswith(AWKWARD + "\n")
    assert "=" not in transport.run(["/usr/bin/env"], timeout=30).stdout
    assert transport.run(["/bin/sh", "-c", "exit 3"], timeout=30).returncode == 3


def test_files_travel_unchanged_both_ways(transport, tmp_path):
    name, content = f"sub folder/{AWKWARD}", bytes(range(256)) * 1000
    (tmp_path / "here/sub folder").mkdir(parents=True)
    (tmp_path / "here" / name).write_bytes(content)
    (tmp_path / "here/unwanted").touch()
    (tmp_path / "there").mkdir()
    transport.push(tmp_path / "here", [name], f"{tmp_path}/there")
    transport.pull(f"{tmp_path}/there/{name}", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == content
    assert os.listdir(tmp_path / "there") == ["sub folder"]


def test_a_program_past_its_time_limit_is_ended_on_the_device(transport, tmp_path):
    script = f"trap 'echo >{tmp_path}/ended; exit' TERM; while :; do sleep 0.1; done"
    with pytest.raises(UserError, match="did not finish within 2 s"):
        transport.run(["/bin/sh", "-c", script], timeout=2)
    wait_until((tmp_path / "ended").exists)


def test_ports_are_forwarded_in_both_directions_until_the_block_ends(transport):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        transport.reverse(*listener.getsockname()) as (_, on_device),
        transport.forward(on_device) as here,
        socket.create_connection(("127.0.0.1", here), 30) as client,
    ):
        listener.settimeout(30)
        client.sendall(b"there and back")
        with listener.accept()[0] as served:
            assert served.recv(100) == b"there and back"
    assert not accepts(here)


def test_a_device_describes_itself(transport):
    facts = read_facts(transport)
    assert facts.architectures == (this_machine(),)
    assert f"glibc {facts.glibc}" == os.confstr("CS_GNU_LIBC_VERSION")
    assert facts.page_size == os.sysconf("SC_PAGESIZE")
    assert "libm.so.6" in facts.libraries(this_machine())


def test_a_full_disk_is_named_and_left_as_it_was(rig, transport, tmp_path):
    folder = str(rig.small_disk)
    link = Versions(transport, folder, "app").deploy(make_bundle(tmp_path / "small")).path
    with pytest.raises(UserError, match=r"the disk of .* is full"):
        Versions(transport, folder, "app").deploy(make_bundle(tmp_path / "big", model="x" * 1_000_000))
    assert transport.run([f"{link}/bin/app"], timeout=30).stdout.endswith("runs\n")
    assert transport.shell(f"find {folder} -name model") == ""


def test_a_noexec_folder_is_refused_before_anything_is_sent(rig, transport):
    with pytest.raises(UserError, match="mounted noexec"):
        Versions(transport, str(rig.noexec_disk), "app")


def test_a_program_ends_when_the_cable_is_cut(rig, transport, tmp_path):
    script = f"trap 'echo >{tmp_path}/ended; exit' TERM; echo up; while :; do sleep 0.1; echo; done"
    with transport.started(["/bin/sh", "-c", f"trap '' PIPE HUP; {script}"], stdout=subprocess.PIPE) as child:
        assert Watch(child, "^up").match("the script", 30)
        with rig.cable.cut_after(-1):
            wait_until((tmp_path / "ended").exists)
    rig.reconnect()


@pytest.mark.parametrize(
    ("device", "cause", "fix"),
    [
        ("ssh://stranger", "does not know ssh://stranger yet", "ssh stranger"),
        ("ssh://root@locked", "accepts none of your keys", "ssh-copy-id root@locked"),
        ("ssh://board:6521", "cannot reach ssh://board:6521: Connection refused", "ssh server"),
    ],
)
def test_each_ssh_failure_has_its_own_message(ssh, device_store, device, cause, fix):
    with pytest.raises(Unavailable, match=cause) as caught:
        open_hardware(parse_device(device), device_store).shell("true")
    assert fix in caught.value.fix


def test_the_advice_for_a_changed_host_key_removes_it_on_any_port(ssh, device_store, tmp_path, monkeypatch):
    folder = Path(shutil.which("ssh")).parent.parent
    known = tmp_path / "known_hosts"
    known.write_text("[127.0.0.1]:6520 " + (folder / "other_key.pub").read_text())
    options = f"-F none -o UserKnownHostsFile={known} -o GlobalKnownHostsFile=none -o IdentityAgent=none"
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh {options} "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(Unavailable, match="has changed") as caught:
        open_hardware(parse_device("ssh://127.0.0.1:6520"), device_store).shell("true")
    subprocess.run(f"{caught.value.fix.rpartition(': ')[2]} -f {known}", shell=True, check=True)
    assert not known.read_text()


def test_adb_finds_its_only_device_and_reports_none_or_several(adb, device_store):
    def opened(device="adb"):
        return open_hardware(parse_device(device), device_store)

    assert opened().name == adb.device
    try:
        subprocess.run(["adb", "connect", adb.device[4:].replace("127.0.0.1", "localhost")], check=True)
        with pytest.raises(UserError, match="adb sees 2 devices") as caught:
            opened()
        assert f"device={adb.device}" in caught.value.fix
        with pytest.raises(Unavailable, match="no device 'R58M'"):
            opened("adb:R58M")
        subprocess.run(["adb", "disconnect"], check=True)
        with pytest.raises(Unavailable, match="adb sees no device"):
            opened()
    finally:
        adb.reconnect()
