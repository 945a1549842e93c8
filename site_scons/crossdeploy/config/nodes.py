"""YAML values that remember where they were written."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossdeploy.core.errors import Place, Unavailable, UserError

_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(slots=True)
class YamlNode:
    """A scalar, a list of nodes or a dict of nodes. Scalars are text until a schema gives them a type."""

    value: Any
    place: Place
    folder: Path  # relative paths start here
    key_place: Place | None = None

    def __getitem__(self, key: str | int) -> YamlNode:
        return self.value[key]

    def __contains__(self, key: str) -> bool:
        return key in self.value

    def get(self, key: str, default: Any = None) -> Any:
        """Return a key's value as plain data."""
        return self.value[key].data if key in self.value else default

    def each(self, key: str) -> Iterator[YamlNode]:
        """Yield the items of a list that may be absent."""
        return iter(self.value[key].value if key in self.value else ())

    @property
    def data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.data for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data for node in self.value]
        return self.value

    def path(self) -> Path:
        """Return this text as an absolute path, with `~` and `${VARIABLE}` filled in."""

        def lookup(match: re.Match[str]) -> str:
            if value := os.environ.get(match[1]):
                return value
            raise Unavailable(f"{match[1]} is not set", f"set {match[1]}, or write the path here", self.place)

        return Path(os.path.abspath(self.folder / _VARIABLE.sub(lookup, os.path.expanduser(self.value))))

    def error(self, cause: str, fix: str) -> UserError:
        return UserError(cause, fix, self.place)
