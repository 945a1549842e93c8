"""Plans and runs the part of the gate that is for language models."""

from __future__ import annotations

import codecs
import importlib
import sys
from pathlib import Path
from typing import Any

from crossdeploy.config.model import Signature
from crossdeploy.config.source import Source
from crossdeploy.core.child import call_in_child
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Step
from crossdeploy.model.accuracy.criteria import WEIGHT_BITS
from crossdeploy.model.accuracy.language_model import token_input
from crossdeploy.model.job import Job
from crossdeploy.model.sources.plan import fetch
from crossdeploy.workflows.model.plan import ModelPlan

_TOKENIZERS = "tokenizers==0.22.2"
_MOST_TEXT = 1 << 16  # bytes, which hold more tokens than are measured


def plan_perplexity(plan: ModelPlan) -> Built | None:
    """Plan JSON that is null, or as measured.json is."""
    job, model, accuracy, graph = plan.job, plan.model, plan.model.accuracy, plan.reduced.graph
    given = accuracy.tokens or accuracy.text
    # What a vendor's compiler makes of the weights is in no graph of ours.
    if not (given or job.precision in WEIGHT_BITS) or plan.simulation:
        return None
    if accuracy.tokens and accuracy.text:
        raise UserError("'accuracy' has both 'text' and 'tokens'", "remove one", shown(model.file))
    if given and not given.is_file():
        raise UserError(
            f"there is no file {shown(given)}", "check the path under 'accuracy'", shown(model.file)
        )
    step = Step(
        verb="measure",
        subject=f"{model.name}'s perplexity at {job.precision}" + ", if it has one" * (not given),
        folder=job.folder / f"perplexity-{graph.step.folder.name}",
        function="crossdeploy.workflows.model.perplexity:write_perplexity",
        arguments={
            "original": plan.original.onnx,
            "side_files": plan.original.side_files,
            "signature": model.signature,
            "graph": graph,
            "inputs": job.inputs,
            "precision": job.precision,
            "limits": accuracy.limits,
            "tokens": _plan_tokens(job, accuracy.text) if accuracy.text else accuracy.tokens,
            "source": given.name if given else "",
        },
        after=(plan.checked,),
    )
    return step / "measured.json"


def _plan_tokens(job: Job, text: Path) -> Built:
    model, tokenizer = job.model, job.model.accuracy.tokenizer
    beside = model.source.path.with_name("tokenizer.json") if model.source and model.source.path else None
    if not (tokenizer or (beside and beside.is_file())):
        fix = "name the model's tokenizer.json as 'accuracy.tokenizer', or give 'tokens' in place of 'text'"
        raise UserError(
            "'accuracy.text' needs a tokenizer, and none is beside the model", fix, shown(model.file)
        )
    step = Step(
        verb="tokenise",
        subject=text.name,
        folder=job.folder / "tokens",
        function="crossdeploy.workflows.model.perplexity:write_tokens",
        arguments={
            "library": job.store.folder(Source(pip=_TOKENIZERS), "tokenizers"),
            "tokenizer": fetch(tokenizer or Source(path=beside), f"model {model.name} tokenizer", job.store),
            "text": text,
        },
        in_child=True,
    )
    return step / "tokens.json"


def write_tokens(out: Path, *, library: Path, tokenizer: Path, text: Path) -> None:
    with text.open("rb") as file:
        data = file.read(_MOST_TEXT)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        words = codecs.getincrementaldecoder("utf-16" if wide else "utf-8-sig")().decode(data)
    except UnicodeError:
        raise UserError("this is not UTF-8 text", "save it as UTF-8", shown(text)) from None
    sys.path.insert(0, str(library))
    try:
        reader = importlib.import_module("tokenizers").Tokenizer.from_file(str(tokenizer))
    except Exception as error:  # it raises nothing narrower
        fix = "give the model's tokenizer.json"
        raise UserError(f"cannot read this as a tokenizer: {error}", fix, shown(tokenizer)) from None
    reader.no_truncation()
    reader.no_padding()
    write_json(out / "tokens.json", reader.encode(words.replace("\r\n", "\n")).ids)


def write_perplexity(
    out: Path, *, inputs: Path, tokens: Path | None, signature: Signature, **others: Any
) -> None:
    measured = None
    if token_input(read_json(inputs)):
        function = "crossdeploy.model.accuracy.perplexity:measure"
        measured = call_in_child(function, inputs=inputs, tokens=tokens, signature=signature, **others)
    elif tokens:
        raise UserError(
            "perplexity needs a model that takes only tokens, a mask, positions and a cache",
            "name its cache under 'state', or remove 'text' and 'tokens' under 'accuracy'",
            shown(signature.file),
        )
    write_json(out / "measured.json", measured)
