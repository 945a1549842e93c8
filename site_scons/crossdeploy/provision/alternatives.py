"""The links that packages' scripts would have update-alternatives make, such as liblapack.so.3.

The scripts are read, never run: they are written for the board, and for root.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from string import Template
from typing import NamedTuple

_ASSIGNMENT = re.compile(r"(\w+)=(.*)")


class _Choice(NamedTuple):
    group: str
    priority: int
    links: dict[str, str]


def alternative_links(scripts: Sequence[str]) -> dict[str, str]:
    """Return each link with its target. Within a group, the highest priority wins."""
    choices = sorted((choice for script in scripts for choice in _choices(script)), key=lambda c: c.priority)
    best = {choice.group: choice for choice in choices}
    return {link: target for choice in best.values() for link, target in choice.links.items()}


def _choices(script: str) -> Iterator[_Choice]:
    variables: dict[str, str] = {}
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        try:
            words = [Template(word).safe_substitute(variables) for word in lexer]
        except ValueError:  # a quotation that goes on over several lines
            continue
        if len(words) == 1 and (assigned := _ASSIGNMENT.fullmatch(words[0])):
            variables[assigned[1]] = assigned[2][:4096]
        elif "--install" in words and any(word.endswith("update-alternatives") for word in words):
            start = words.index("--install") + 1
            if len(main := words[start : start + 4]) == 4 and re.fullmatch(r"-?[0-9]{1,10}", main[3]):
                others = [words[at + 1 : at + 4] for at, word in enumerate(words) if word == "--slave"]
                links = {each[0]: each[2] for each in (main, *others) if len(each) > 2 and "$" not in each[0]}
                yield _Choice(main[1], int(main[3]), links)
