"""Lets any thread learn of Ctrl-C. SCons handles the signal itself, and then waits for its running steps."""

from __future__ import annotations

import os
import select
import signal

_signalled: list[int] = []  # a descriptor that can be read once a signal has come


def watch_signals() -> None:
    """Call this from the main thread."""
    if not _signalled:
        readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        _signalled.append(readable)


def interrupted() -> bool:
    return bool(select.select(_signalled, [], [], 0)[0])


def wait_for(descriptor: int) -> bool:
    """Wait until the descriptor can be read, and return False if the run is interrupted first."""
    return descriptor in select.select([descriptor, *_signalled], [], [])[0]
