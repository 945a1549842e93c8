"""A model's agreement with its float original over many samples, and whether that meets the limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossdeploy.config.model import Limits
from crossdeploy.core.errors import Place, UserError, suggest
from crossdeploy.core.locations import shown
from crossdeploy.model.accuracy.metrics import Output, Tally, least_allowed, measure_name, stated_limit

# Samples that the original is unsure of change class at the slightest noise, so by default only clear changes
# count: to a class that it scored lower by this share of the way from its best score to its mean score.
_NEAR_TIE = 0.2
_MAX_CLEAR_CHANGES = 10.0  # percent
_SAMPLES_FOR_A_SHARE = 20
_NOISE_MARGIN = 2


@dataclass(kw_only=True)
class Scores:
    outputs: Sequence[Output]
    takes_photos: bool
    samples: int = 0
    same_class: float = 0
    clear_changes: float = 0
    labelled: int = 0
    right_before: float = 0
    right_after: float = 0

    def __post_init__(self) -> None:
        self.tallies = list(map(Tally, self.outputs))

    @property
    def classifies(self) -> bool:
        """Say whether the first output is a score for each class."""
        sizes = self.outputs[0]["shape"]
        flat = len(sizes) >= 2 and sizes[1] > 1 and all(size == 1 for size in sizes[2:])
        return flat and measure_name(self.outputs[0]) == "cosine"

    def add(self, expected: Sequence[Any], found: Sequence[Any], label: int | None = None) -> None:
        self.samples += 1
        for tally, a, b in zip(self.tallies, expected, found, strict=True):
            tally.add(a, b)
        if self.classifies:
            before, after = expected[0].argmax(1), found[0].argmax(1)
            self.same_class += float((before == after).mean())
            rows = expected[0].reshape(expected[0].shape[:2]).astype("float64")
            best, picked = rows.max(1), rows[range(len(rows)), after.ravel()]
            self.clear_changes += float((best - picked > _NEAR_TIE * (best - rows.mean(1))).mean())
            if label is not None:
                self.labelled += 1
                self.right_before += float((before == label).mean())
                self.right_after += float((after == label).mean())

    @property
    def loss(self) -> float:
        return sum(1 - tally.worst().score for tally in self.tallies)

    @property
    def top1_agreement(self) -> float:
        return 100 * self.same_class / self.samples

    @property
    def top1_drop(self) -> float:
        return 100 * (self.right_before - self.right_after) / self.labelled

    def summary(self) -> str:
        named = len(self.outputs) > 1
        parts = []
        for tally in self.tallies:
            whole, *others = (measure for measure in tally.measures() if measure.scored)
            parts.append(whole.text if named else f"{measure_name(tally.output)} {whole.score:.5f}")
            parts += [min(others, key=lambda measure: measure.score).text] if others else []
        if self.classifies:
            parts.append(f"top-1 agreement {self.top1_agreement:.1f}%")
        if self.labelled:
            before, after = (100 * right / self.labelled for right in (self.right_before, self.right_after))
            parts.append(f"top-1 {after:.1f}% against {before:.1f}%")
        return ", ".join(parts)

    def shortfalls(
        self, limits: Limits, precision: str, margin: float = 1, noise: Scores | None = None
    ) -> list[str]:
        """Return the limits that are missed. A margin above 1 counts each output's loss as that much more.

        `noise` is the reference's agreement with itself. Default limits ask no more than it can give.
        """
        refuse_unknown_outputs(limits, self.outputs)
        missed = []
        for position, tally in enumerate(self.tallies):
            least, worst = least_allowed(limits, precision, tally.output), tally.worst()
            if noise and stated_limit(limits, tally.output) is None:
                least = min(least, 1 - _NOISE_MARGIN * (1 - noise.tallies[position].worst().score))
            if 1 - (1 - worst.score) * margin < least - 1e-9:
                missed.append(worst.shortfall(least))
        agreement, changed = limits.min_top1_agreement, 100 * self.clear_changes / self.samples
        if self.classifies and self.top1_agreement < (agreement or 0):
            missed.append(f"top-1 agreement {self.top1_agreement:.1f}% is below {agreement:g}%")
        by_default = agreement is None and self.takes_photos and self.samples >= _SAMPLES_FOR_A_SHARE
        if by_default and changed > _MAX_CLEAR_CHANGES:
            missed.append(
                f"top-1 changes to a class that was not a near tie on {changed:.1f}% of the samples"
            )
        if self.labelled and self.top1_drop > limits.max_top1_drop + 1e-9:
            missed.append(f"top-1 drops by {self.top1_drop:.1f} points, more than {limits.max_top1_drop:g}")
        return missed


def refuse_unknown_outputs(limits: Limits, outputs: Sequence[Output]) -> None:
    names = [output["name"] for output in outputs]
    for name in limits.outputs:
        if name not in names:
            raise UserError(
                f"'accuracy.outputs' names '{name}', which is not an output", suggest(name, names)
            )


def empty_scores(inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Output]) -> Scores:
    return Scores(outputs=outputs, takes_photos=any("image" in item for item in inputs))


class Labels:
    """The true class of each sample, from lines of a file name and a class number."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.classes: dict[str, int] = {}
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if file else []
        for number, line in enumerate(lines, 1):
            words = line.strip().rsplit(None, 1)
            if file and words and not (len(words) == 2 and words[1].isdecimal() and len(words[1]) < 10):
                raise UserError(
                    "this line has no class number", "write: photo.jpg 281", Place(shown(file), number)
                )
            if words:
                self.classes[words[0]] = int(words[1])

    def of(self, sample: str) -> int | None:
        if not self.file:
            return None
        found = self.classes.get(sample, self.classes.get(sample.rpartition("/")[2]))
        if found is None:
            raise UserError(
                f"there is no label for {sample}", f"add a line: {sample} CLASS", shown(self.file)
            )
        return found
