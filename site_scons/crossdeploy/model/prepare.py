"""The step that makes the prepared ONNX file, the description of its inputs, and the sample."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from crossdeploy.config.model import Input, Signature
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import write_json
from crossdeploy.core.locations import shown
from crossdeploy.model.accuracy.arrays import save_arrays
from crossdeploy.model.accuracy.preprocess import resolve_image
from crossdeploy.model.onnx import blocks
from crossdeploy.model.onnx.census import census_of_original, census_of_prepared, typical_shapes
from crossdeploy.model.onnx.identity import set_identity
from crossdeploy.model.onnx.open_sizes import OpenSizes
from crossdeploy.model.onnx.reading import read_model
from crossdeploy.model.onnx.signature import apply_signature
from crossdeploy.model.onnx.simplify import simplify
from crossdeploy.model.onnx.state import note_state, state_of
from crossdeploy.model.onnx.values import is_plain
from crossdeploy.model.onnx.writing import digest_of, write_model
from crossdeploy.model.sample_inputs import SampleInputs
from crossdeploy.model.step_sizes import StepSizes, refuse_misfits, switch_of
from crossdeploy.model.trial_sizes import Steps, choose_trials, count_work, one_step


def prepare(
    out: Path,
    *,
    name: str,
    original: Path,
    side_files: Mapping[str, Path],
    signature: Signature,
    custom: Collection[str],
    labels: Path | None,
    compiled_at: Sequence[Mapping[str, int]] = (),
) -> list[Path]:
    model, also_read = read_model(original, side_files)
    own_inputs = {item.name for item in model.graph.input}
    open_axes, shapes = apply_signature(model, signature), typical_shapes(model)
    inputs, state = [], state_of(model)
    for position, item in enumerate(model.graph.input[: len(model.graph.input) - len(state)]):
        given = signature.inputs.get(item.name, Input())
        inputs.append(_describe(item, shapes[item.name], open_axes.get(item.name), position, given))
        inputs[-1] |= {} if item.name in own_inputs else {"inner": True}
    samples = SampleInputs(inputs, signature, state)
    (out / "extras").mkdir()
    if labels:
        (out / "extras" / f"{name}.labels.txt").write_text(
            "\n".join(_labels(labels)) + "\n", encoding="utf-8"
        )
    facts = census_of_original(model)
    model = simplify(model, shown(signature.file), custom)
    steps: Steps = one_step
    if state:
        note_state(model, state)
        steps = _plan_steps(model, inputs, samples, signature)
    sample = steps(samples.sizes)
    save_arrays(out / "extras" / f"{name}.sample", samples.in_steps(sample))
    write_json(out / "inputs.json", inputs)
    if (OpenSizes.of(model).symbols or _has_new_forms(model, facts["operators"])) and not open_axes:
        set_identity(model, _digest_without_symbols(original, side_files, signature, custom))
    facts |= census_of_prepared(model) | {"elements": _elements(model)}
    if state:
        work = count_work(model, [*inputs, *state], sample)
        facts |= {"state": state, "sample_steps": len(sample), "sample_work": work}
    write_json(out / "facts.json", facts)
    if signature.open_names():
        trials = choose_trials(model, [*inputs, *state], sample[-1], compiled_at, steps)
        (out / "sizes").mkdir()
        write_json(out / "sizes" / "trials.json", {"sample": sample[-1], "trials": trials})
        for number, trial in enumerate(trials):
            save_arrays(out / "sizes" / str(number), samples.in_steps(trial["steps"]))
            write_json(out / "sizes" / str(number) / "facts.json", facts | trial)
    write_model(model, out / "model.onnx")
    return also_read


def _plan_steps(
    model: onnx.ModelProto, inputs: list[dict[str, Any]], samples: SampleInputs, signature: Signature
) -> Steps:
    refuse_misfits(model, signature.places.get("state"))
    steps, samples.switch = StepSizes(model, inputs), switch_of(model)
    if inputs and not steps.growing:
        inputs[0]["streams"] = True
    for name in sorted(steps.growing):
        if getattr(signature.dims[name], "least", 0) == 1:
            terminal.warn(f"the state starts with one row of zeros; for none, give '{name}' 'min: 0'")
    return steps


def _has_new_forms(model: onnx.ModelProto, original_operators: Collection[str]) -> bool:
    """Whether it keeps integer operators that the form which stored ranges know has in float."""
    own = {f"{blocks.DOMAIN}.{name}" for name in (blocks.PRODUCT, blocks.LOOKUP)}
    kept = any(node.op_type in (blocks.PRODUCT, blocks.LOOKUP, "ConvInteger") for node in model.graph.node)
    return kept and own.isdisjoint(original_operators)


def _digest_without_symbols(
    original: Path, side_files: Mapping[str, Path], signature: Signature, custom: Collection[str]
) -> str:
    """Stored ranges know a model with fixed inputs by the digest of this form of it."""
    model, _ = read_model(original, side_files)
    apply_signature(model, signature)
    model = simplify(model, shown(signature.file), custom, symbolic=False)
    return digest_of(model)


def _elements(model: onnx.ModelProto) -> int:
    """Count the values that one run computes."""
    shapes = typical_shapes(model)
    return sum(math.prod(shapes[item.name]) for item in (*model.graph.value_info, *model.graph.output))


def _describe(
    item: onnx.ValueInfoProto, shape: list[int], dims: list[Any] | None, position: int, given: Input
) -> dict[str, Any]:
    tensor = item.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if not is_plain(dtype):
        cause = f"input '{item.name}' is {dtype.name}, which a bundle cannot take"
        raise UserError(cause, "export the model with float32, float16 or integer inputs", given.place)
    description: dict[str, Any] = {
        "name": item.name,
        "position": position,
        "shape": shape,
        "dtype": dtype.name,
    }
    if given.image is not None:
        description["image"] = resolve_image(given.image, item.name, shape, dtype.name, given.place)
        if dims and dims[description["image"]["layout"].index("c")]:
            cause = f"input '{item.name}' takes photos, so its number of channels cannot be open"
            raise UserError(cause, "write 1 or 3 for that axis in its 'shape'", given.place)
    return description | ({"dims": dims} if dims else {})


def _labels(file: Path) -> list[str]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix.lower() != ".json":
            return text.splitlines()
        names = json.loads(text)
        if isinstance(names, dict):
            names = names.get("id2label", names)
            names = [names[str(index)] for index in range(len(names))]
        return [" ".join(name.split()) for name in names]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        fix = "give UTF-8 text with one name on each line, a JSON list of names, or JSON with 'id2label'"
        raise UserError("cannot read class names from this file", fix, shown(file)) from None
