"""Measures what a precision costs a language model, on the user's tokens or else on text that it writes."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crossdeploy.config.model import Limits, Signature
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.core.locations import shown
from crossdeploy.model.accuracy.language_model import LanguageModel
from crossdeploy.model.accuracy.metrics import cosine
from crossdeploy.model.accuracy.reference import Original
from crossdeploy.model.onnx.reading import read_prepared
from crossdeploy.model.onnx.runtime import open_session, reason
from crossdeploy.model.onnx.state import state_of

MOST_TOKENS = 1024
_OWN_TOKENS = 96
_MAX_INCREASE, _USUAL_MAX_INCREASE = {"int4-weights": 60.0, "int8": 30.0, "mixed": 30.0}, 5.0  # percent
# A model that has learnt nothing keeps its perplexity however wrong its scores are.
_LEAST_ALIKE = 0.8
Scored = tuple[np.ndarray, list[int]]  # the original's scores after each token of a passage, and the passage


def measure(
    *,
    original: Path,
    side_files: Mapping[str, Path],
    signature: Signature,
    graph: Path,
    inputs: Path,
    precision: str,
    limits: Limits,
    tokens: Path | None,
    source: str,
) -> dict[str, Any] | None:
    """Return what `judge` takes; or nothing, if it is no language model and was given no tokens."""
    described, state = read_json(inputs), state_of(read_prepared(graph))
    try:
        whole = dataclasses.replace(signature, last_position=())
        reference = LanguageModel(Original(original, side_files, whole).session, described, state)
        vocabulary = _vocabulary(reference)
    except Exception as error:
        if not tokens:
            return None
        cause = f"perplexity cannot be measured on this model: {reason(error)}"
        raise UserError(cause, "remove 'text' and 'tokens' under 'accuracy'", shown(signature.file)) from None
    given = _read_tokens(tokens, vocabulary, source) if tokens else None
    passages = _passages(reference, given) if given else [_own_passage(reference, vocabulary)]
    reduced, rows = LanguageModel(open_session(graph), described, state), []
    for expected, passage in passages:
        reduced.restart()
        for before, after, following in zip(expected, reduced.read(passage[:-1]), passage[1:], strict=True):
            losses = (_loss(scores, following if given else before) for scores in (before, after))
            rows.append([*losses, cosine(before - before.mean(), after - after.mean())])
    where = f"{len(rows):,} tokens " + (f"of {source}" if given else "that the original wrote")
    how = f"on {where}, with the {precision} graph in ONNX Runtime"
    return _verdict(np.mean(rows, 0).tolist(), precision, limits) | {"how": how}


def _verdict(means: Sequence[float], precision: str, limits: Limits) -> dict[str, Any]:
    (before, after, alike), most = means, limits.max_perplexity_increase
    most = _MAX_INCREASE.get(precision, _USUAL_MAX_INCREASE) if most is None else most
    ours, theirs = (math.exp(min(loss, 700)) for loss in (after, before))
    increase, missed = 100 * (ours / theirs - 1), []
    if not increase <= most + 1e-3:
        missed.append(f"perplexity rises by {increase:.3g}%, more than {most:g}%")
    elif alike < _LEAST_ALIKE and limits.max_perplexity_increase is None:
        missed.append(f"the scores of a token have a correlation of {alike:.3f} with the original's")
    return {"summary": f"perplexity {ours:.4g} against {theirs:.4g} ({increase:+.1f}%)", "missed": missed}


def _vocabulary(model: LanguageModel) -> int:
    """Return its size, if no score depends on a later token."""
    firsts = []
    for second in (0, 1):
        model.restart()
        firsts.append(model.read([1, second])[0])
    if not np.allclose(firsts[0], firsts[1], rtol=0, atol=1e-3 * np.abs(firsts[0]).max()):
        raise ValueError("its scores depend on later tokens, so it does not predict the next")
    model.restart()
    model.read([len(firsts[0]) - 1])
    return len(firsts[0])


def _shares(scores: np.ndarray) -> np.ndarray:
    powers = np.exp(scores.astype(np.float64) - scores.max())
    return powers / powers.sum()


def _loss(scores: np.ndarray, following: int | np.ndarray) -> float:
    """Given the original's scores in place of a token, return the mean over all that it might write."""
    logs = np.log(np.maximum(_shares(scores), 1e-300))
    return -float(logs[following] if isinstance(following, int) else _shares(following) @ logs)


def _passages(model: LanguageModel, tokens: Sequence[int]) -> Iterator[Scored]:
    for start in range(0, len(tokens) - 1, length := max(model.context, 2)):
        model.restart()
        passage = list(tokens[start : start + length])
        yield model.read(passage[:-1]), passage


def _own_passage(model: LanguageModel, vocabulary: int) -> Scored:
    random, passage = np.random.default_rng(0), [vocabulary // 40]
    rows: list[np.ndarray] = []
    model.restart()
    while len(rows) < min(_OWN_TOKENS, model.context):
        rows.append(model.read(passage[-1:])[0])
        passage.append(int(random.choice(vocabulary, p=_shares(rows[-1]))))
    return np.stack(rows), passage


def _read_tokens(file: Path, vocabulary: int, source: str) -> list[int]:
    try:
        if file.suffix.lower() == ".npy":
            found = np.load(file).ravel()[:MOST_TOKENS].astype(np.int64, casting="same_kind").tolist()
        else:
            found = list(map(int, re.findall(r"[^\s,\[\]]+", file.read_text(encoding="utf-8-sig"))))
    except (ValueError, TypeError, EOFError, AttributeError):
        fix = "give whole numbers, as text or in a .npy file; or give words as 'accuracy.text'"
        raise UserError("cannot read token numbers from this file", fix, source) from None
    if len(found) < 2:
        raise UserError("perplexity needs at least two tokens", "give a few hundred", source)
    if outside := [token for token in found[:MOST_TOKENS] if not 0 <= token < vocabulary]:
        cause = f"it has the token {outside[0]}, and the model knows only 0 to {vocabulary - 1}"
        raise UserError(cause, "use the model's own tokenizer", source)
    return found[:MOST_TOKENS]
