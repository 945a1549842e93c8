"""Holds a model with open dimensions to the reference at other sizes than its sample's."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossdeploy.core.child import call_in_child
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy.arrays import array_files
from crossdeploy.model.accuracy.criteria import NO_REFERENCE, Agreement, Criteria
from crossdeploy.model.accuracy.input_shapes import sizes_text

Trial = Mapping[str, Any]  # one of the "trials" in trials.json
Runner = Callable[[Sequence[Path], Path], object]  # from input files, to a folder of outputs


@dataclass(frozen=True, kw_only=True)
class SizeTrials:
    inputs: Path  # a folder: trials.json, and each trial's inputs and facts.json under its number
    expected: Path  # a folder: the reference's outputs, under the same numbers
    reduced: Path | None  # the ONNX file at a lower precision
    simulated: Path | None = None  # a folder: a simulator's outputs, under the same numbers

    def judge(
        self,
        criteria: Criteria,
        run: Runner,
        on_sample: Agreement | None,
        affordable: Callable[[Trial], bool],
    ) -> Agreement:
        """Return the first failure; or else the worst pass, with the sizes that were and were not tried."""
        if on_sample and not on_sample.passed:
            return on_sample
        listed, results = read_json(self.inputs / "trials.json"), [on_sample] if on_sample else []
        tried, left_out = [sizes_text(listed["sample"])] * len(results), []
        for number, trial in enumerate(listed["trials"]):
            sizes, expected = sizes_text(trial["sizes"]), self.expected / str(number)
            if (self.expected / NO_REFERENCE).exists() or not expected.exists():
                left_out.append(f"{sizes} (the reference rejects the inputs that were made for it)")
            elif not affordable(trial):
                left_out.append(f"{sizes} (it would take too long to emulate)")
            else:
                sample = self.inputs / str(number)
                rules = dataclasses.replace(
                    criteria,
                    sample=sample,
                    facts=sample / "facts.json",
                    expected=expected,
                    simulated=self.simulated and self.simulated / str(number),
                )
                results.append(self._try(rules, run, sizes))
                if not results[-1].passed:
                    return dataclasses.replace(results[-1], summary=f"at {sizes}, {results[-1].summary}")
                tried.append(sizes)
        worst = min(results, key=lambda result: (result.cosine, -result.largest_error), default=None)
        parts = [f"{worst.summary} at the worst of these sizes: {', '.join(tried)}"] if worst else []
        parts += [f"not tried: {', '.join(left_out)}"] if left_out else []
        return Agreement(
            passed=True,
            summary="; ".join(parts),
            largest_error=max((result.largest_error for result in results), default=0.0),
            cosine=worst.cosine if worst else 1.0,
        )

    def _try(self, rules: Criteria, run: Runner, sizes: str) -> Agreement:
        from crossdeploy.model.accuracy.agreement import judge_outputs

        with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
            outputs = Path(scratch)
            try:
                run(array_files(rules.sample), outputs)
            except Unavailable:
                raise
            except UserError as error:
                raise type(error)(f"at {sizes}, {error.cause}", error.fix, error.place) from None
            result = judge_outputs(rules, outputs)
            if result.passed or not self.reduced:
                return result
            # Made-up inputs at an extreme size say little about a precision, but the code must be right.
            with contextlib.suppress(UserError):
                function = "crossdeploy.model.precision.layers:write_answers"
                call_in_child(function, outputs / "reduced", self.reduced, rules.sample)
                faithful = judge_outputs(dataclasses.replace(rules, expected=outputs / "reduced"), outputs)
                if faithful.passed:
                    summary = f"{faithful.summary} against the {rules.precision} graph"
                    return dataclasses.replace(faithful, summary=summary)
            return result
