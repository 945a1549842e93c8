"""What a model file's `dims` make of the names of its inputs' axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from crossdeploy.config.dimensions import OpenDimension
from crossdeploy.core.sizes import Size, bounds, typical
from crossdeploy.model.onnx.open_sizes import OpenSizes


def terms_of(name: str) -> list[str]:
    """Exporters name some axes as sums, such as `past_sequence_length + sequence_length`."""
    return [term.strip() for term in name.split("+")]


class NamedAxes:
    def __init__(self, dims: Mapping[str, int | OpenDimension]) -> None:
        self.table = OpenSizes()
        self._dims = dims
        self._sizes: dict[str, Size] = {}

    def size(self, name: str) -> Size | None:
        """Return None if the model file says nothing of it."""
        if name not in self._sizes and (given := self._dims.get(name)) is not None:
            self._sizes[name] = given if isinstance(given, int) else self._declare(name, given)
        if name in self._sizes or "+" not in name:
            return self._sizes.get(name)
        parts = [int(term) if term.isdecimal() else self.size(term) for term in terms_of(name)]
        return None if None in parts else sum(part or 0 for part in parts)

    def facts(self, name: str) -> dict[str, Any] | None:
        """Return an open axis as a model's description gives it, and None for a fixed one."""
        given, size = self._dims.get(name), self.size(name)
        if isinstance(given, OpenDimension):
            return {"name": name, **given.facts()}
        if size is None or isinstance(size, int):
            return None
        (low, high), terms = bounds(size), terms_of(name)
        parts = [term for term in terms if isinstance(self._dims.get(term), OpenDimension)]
        rest = size - sum(self._sizes[part] for part in parts)
        return {
            "name": name,
            "min": low,
            "max": high,
            "step": 1,
            "typical": typical(size),
            "sum_of": parts,
            "plus": rest,
        }

    def _declare(self, name: str, given: OpenDimension) -> Size:
        ends = (size // given.step for size in (given.least, given.greatest, given.typical))
        symbol = self.table.declare(name if given.step == 1 else f"{name}_steps", *ends)
        self.table.given.add(str(symbol))
        return symbol * given.step + given.least % given.step
