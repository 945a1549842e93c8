"""The one set of rules that says whether a compiled model's outputs for the sample are the original's.

1. At fp32, each element is held to a tolerance, on the scale of its own part of the output.
2. Where that fails, the reference's own noise is measured, and errors that are no greater pass.
3. Limits on similarity apply below fp32, to a model that came quantised, and where its file states them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from crossdeploy.core.child import call_in_child
from crossdeploy.core.files import read_json, read_json_or_none
from crossdeploy.model.accuracy import parts
from crossdeploy.model.accuracy.arrays import load_arrays
from crossdeploy.model.accuracy.criteria import WEIGHT_BITS, Agreement, Criteria
from crossdeploy.model.accuracy.metrics import (
    Measure,
    Output,
    Tally,
    cosine,
    least_allowed,
    measure_name,
    stated_limit,
)
from crossdeploy.model.accuracy.scores import refuse_unknown_outputs

_RELATIVE_TOLERANCE = 1e-3
_ONE_SAMPLE_SLACK, _FOUR_BIT_SLACK = 5, 3
# Compiled code may lose this much against the graph with the same small weights; or else this share, by their
# bits, of what that graph itself loses, as the two round activations apart.
_CODE_LOSS, _SHARE_OF_LOSS = 0.01, {4: 0.25, 8: 2}


def judge_outputs(criteria: Criteria, actual: Path) -> Agreement:
    """Judge a folder of 0.npy, 1.npy, ... that a compiled model gave for the sample."""
    outputs = read_json(criteria.description)["outputs"]
    refuse_unknown_outputs(criteria.limits, outputs)
    try:
        found = load_arrays(actual)
    except (OSError, ValueError, EOFError) as error:
        return _mismatch(f"an output is unreadable: {error}")
    if len(found) != len(outputs):
        return _mismatch(f"{len(found)} outputs were written, of {len(outputs)}")
    expected = load_arrays(criteria.expected)
    simulated = load_arrays(criteria.simulated) if criteria.simulated else [None] * len(outputs)
    trials = [_Trial(criteria, *arrays) for arrays in zip(outputs, expected, found, simulated, strict=True)]
    # Most builds need no noise, and measuring it takes several runs of the reference.
    if doubtful := [position for position, trial in enumerate(trials) if trial.needs_noise]:
        function = "crossdeploy.model.accuracy.noise:explained_by_noise"
        for position, noise in call_in_child(function, criteria, actual, doubtful).items():
            trials[position].noise = noise
    return _combined([trial.verdict() for trial in trials], [trial.is_plain for trial in trials])


class _Trial:
    """One output."""

    def __init__(
        self,
        criteria: Criteria,
        output: Output,
        expected: np.ndarray,
        found: np.ndarray,
        simulated: np.ndarray | None,
    ) -> None:
        self._reduced = criteria.precision != "fp32"
        self._stated = stated_limit(criteria.limits, output) is not None
        # A model that came quantised rounds in its own steps, and the least difference can move one.
        self._limited = self._reduced or self._stated or read_json(criteria.facts)["quantised"]
        self._least = least_allowed(criteria.limits, criteria.precision, output)
        self._exact = compare_arrays(output["name"], expected, found)
        self._meets_limit, self._similarity = True, ""
        self._bits = WEIGHT_BITS.get(criteria.precision, 0)
        self._has_perplexity = bool(criteria.perplexity and read_json_or_none(criteria.perplexity))
        if self._bits and simulated is not None:
            self._hold_small_weights(output, expected, found, simulated)
        elif self._limited:
            self._hold_to_limit(output, expected, found, simulated)
        self.noise = ""  # what was measured, if it explains the errors

    def _hold_to_limit(
        self, output: Output, expected: np.ndarray, found: np.ndarray, simulated: np.ndarray | None
    ) -> None:
        """Limits are for a mean over real data, and one made-up sample may fall short.

        That is let pass, and said, only if a run of the quantised graph shows that the code is not at fault.
        """
        measures = _measures(output, expected, found)
        worst = min(measures, key=lambda measure: measure.score)
        if worst.score >= self._least - 1e-9:
            self._similarity = min((m for m in measures if m.scored), key=lambda measure: measure.score).text
            return
        self._similarity = worst.shortfall(self._least)
        faithful = -1.0 if simulated is None else min(m.score for m in _measures(output, simulated, found))
        if faithful >= self._least and 1 - worst.score <= _ONE_SAMPLE_SLACK * (1 - self._least):
            self._similarity += f" on this sample, but {faithful:.5f} against the quantised graph"
        else:
            self._meets_limit = False

    def _hold_small_weights(
        self, output: Output, expected: np.ndarray, found: np.ndarray, simulated: np.ndarray
    ) -> None:
        """Limits that let rounded weights through would hide a fault, so the code is held to their graph too.

        Made-up tokens say nothing of a language model. Its perplexity does.
        """
        pairs = ((expected, found), (expected, simulated), (simulated, found))
        worst, rounded, faithful = (min(_measures(output, *pair), key=lambda m: m.score) for pair in pairs)
        least = 1 - max(_CODE_LOSS, _SHARE_OF_LOSS[self._bits] * (1 - rounded.score))
        slack = _FOUR_BIT_SLACK if self._bits == 4 else _ONE_SAMPLE_SLACK
        if faithful.score < (least if measure_name(output) == "cosine" else min(least, self._least)):
            self._meets_limit = False
            self._similarity = f"against the quantised graph, {faithful.shortfall(round(least, 3))}"
        elif worst.score >= self._least - 1e-9:
            self._hold_to_limit(output, expected, found, simulated)
        elif not self._stated and (self._has_perplexity or 1 - worst.score <= slack * (1 - self._least)):
            self._similarity = (
                f"{worst.text} on this sample, but {faithful.score:.5f} against the quantised graph"
            )
        else:
            self._meets_limit, self._similarity = False, worst.shortfall(self._least)

    @property
    def needs_noise(self) -> bool:
        # Rounding weights costs far more than any noise.
        if self._exact.passed or self._bits or (self._stated and not self._meets_limit):
            return False
        # At fp32, a pass that needed the file's limits says so, and it may not have needed them.
        return not (self._limited and self._meets_limit) or (self._stated and not self._reduced)

    @property
    def is_plain(self) -> bool:
        """Say whether there is no more to tell than the largest error."""
        return self._exact.passed and self._meets_limit and not self._reduced

    def verdict(self) -> Agreement:
        exact = self._exact
        if self.is_plain:
            return exact
        if self.noise:
            passed, text = True, self.noise
        elif not self._limited:
            return exact
        elif self._meets_limit or (exact.passed and not self._stated):
            passed, text = True, self._similarity
            if self._stated and not self._reduced:
                text += f", which passes only by the limit of {self._least:g} under 'accuracy'"
        else:
            passed, text = False, f"{self._similarity}; {exact.summary}"
        return dataclasses.replace(exact, passed=passed, summary=text)


def _measures(output: Output, expected: np.ndarray, found: np.ndarray) -> list[Measure]:
    tally = Tally(output)
    tally.add(expected, found)
    return list(tally.measures())


def _combined(results: Sequence[Agreement], plain: Sequence[bool]) -> Agreement:
    largest, alike = max(each.largest_error for each in results), min(each.cosine for each in results)
    failed = [each.summary for each in results if not each.passed]
    remarks = [each.summary for each, is_plain in zip(results, plain, strict=True) if not is_plain]
    summary = "; ".join(failed) or ", ".join(remarks) or _plain_summary(largest, alike)
    return Agreement(passed=not failed, summary=summary, largest_error=largest, cosine=alike)


def errors_between(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Return each element's error, which is infinite for a NaN or an infinity that only one side has."""
    kind = np.promote_types(expected.dtype, np.float32) if expected.dtype.kind == "f" else np.float64
    with np.errstate(all="ignore"):
        errors = np.asarray(np.abs(expected.astype(kind, copy=False) - found.astype(kind, copy=False)))
    if expected.dtype.kind in "iu":
        return np.asarray(np.maximum(errors, expected != found))  # a double cannot tell all int64s apart
    if (odd := ~np.isfinite(errors)).any():
        a, b = expected[odd], found[odd]
        errors[odd] = np.where((a == b) | ((a != a) & (b != b)), 0, np.inf)
    return errors


