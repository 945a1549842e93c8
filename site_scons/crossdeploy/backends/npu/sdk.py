"""A vendor's compiler, found on this machine, and what the board file says about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from crossdeploy.config.board import Board, version_tuple
from crossdeploy.config.nodes import YamlNode


@dataclass(frozen=True, kw_only=True)
class Sdk:
    name: str
    version: str
    hash: str
    # How it is started decides no result.
    argv: tuple[str, ...] = field(compare=False)
    env: Mapping[str, str] = field(default_factory=dict, compare=False)

    def pin(self) -> dict[str, str]:
        return {"version": self.version, "hash": self.hash}


@dataclass(frozen=True)
class TimeLimit:
    seconds: int = field(compare=False)


def settings_of(board: Board, backend: str) -> YamlNode:
    return board.document["backends"][backend]


def same_line(one: str, other: str) -> bool:
    """Say whether two versions share their first two numbers, however each is punctuated."""
    return version_tuple(one)[:2] == version_tuple(other)[:2]
