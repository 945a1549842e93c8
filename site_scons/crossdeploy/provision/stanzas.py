"""Debian's format of `Field: value` paragraphs, which sources, indexes, dpkg and copyright files share."""

from __future__ import annotations

from collections.abc import Iterator


def read_stanzas(text: str) -> Iterator[dict[str, str]]:
    """Field names come in lower case. A value keeps its further lines as they are written."""
    fields: dict[str, str] = {}
    name = ""
    for line in [*text.splitlines(), ""]:
        if not line.strip():
            if fields:
                yield fields
            fields = {}
        elif line[0] in " \t":
            if name in fields:
                fields[name] += f"\n{line}"
        elif not line.startswith("#"):
            name, _, value = line.partition(":")
            name = name.lower()
            fields[name] = value.strip()
