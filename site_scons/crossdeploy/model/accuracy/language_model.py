"""Reads tokens through an ONNX graph that predicts the next one, whichever way it takes its context."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from crossdeploy.model.accuracy.input_shapes import Description, allowed_sizes, axes_of
from crossdeploy.model.accuracy.steps import Entry, starting_shape

if TYPE_CHECKING:
    import numpy as np
    import onnxruntime

_LONGEST_CONTEXT = 512
_COMPANIONS = ("attention_mask", "position_ids", "token_type_ids")


def token_input(inputs: Sequence[Description]) -> Description | None:
    """Return the input that takes [batch, token], if we know what to give all the others."""
    unknown = [
        item
        for item in inputs
        if item["name"] not in _COMPANIONS and not any(0 in allowed_sizes(axis) for axis in axes_of(item))
    ]
    fits = len(unknown) == 1 and unknown[0]["dtype"] in ("int32", "int64") and len(unknown[0]["shape"]) == 2
    return unknown[0] if fits else None


class LanguageModel:
    """Its first output is the scores, for every position or for the last."""

    def __init__(
        self, session: onnxruntime.InferenceSession, inputs: Sequence[Description], state: Sequence[Entry]
    ) -> None:
        tokens = token_input(inputs)
        assert tokens
        self._session, self._inputs, self._state, self._tokens = session, inputs, state, tokens
        self._lengths = allowed_sizes(axes_of(tokens)[1])
        self._carries_on = bool(state) and 1 in self._lengths
        grown = (dim["max"] for entry in state for dim in entry.get("dims", ()) if dim and "like" not in dim)
        room = max(grown, default=_LONGEST_CONTEXT) if self._carries_on else max(self._lengths)
        self.context = min(room, _LONGEST_CONTEXT)
        self.restart()

    def restart(self) -> None:
        self._read: list[int] = []
        self._held: list[np.ndarray] = []

    def read(self, tokens: Sequence[int]) -> np.ndarray:
        """Return [token, score]: what it expects after each of these, which follow those read before."""
        import numpy as np

        rows: list[np.ndarray] = []
        count = max(self._lengths) if self._carries_on else len(tokens)
        while (done := sum(map(len, rows))) < len(tokens):
            part = list(tokens[done : done + count])
            if self._carries_on and len(part) not in self._lengths:
                part = part[:1]
            scores, held = self._run(part, len(self._read)) if self._carries_on else self._run_again(part)
            if len(scores) < len(part):
                count = 1  # it scores only the last position
                continue
            rows.append(scores)
            self._read, self._held = self._read + part, held
        return np.concatenate(rows)

    def _run_again(self, tokens: list[int]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Padding at the end changes no score before it."""
        whole = self._read + tokens
        length = min(length for length in self._lengths if length >= len(whole))
        scores, _ = self._run(whole + whole[-1:] * (length - len(whole)), 0)
        if len(scores) < length != len(whole):
            raise ValueError("it scores only the last position, and does not take every length")
        return scores[len(self._read) : len(whole)] if len(scores) == length else scores, []

    def _run(self, tokens: list[int], past: int) -> tuple[np.ndarray, list[np.ndarray]]:
        import numpy as np

        batch = min(allowed_sizes(axes_of(self._tokens)[0]))
        rows = {
            "attention_mask": [1] * (past + len(tokens)),
            "position_ids": range(past, past + len(tokens)),
            "token_type_ids": [0] * len(tokens),
            self._tokens["name"]: tokens,
        }
        arrays = [
            np.tile(np.array(rows[item["name"]], item["dtype"]), (batch, 1))
            if item["name"] in rows
            else np.zeros([min(allowed_sizes(axis)) for axis in axes_of(item)], item["dtype"])
            for item in self._inputs
        ]
        held = self._held or [np.zeros(starting_shape(each, arrays), each["dtype"]) for each in self._state]
        names = [item.name for item in self._session.get_inputs()]
        wanted = [self._session.get_outputs()[0].name, *(entry["output"] for entry in self._state)]
        scores, *held = self._session.run(wanted, dict(zip(names, [*arrays, *held], strict=True)))
        if scores.dtype.kind != "f" or scores.ndim != 3:
            raise ValueError("its first output is not [batch, token, score]")
        return scores[0].astype(np.float32, copy=False), held
