"""device=ssh://[USER@]HOST[:PORT], through the system's ssh, so that the user's keys and config apply."""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator

from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.device.streams import StreamTransport
from crossdeploy.device.transport import (
    LOOPBACK,
    OUTPUT_STARTS,
    QUICK_SECONDS,
    free_port,
    tethered,
)
from crossdeploy.device.watch import Watch

_CONNECTION_FAILED = 255
_OPTIONS = (
    "BatchMode=yes",  # a prompt would only run into the time limit
    "ConnectTimeout=15",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
    "RemoteCommand=none",
)
# What ssh prints, the cause, and the fix.
_FAILURES = (
    (
        "HOST IDENTIFICATION HAS CHANGED",
        "the host key of {name} has changed",
        "if the board was reinstalled, remove its old key with: ssh-keygen -R {known_as}",
    ),
    (
        "Host key verification failed",
        "ssh does not know {name} yet",
        "connect once by hand, and accept its key: ssh {login}",
    ),
    (
        "Permission denied|Too many authentication failures",
        "{name} accepts none of your keys",
        "check the user name, and install your key there: ssh-copy-id {login}",
    ),
    (
        "Could not resolve hostname",
        "no host is called '{host}'",
        "check the name, or use the board's address",
    ),
    (
        "connect to host",
        "cannot reach {name}: {last}",
        "check that the board is on, on your network, and running an ssh server",
    ),
    (
        "forwarding failed|Could not request local forwarding",
        "ssh cannot forward a port of {name}: {last}",
        "choose a free port, and check that the board's sshd has 'AllowTcpForwarding yes'",
    ),
    ("", "the connection to {name} was lost: {last}", "check the network, and run the command again"),
)


def find_ssh() -> str:
    if found := shutil.which("ssh"):
        return found
    raise Unavailable("there is no ssh on PATH", "install it (on Debian: apt install openssh-client)")


class Ssh(StreamTransport):
    def __init__(self, name: str, user: str, host: str, port: int) -> None:
        self._program = find_ssh()
        self.name = name
        self.host = host
        self._port = ["-p", str(port)] if port else []
        self._destination = f"{user}@{host}" if user else host

    def _ssh(self, script: str, *options: str) -> list[str]:
        settings = [word for option in (*options, *_OPTIONS) for word in ("-o", option)]
        # The login shell may be of any kind.
        return [
            self._program,
            "-T",
            *settings,
            *self._port,
            "--",
            self._destination,
            f"sh -c {shlex.quote(script)}",
        ]

    def shell_command(self, script: str) -> list[str]:
        return self._ssh(script, "ClearAllForwardings=yes")

    def connection_error(self, result: subprocess.CompletedProcess[str]) -> UserError | None:
        if result.returncode != _CONNECTION_FAILED and result.returncode >= 0:
            return None
        last = (result.stderr.strip().splitlines() or ["ssh ended"])[-1].rpartition(": ")[2]
        login = shlex.join([*self._port, self._destination])
        texts = next(texts for pattern, *texts in _FAILURES if re.search(pattern, result.stderr))
        # known_hosts has [HOST]:PORT for any port but 22, and ssh's configuration may set either part.
        changed = re.search(r"Host key for (\S+) has changed", result.stderr)
        known_as = shlex.quote(changed[1] if changed else self.host)
        words = {"name": self.name, "host": self.host, "login": login, "last": last, "known_as": known_as}
        return Unavailable(*(text.format(**words) for text in texts))

    @contextlib.contextmanager
    def forward(self, port: int, local_port: int = 0) -> Iterator[int]:
        local_port = local_port or free_port()
        with self._tunnel(f"LocalForward={LOOPBACK}:{local_port} {LOOPBACK}:{port}", OUTPUT_STARTS):
            yield local_port

    @contextlib.contextmanager
    def reverse(self, host: str, port: int) -> Iterator[tuple[str, int]]:
        with self._tunnel(f"RemoteForward={LOOPBACK}:0 [{host}]:{port}", r"Allocated port (\d+)") as match:
            yield LOOPBACK, int(match[1])

    @contextlib.contextmanager
    def _tunnel(self, forward: str, ready: str) -> Iterator[re.Match[str]]:
        # On a shared connection, the forward would outlive us.
        options = (forward, "ExitOnForwardFailure=yes", "ControlPath=none", "LogLevel=INFO")
        command = self._ssh(f"echo {OUTPUT_STARTS}; read -r line", *options)
        # In a session of its own, so that a Ctrl-C which is meant for a debugger does not end it.
        with tethered(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        ) as child:
            watch = Watch(child, ready)
            if not (match := watch.match("the ssh tunnel", QUICK_SECONDS)):
                self.check(watch.result())
            assert match
            try:
                yield match
            finally:
                child.terminate()  # by itself, it would wait for every forwarded connection to end
