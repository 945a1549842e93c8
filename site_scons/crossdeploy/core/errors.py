"""The errors that users are meant to read. Any other exception is our bug."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Place(NamedTuple):
    """A position in a text file, counted from 1."""

    file: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class UserError(Exception):
    """Something that the user can correct: where it is, what is wrong, and what to do."""

    def __init__(self, cause: str, fix: str, place: object = None) -> None:
        super().__init__(cause, fix, place)
        self.cause = cause
        self.fix = fix
        self.place = place

    def each(self) -> Sequence[UserError]:
        """Return the separate mistakes that this reports."""
        return [self]

    def __str__(self) -> str:
        prefix = f"{self.place}: " if self.place else ""
        fix = self.fix.replace("\n", "\n       ")
        return f"{prefix}error: {self.cause}\n  fix: {fix}"


class Unavailable(UserError):
    """Not configured, licence not accepted, or out of reach: the only errors that allow a fallback."""


class ManyErrors(UserError):
    """Several mistakes, reported in one run."""

    def __init__(self, errors: Sequence[UserError]) -> None:
        super().__init__(errors[0].cause, errors[0].fix, errors[0].place)
        self.args = (errors,)  # so that it survives pickling
        self.errors = errors

    def each(self) -> Sequence[UserError]:
        return self.errors

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))


def raise_all(errors: Sequence[UserError]) -> None:
    if errors:
        raise errors[0] if len(errors) == 1 else ManyErrors(errors)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a fix for an unknown word: the nearest choice, or else the choices."""
    known = sorted(choices)
    if nearest := difflib.get_close_matches(word.lower(), known, n=1):
        return f"did you mean '{nearest[0]}'?"
    shown = ", ".join(known[:24]) + (", ..." if len(known) > 24 else "")
    return f"use one of: {shown}" if known else "remove it"
