"""What a compiled model's outputs are held to, and the result. Nothing heavy is imported here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from crossdeploy.config.model import Limits, Signature
from crossdeploy.core.errors import Unavailable
from crossdeploy.core.files import read_json_or_none

# The reference's folder holds this in place of outputs, if it could give none.
NO_REFERENCE = "problem.json"
# The precisions that round weights alone.
WEIGHT_BITS = {"int8-weights": 8, "int4-weights": 4}


@dataclass(frozen=True, kw_only=True)
class Criteria:
    precision: str
    limits: Limits
    description: Path  # JSON, of the compiled model
    facts: Path  # JSON, of the prepared graph
    sample: Path  # a folder of inputs
    expected: Path  # a folder: the reference's outputs for those
    simulated: Path | None  # a folder: what the model should give at its precision
    reference: str  # its name, for people
    original: Path
    side_files: Mapping[str, Path]
    signature: Signature
    perplexity: Path | None = None  # JSON, which is null unless it is a language model

    def no_reference(self) -> Unavailable | None:
        """Return why there is nothing to compare with."""
        problem = read_json_or_none(self.expected / NO_REFERENCE)
        return Unavailable(**problem) if problem else None


@dataclass(frozen=True, kw_only=True)
class Agreement:
    passed: bool
    summary: str
    largest_error: float  # over the elements that are finite on both sides
    cosine: float  # of the output that agrees least


def worst_variant(first: Agreement, variants: Mapping[str, Agreement]) -> Agreement:
    """Of the results for a CPU and for its variants, return the first failure, or else the worst."""
    for name, result in variants.items():
        if first.passed and not result.passed:
            return replace(result, summary=f"in the variant for {name}, {result.summary}")
    results = (first, *variants.values())
    return min(results, key=lambda result: (result.passed, result.cosine, -result.largest_error))
