"""Carries a compiled model's state from call to call, in this process.

It does what runtime/api/state.h does for the C API. compiler/frontend/state.py has the convention.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm

from crossdeploy.model.accuracy.steps import Entry, starting_shape


class Stepper:
    def __init__(self, state: Sequence[Entry]) -> None:
        self._state = state
        self._tensors: dict[int, Any] = {}  # those that a run has given
        self._lengths: dict[int, int] = {}
        # The results of `main` that come before the model's outputs.
        self.result_count = len(state) + any("room_axis" in entry for entry in state)

    def arguments(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        """Return all that `main` takes for these inputs, but for a seed."""
        tensors = [tvm.runtime.tensor(array) for array in inputs]
        rulers: dict[str, int] = {}
        for position, entry in enumerate(self._state):
            if position in self._tensors:
                tensor, length = self._tensors[position], self._lengths[position]
            else:
                tensor, length = self._stored(entry, np.zeros(starting_shape(entry, inputs), entry["dtype"]))
            tensors.append(tensor)
            if "room_axis" in entry:
                rulers.setdefault(entry["dims"][entry["room_axis"]]["name"], length)
        return [*tensors, *(tvm.runtime.tensor(np.zeros(n, np.int8)) for n in rulers.values())]

    def keep(self, results: Sequence[Any]) -> None:
        """Make the first results of a call the state."""
        count = len(self._state)
        lengths = results[count].numpy().tolist() if self.result_count > count else [-1] * count
        for position, (entry, result, length) in enumerate(zip(self._state, results, lengths, strict=False)):
            if 0 not in result.shape:
                if "room_axis" in entry and length < 0:
                    result, length = self._stored(entry, result.numpy())
                self._tensors[position], self._lengths[position] = result, length

    def _stored(self, entry: Entry, array: np.ndarray) -> tuple[Any, int]:
        """Return the tensor as `main` takes it, and its length along the axis that has room."""
        if (axis := entry.get("room_axis")) is None:
            return tvm.runtime.tensor(array), -1
        shape = [*array.shape[:axis], entry["dims"][axis]["max"], *array.shape[axis + 1 :]]
        buffer = tvm.runtime.empty(shape, entry["dtype"])
        if array.size:
            buffer.copyfrom(np.pad(array, [(0, n - own) for n, own in zip(shape, array.shape, strict=True)]))
        return buffer, array.shape[axis]
