"""Times builds with the check and with check=0, on two cores, and prints the ratios.

Usage: PYTHONPATH=site_scons .venv/bin/python benchmarks/check.py [cold] [no-op] [target=NAME] [model=NAME]

Downloads and Zig's own libc++ are made ready first.
"""

from __future__ import annotations

import os
import resource
import sys
import tempfile
from pathlib import Path

from build import BUILD, SCONS, interleaved, project, timed


def cold_build(folder: Path, *words: str) -> tuple[float, float, str]:
    """Return the seconds on the clock and on the CPUs, and the output."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, _, output = timed(project(folder), *SCONS, *words, "cache=none")
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, output


def cold(root: Path, words: tuple[str, ...]) -> None:
    plain, plain_cpu, _ = cold_build(root / "cold-unchecked", *words, "check=0")
    checked, checked_cpu, output = cold_build(root / "cold-checked", *words)
    print(*(line for line in output.splitlines() if "checked: " in line), sep="\n")
    print(f"cold build: {checked:.1f} s, {checked / plain:.3f}x that with check=0 ({plain:.1f} s)")
    print(f"  CPU time: {checked_cpu:.1f} s, {checked_cpu / plain_cpu:.3f}x ({plain_cpu:.1f} s)")


def no_op(root: Path, words: tuple[str, ...]) -> None:
    checked, plain = interleaved((root / "ready", words), (root / "ready", (*words, "check=0")))
    print(f"nothing to do: {checked:.3f} s, {checked / plain:.3f}x that with check=0 ({plain:.3f} s)")


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    parts = {"cold": cold, "no-op": no_op}
    words = (*BUILD, *(word for word in sys.argv[1:] if "=" in word))  # the last value of a name wins
    with tempfile.TemporaryDirectory() as scratch:
        timed(project(Path(scratch, "ready")), *SCONS, *words)
        for name in [word for word in sys.argv[1:] if "=" not in word] or parts:
            parts[name](Path(scratch), words)


if __name__ == "__main__":
    main()
