"""A real sshd and a real adbd, as boards on the end of a cable that tests can measure and cut.

The board and the computer are two network namespaces that have only loopback, so nothing else can reach
either daemon, and a forwarded port really is the only way from one to the other. This needs root.
"""

import contextlib
import ctypes
import os
import platform
import pwd
import re
import shlex
import shutil
import socket
import struct
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.architectures import this_machine
from crossdeploy.core.archives import unpack
from crossdeploy.provision.debian import ARCHITECTURES
from support.downloads import debian_packages

_CLONE_NEWNET = 0x40000000
_DAEMON_PORT = 6520
_LIBC = ctypes.CDLL(None, use_errno=True)


def _succeed(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _current_network():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


class Network:
    def __init__(self):
        self._descriptor = _current_network()
        with self.entered():
            _succeed(_LIBC.unshare(_CLONE_NEWNET))
            os.close(self._descriptor)
            self._descriptor = _current_network()
            assert [name for _, name in socket.if_nameindex()] == ["lo"]
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    @contextlib.contextmanager
    def entered(self):
        """Sockets, threads and processes that this thread makes in the block belong to this network."""
        outside = _current_network()
        _succeed(_LIBC.setns(self._descriptor, _CLONE_NEWNET))
        try:
            yield
        finally:
            _succeed(_LIBC.setns(outside, _CLONE_NEWNET))
            os.close(outside)


class Cable:
    """Carries connections from the computer to the board's daemon, and counts the bytes that go that way."""

    def __init__(self, computer, board):
        self.sent = 0
        self._limit = None
        self._board = board
        with computer.entered():
            self._listener = socket.create_server(("127.0.0.1", _DAEMON_PORT))
        threading.Thread(target=self._accept, daemon=True).start()

    @contextlib.contextmanager
    def cut_after(self, count):
        self._limit = self.sent + count
        try:
            yield
        finally:
            self._limit = None

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with self._board.entered(), contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", _DAEMON_PORT))
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, outward):
        with contextlib.suppress(OSError):
            while data := source.recv(16384):
                self.sent += len(data) * outward
                if self._limit is not None and self.sent > self._limit:
                    break
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()


@dataclass
class Rig:
    device: str  # for device=
    environment: dict[str, str]  # what the computer's ssh or adb needs
    computer: Network
    cable: Cable
    home: Path  # the board's user's home, as tests see it
    small_disk: Path  # 256 kB on the board
    noexec_disk: Path

    def reconnect(self):
        """Plug the cable in again. Only adb keeps a connection."""
        if self.device.startswith("adb:"):
            environment = os.environ | self.environment
            for words in (["disconnect"], ["connect", self.device[4:]], ["wait-for-device"]):
                subprocess.run(["adb", *words], env=environment, check=True, capture_output=True, timeout=30)


@contextlib.contextmanager
def _board(folder, daemon, device, environment, **options):
    """Run a daemon with its own network, mounts and processes, which all end with the block."""
    computer, network = Network(), Network()
    home, small, noexec = (folder / name for name in ("home", "small", "noexec"))
    for path in (home, small, noexec):
        path.mkdir()
    mounts = [
        ["mount", "-t", "tmpfs", "-o", "size=256k", "small", small],
        ["mount", "-t", "tmpfs", "-o", "noexec", "noexec", noexec],
        ["mount", "-t", "tmpfs", "-o", "mode=755", "run", "/run"],
        ["mkdir", "/run/sshd"],
        ["mount", "--bind", home, pwd.getpwuid(0).pw_dir],
        daemon,
    ]
    script = " && ".join(shlex.join(map(str, words)) for words in mounts)
    isolate = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with network.entered(), (folder / "daemon.log").open("wb") as log:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen([*isolate, "sh", "-c", script], cwd="/", **quiet, **options)
    try:
        with network.entered():
            wait_until(lambda: accepts(_DAEMON_PORT), lambda: (folder / "daemon.log").read_text())
        with contextlib.closing(Cable(computer, network)) as cable:
            yield Rig(device, environment, computer, cable, home, small, noexec)
    finally:
        process.kill()
        process.wait()


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, explanation=str, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explanation()
        time.sleep(0.05)


