"""Paths within a folder that stands for another machine's `/`."""

from __future__ import annotations

import os
from pathlib import Path

_MAX_LINKS = 40  # as Linux allows


def resolve_inside(root: Path, name: str) -> Path:
    """Return the file that a path reaches if `root` is `/`. It may not exist."""
    pending, reached, links = name.split("/")[::-1], list[str](), 0
    while pending:
        part = pending.pop()
        if part == "..":
            del reached[-1:]
        elif part not in ("", "."):
            entry = os.path.join(root, *reached, part)
            if not os.path.islink(entry):
                reached.append(part)
                continue
            if (links := links + 1) > _MAX_LINKS:
                return root / "(a loop of links)" / part
            target = os.readlink(entry)
            if target.startswith("/"):
                reached.clear()
            pending += target.split("/")[::-1]
    return root.joinpath(*reached)