def allowed_errors(expected: np.ndarray) -> np.ndarray:
    """Return fp32's tolerance for each element."""
    if expected.dtype.kind != "f":
        return np.zeros(())
    # An output in fp16 cannot be held to fp32's tolerance.
    tolerance = max(_RELATIVE_TOLERANCE, 10 * float(np.finfo(expected.dtype).eps))
    scales = parts.scales(expected)
    return np.asarray(
        tolerance * np.abs(parts.finite(expected), dtype=scales.dtype) + tolerance / 10 * scales
    )


def compare_arrays(name: str, expected: np.ndarray, found: np.ndarray) -> Agreement:
    """Apply the tolerance for fp32 to one output."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        kinds = [f"{array.dtype} of {list(array.shape)}" for array in (found, expected)]
        return _mismatch(f"output '{name}' is {kinds[0]}, expected {kinds[1]}")
    errors = errors_between(expected, found)
    wrong = errors > allowed_errors(expected)
    largest, alike = float(parts.finite(errors).max(initial=0)), cosine(expected, found)
    summary = _plain_summary(largest, alike)
    if wrong.any():
        index = np.unravel_index(np.where(wrong, errors, -1).argmax(), errors.shape)
        summary = (
            f"largest error {errors[index]:.3g} in output '{name}' at {list(map(int, index))}: got "
            f"{found[index]!s}, expected {expected[index]!s} ({wrong.sum()} of {wrong.size} elements are off)"
        )
    return Agreement(passed=not wrong.any(), summary=summary, largest_error=largest, cosine=alike)


def _plain_summary(largest: float, alike: float) -> str:
    return f"largest error {largest:.2g}, cosine {alike:.6f}"


def _mismatch(summary: str) -> Agreement:
    return Agreement(passed=False, summary=summary, largest_error=0.0, cosine=0.0)
