"""Measures how far the reference disagrees with itself, and says whether a compiled model is within that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy import parts
from crossdeploy.model.accuracy.agreement import allowed_errors, compare_arrays, errors_between
from crossdeploy.model.accuracy.arrays import load_arrays
from crossdeploy.model.accuracy.criteria import Criteria
from crossdeploy.model.accuracy.metrics import Output, dot, measure_name, similarity
from crossdeploy.model.accuracy.reference import Original

_FEWEST_RUNS, _MOST_RUNS = 2, 16
# What all the runs together may cost, in multiply-adds. It is not a time, so that all machines agree.
_BUDGET = 400e9
_COST_OF_AN_ELEMENT = 500
# How many times the noise the errors may be: at one element, in number, and in a part's norm and peak.
_AT_AN_ELEMENT = _IN_NUMBER = 2
_IN_A_PART = np.array([1.5, 3])


def explained_by_noise(criteria: Criteria, actual: Path, positions: Sequence[int]) -> dict[int, str]:
    """Return, by position, what to say of each of these outputs whose errors are within the noise."""
    outputs, facts = read_json(criteria.description)["outputs"], read_json(criteria.facts)
    inputs, expected, found = map(load_arrays, (criteria.sample, criteria.expected, actual))
    cost = facts["multiply_adds"] + _COST_OF_AN_ELEMENT * facts["elements"] + 1
    files = (criteria.original, criteria.side_files, criteria.signature)
    try:
        steady = Original(*files).run(inputs)
        noises = {n: Noise(outputs[n], steady[n], expected[n], found[n]) for n in positions}
        jittered = Original(*files, jitter=True)
        for _ in range(min(max(int(_BUDGET / cost), _FEWEST_RUNS), _MOST_RUNS)):
            answers = jittered.run(inputs)
            for position, noise in noises.items():
                noise.add(answers[position])
            if all(noise.covers_each_error() for noise in noises.values()):
                break
    except UserError:
        return {}  # a framework's model may be one that ONNX Runtime cannot run
    return {
        n: noise.summary() for n, noise in noises.items() if noise.covers_each_error() or noise.is_as_wide()
    }


class Noise:
    """One output's noise, over the runs so far, beside the compiled model's errors."""

    def __init__(self, output: Output, steady: np.ndarray, expected: np.ndarray, found: np.ndarray) -> None:
        self._output, self._steady, self._expected, self._found = output, steady, expected, found
        self._least_alike = 1.0
        self._surprises: list[int] = []  # for each run, how many elements moved further than they had before
        self._changes_length = self._same_as_a_run = False
        self._comparable = found.shape == expected.shape == steady.shape and found.dtype == expected.dtype
        if self._comparable:
            self._allowed = np.broadcast_to(allowed_errors(expected), expected.shape)
            self._errors = errors_between(expected, found)
            self._spread = np.zeros_like(self._errors)
            scales = parts.scales(expected) if expected.dtype.kind == "f" else np.zeros(())
            self._parts = [np.broadcast_to(scales == scale, expected.shape) for scale in np.unique(scales)]
            self._noise_in_parts = np.zeros((len(self._parts), len(_IN_A_PART)))

    def add(self, answer: np.ndarray) -> None:
        self._least_alike = min(self._least_alike, similarity(self._output, self._steady, answer))
        self._same_as_a_run |= compare_arrays("", answer, self._found).passed and (
            compare_arrays("", self._expected, self._steady).passed
        )
        if answer.shape != self._steady.shape:
            self._changes_length = True
        elif self._comparable:
            noise = errors_between(self._steady, answer)
            self._surprises.append(int(self._beyond(noise).sum()))
            self._spread = np.maximum(self._spread, noise)
            in_parts = [_sizes(noise[part]) for part in self._parts]
            self._noise_in_parts = np.maximum(self._noise_in_parts, in_parts)

    def _beyond(self, errors: np.ndarray) -> np.ndarray:
        return errors > self._allowed + _AT_AN_ELEMENT * self._spread

    def covers_each_error(self) -> bool:
        """Say whether the reference has been seen to move as far at every element that is off."""
        return self._same_as_a_run or (self._comparable and not self._beyond(self._errors).any())

    def is_as_wide(self) -> bool:
        """Say whether the errors would pass for one more run, where no two runs move the same elements."""
        if not self._comparable:
            loss = 1 - similarity(self._output, self._expected, self._found)
            return self._changes_length and loss <= _IN_NUMBER * (1 - self._least_alike)
        beyond, late_runs = self._beyond(self._errors), self._surprises[len(self._surprises) // 2 :]
        if np.isinf(self._errors[beyond]).any() or beyond.sum() > _IN_NUMBER * max(late_runs, default=0):
            return False
        return all(
            not beyond[part].any() or (_sizes(self._errors[part]) <= _IN_A_PART * noise).all()
            for part, noise in zip(self._parts, self._noise_in_parts, strict=True)
        )

    def summary(self) -> str:
        measure, alike = measure_name(self._output), similarity(self._output, self._expected, self._found)
        return (
            f"{measure} {alike:.6f} for '{self._output['name']}', within the reference's own noise "
            f"({measure} {self._least_alike:.6f} with itself)"
        )


def _sizes(errors: np.ndarray) -> np.ndarray:
    sized = parts.finite(errors)
    return np.array([math.sqrt(dot(sized, sized)), sized.max(initial=0)])
