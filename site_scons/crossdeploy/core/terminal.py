"""One short line per step, and progress on long ones."""

from __future__ import annotations

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Self, TextIO

verbose = False
# A child process points this at the terminal, and sends its libraries' chatter to a log.
stream: TextIO | None = None
_writing = threading.Lock()
_CLEAR_LINE = "\r\033[K"
# Seconds until a log first hears of slow work, and between the lines after that.
_FIRST_LOGGED, _THEN_LOGGED = 10, 30
Remark = tuple[str, str]  # "note" or "complaint", and its text
_remarks: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)


def _write(text: str, default: TextIO) -> None:
    out = stream or default
    text = _CLEAR_LINE + text if out.isatty() else text
    with _writing:
        try:
            out.write(text)
        except UnicodeEncodeError:  # the locale lacks one of its characters
            out.write(text.encode(out.encoding, "backslashreplace").decode(out.encoding))
        out.flush()


@contextlib.contextmanager
def recording() -> Iterator[list[Remark]]:
    """Collect this thread's warnings and notes as they are shown, so that `replay` can show them again."""
    remarks: list[Remark] = []
    token = _remarks.set(remarks)
    try:
        yield remarks
    finally:
        _remarks.reset(token)


def record(remarks: Iterable[Remark]) -> None:
    if (recorded := _remarks.get()) is not None:
        recorded.extend(remarks)


def replay(remarks: Iterable[Remark]) -> None:
    for kind, text in remarks:
        if kind == "note":
            announce(kind, text)
        else:
            complain(text)


def say(text: str = "") -> None:
    _write(text + "\n", sys.stdout)


def announce(verb: str, subject: str) -> None:
    if verb == "note":
        record([(verb, subject)])
    say(f"  {verb:<9} {subject}")


def complain(text: str) -> None:
    record([("complaint", text)])
    _write(text + "\n", sys.stderr)


def warn(text: str) -> None:
    complain(f"warning: {text}")


def size_text(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(size) >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def table(rows: list[tuple[str, ...]], indent: str = "  ") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


class Progress:
    """Shows that long work goes on: a live line on a terminal, and an occasional line in a log."""

    def __init__(self, label: str, total: float = 0, detail: str = "") -> None:
        self.detail = detail  # what takes the time
        self.label = label
        self.total = total
        self.done = 0.0
        self._live = (stream or sys.stderr).isatty()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        self._thread.join()
        if self._live:
            _write("", sys.stderr)

    def advance(self, amount: float = 1) -> None:
        self.done += amount

    def _show(self) -> None:
        start = time.monotonic()
        pause = 1 if self._live else _FIRST_LOGGED
        while not self._finished.wait(pause):
            pause = 1 if self._live else _THEN_LOGGED
            line = f"  ...       {self.label[:50]}, {time.monotonic() - start:.0f} s"
            if self.total:
                share = min(self.done / self.total, 1)
                line += f" [{'#' * round(share * 12):<12}] {share:.0%}"
            if self.detail:
                line += f": {self.detail}"
            # A line that wraps cannot be cleared.
            _write(line[: shutil.get_terminal_size().columns - 1] if self._live else line + "\n", sys.stderr)