@contextlib.contextmanager
def ssh_board(folder):
    for key in ("host_key", "user_key", "other_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{_DAEMON_PORT}\nHostKey {folder}/host_key\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user_key.pub\nAuthenticationMethods publickey\nPidFile none\n"
    )
    (folder / "known_hosts").write_text("board " + (folder / "host_key.pub").read_text())
    (folder / "ssh_config").write_text(
        f"Host stranger\n HostKeyAlias stranger\nHost locked\n IdentityFile {folder}/other_key\n"
        f"Host board\n IdentityFile {folder}/user_key\nHost *\n HostName 127.0.0.1\n Port {_DAEMON_PORT}\n"
        f" HostKeyAlias board\n UserKnownHostsFile {folder}/known_hosts\n IdentitiesOnly yes\n"
        " IdentityAgent none\n KexAlgorithms curve25519-sha256\n"
    )
    # ssh ignores $HOME, so this is how it gets a config of the test's own.
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n')
    (folder / "bin/ssh").chmod(0o755)
    daemon = ["/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config"]
    with _board(folder, daemon, "ssh://board", {"PATH": f"{folder}/bin:{os.environ['PATH']}"}) as rig:
        (rig.home / ".bashrc").write_text("echo 'Welcome! Login scripts print things.'\n")
        yield rig


@contextlib.contextmanager
def adb_board(folder):
    root = folder / "adbd"
    for package in _adbd_packages():
        unpack(package, root)
    libraries = ":".join({str(file.parent) for file in root.rglob("*.so*")})
    variables = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "ADBD_PORT": str(_DAEMON_PORT)}
    daemon = ["env", f"LD_LIBRARY_PATH={libraries}", root / "usr/sbin/adbd"]
    device = f"adb:127.0.0.1:{_DAEMON_PORT}"
    with _board(folder, daemon, device, {}, env=variables, preexec_fn=_forbid_vsock) as rig:
        with rig.computer.entered():
            keys = os.environ | {"HOME": str(folder), "ADB_MDNS": "0"}
            server = subprocess.Popen(["adb", "nodaemon", "server"], env=keys, stderr=subprocess.DEVNULL)
        try:
            with rig.computer.entered():
                wait_until(lambda: accepts(5037))
                rig.reconnect()
            yield rig
        finally:
            server.kill()
            server.wait()


def _forbid_vsock():
    """adbd also listens on vsock, which a network namespace does not confine. Make socket() refuse it."""
    socket_call = {"x86_64": 41, "aarch64": 198}[platform.machine()]
    load, jump_if_equal, answer = 0x20, 0x15, 0x06
    rules = [
        (load, 0, 0, 0),  # the call's number
        (jump_if_equal, 0, 3, socket_call),
        (load, 0, 0, 16),  # its first argument
        (jump_if_equal, 0, 1, socket.AF_VSOCK),
        (answer, 0, 0, 0x00050000 | 97),  # EAFNOSUPPORT
        (answer, 0, 0, 0x7FFF0000),  # allow
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    set_seccomp, filter_mode = 22, 2
    _succeed(_LIBC.prctl(set_seccomp, filter_mode, struct.pack("HP", len(rules), ctypes.addressof(code))))
    with contextlib.suppress(OSError):
        socket.socket(socket.AF_VSOCK).close()
        raise SystemError("vsock is still open to adbd")


def _adbd_packages():
    """Download adbd and what it needs. Installing it would start it, unauthenticated, on every interface."""
    return debian_packages(
        *(f"{name}/bookworm-backports" for name in ("adbd", "android-libcutils", "android-liblog")),
        architecture=ARCHITECTURES[this_machine()],
        suites=("bookworm", "bookworm-backports"),
        # The C and C++ libraries must stay this machine's, like the loader that starts it.
        only=lambda name: re.fullmatch(r"adbd|.*lib.*", name) and not re.match(r"libc6|libgcc|libstdc", name),
    )
