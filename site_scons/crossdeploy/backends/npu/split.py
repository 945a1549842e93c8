"""The step that takes a model through a vendor's compiler: once for each of its parts and sizes.

Samples pass through the parts in turn. Calibration sees what the float graph computes. Trials see what the
board would: the simulator's answers, and those of our kernels.
"""

from __future__ import annotations

import functools
import itertools
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from crossdeploy.backends.npu.placement import placement_name
from crossdeploy.backends.split.assembly import Assembler, ModelPart
from crossdeploy.backends.split.placement import is_whole
from crossdeploy.core.child import find_function
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.accuracy.preprocess import PHOTO_SUFFIXES
from crossdeploy.model.onnx.runtime import open_session, reason
from crossdeploy.model.precision.plan import SampleSet
from crossdeploy.model.precision.samples import Samples
from crossdeploy.model.sample_inputs import repeated
from crossdeploy.model.user_code import local_imports

Arrays = Sequence[np.ndarray]


class SampleTensors:
    """One sample's tensors by name, kept on the disk."""

    def __init__(self, folder: Path, inputs: Sequence[Mapping[str, Any]], arrays: Arrays) -> None:
        self._folder, self._files = folder, dict[str, Path]()
        self._folder.mkdir(parents=True)
        self.put(inputs, arrays)

    def put(self, tensors: Sequence[Mapping[str, Any]], arrays: Arrays) -> None:
        for tensor, array in zip(tensors, arrays, strict=True):
            np.save(self._files.setdefault(tensor["name"], self._folder / f"{len(self._files)}.npy"), array)

    def get(self, names: Sequence[str]) -> list[np.ndarray]:
        return [np.load(self._files[name]) for name in names]

    def archive(self, names: Sequence[str]) -> Path:
        with zipfile.ZipFile(self._folder / "inputs.npz", "w") as archive:
            for name in names:
                archive.write(self._files[name], f"{name}.npy")
        return self._folder / "inputs.npz"


def compile_model(
    out: Path,
    *,
    converter: str,
    converter_code: str,
    order: Mapping[str, Any],
    splits: Sequence[Path],
    size_trials: Path | None,
    for_the_cpu: Mapping[str, Any],
    **for_the_vendor: Any,
) -> list[Path]:
    """`converter` names the vendor's function, and `converter_code` only goes into the step's signature."""
    convert = functools.partial(find_function(converter), **for_the_vendor)
    if is_whole(splits):
        return convert(out, order=order) or []
    assembler, wide = Assembler(out, splits, order["facts"]), []
    (out / "shipped").mkdir()
    for split, parts in zip(assembler.splits, assembler.parts, strict=True):
        with tempfile.TemporaryDirectory(dir=out) as scratch:
            folder, inputs = Path(scratch), split["inputs"]
            frames = [
                SampleTensors(folder / f"frames/{number}", inputs, arrays)
                for number, arrays in enumerate(_calibration(order, inputs))
            ]
            trials = {
                trial: SampleTensors(folder / "trials" / trial, inputs, arrays)
                for trial, arrays in _trials(order, size_trials)
                if _fits(arrays, inputs)
            }
            for part in parts:
                if part.on_cpu:
                    _run_on_cpu(assembler, part, order["facts"], for_the_cpu, list(trials.values()))
                else:
                    made = folder / str(part.number)
                    wide += _run_on_npu(convert, made, part, order, frames, list(trials.values()))
                    _ship(made / "shipped", out / "shipped", order["facts"]["name"], part.number)
                if frames and not all(later.on_cpu for later in parts if later.number > part.number):
                    _run_in_float(part, frames)
            for trial, tensors in trials.items():
                save_arrays(out / "simulated" / trial, tensors.get(split["results"]))
    assembler.finish(read_json(order["inputs"]), wide_layers=list(dict.fromkeys(wide)))
    return local_imports()


def _fits(arrays: Arrays, inputs: Sequence[Mapping[str, Any]]) -> bool:
    return [list(array.shape) for array in arrays] == [item["shape"] for item in inputs]


def _trials(order: Mapping[str, Any], size_trials: Path | None) -> Iterator[tuple[str, Arrays]]:
    yield "sample", load_arrays(order["sample"])
    for folder in sorted(filter(Path.is_dir, size_trials.iterdir())) if size_trials else ():
        yield f"sizes/{folder.name}", load_arrays(folder)
    held_out = Samples(order["held_out"], read_json(order["inputs"])) if order["held_out"] else ()
    yield from zip(map(str, itertools.count()), (sample.inputs for sample in held_out), strict=False)


def _calibration(order: Mapping[str, Any], fixed: Sequence[Mapping[str, Any]]) -> Iterator[Arrays]:
    """Photos are fitted to the size. If no array has it, the others are cut short or repeated."""
    if not (source := order["calibration"]):
        return
    inputs = read_json(order["inputs"])
    if all(file.suffix.lower() in PHOTO_SUFFIXES for file in source.files):
        inputs = [item | {"shape": at_size["shape"]} for item, at_size in zip(inputs, fixed, strict=True)]
    samples = Samples(source, inputs)
    some_fit = any(_fits(sample.inputs, fixed) for sample in samples)
    for sample in samples:
        if not some_fit or _fits(sample.inputs, fixed):
            yield [repeated(array, item["shape"]) for array, item in zip(sample.inputs, fixed, strict=True)]


def _names(tensors: Sequence[Mapping[str, Any]]) -> list[str]:
    return [tensor["name"] for tensor in tensors]


def _run_on_cpu(
    assembler: Assembler,
    part: ModelPart,
    facts: Mapping[str, Any],
    settings: Mapping[str, Any],
    trials: Sequence[SampleTensors],
) -> None:
    from crossdeploy.backends.cpu.in_process import compile_here  # loads TVM, which takes seconds

    assembler.compile_cpu_part(part, **settings)
    run, outputs = compile_here(facts["name"], part.graph, settings["converters"], settings["passes"])
    for tensors in trials:
        tensors.put(outputs, run(tensors.get(_names(part.facts["inputs"]))))


def _run_on_npu(
    convert: Callable[..., object],
    folder: Path,
    part: ModelPart,
    order: Mapping[str, Any],
    frames: Sequence[SampleTensors],
    trials: Sequence[SampleTensors],
) -> list[str]:
    """Compile the part and simulate the trials. Return the layers that were given 16 bits."""
    names = _names(part.facts["inputs"])

    def sample_set(samples: Sequence[SampleTensors]) -> SampleSet | None:
        files = tuple(tensors.archive(names) for tensors in samples)
        return SampleSet(files=files, limit=len(files), folder=folder.parent) if files else None

    save_arrays(folder / "sample", trials[0].get(names))
    write_json(folder / "inputs.json", part.facts["inputs"])
    own = {
        "facts": {**order["facts"], "name": f"{order['facts']['name']}.{part.number}"},
        "prepared": part.graph,
        "whole": order["prepared"],
        "inputs": folder / "inputs.json",
        "sample": folder / "sample",
        "calibration": sample_set(frames),
        "held_out": sample_set(trials[1:]),
    }
    convert(folder, order={**order, **own})
    described = read_json(folder / "objects/description.json")
    part.facts.update(outputs=described["outputs"], engine=described["engine"])
    for trial, tensors in zip(["sample", *map(str, range(len(trials) - 1))], trials, strict=True):
        tensors.put(described["outputs"], load_arrays(folder / "simulated" / trial))
    return list(described["wide_layers"])


def _ship(made: Path, shipped: Path, name: str, number: int) -> None:
    """What a vendor's own runtime leaves to the CPU is listed in one file, for all the parts."""
    own, merged = made / placement_name(f"{name}.{number}"), shipped / placement_name(name)
    if own.exists():
        write_json(merged, (read_json(merged) if merged.exists() else []) + read_json(own))
        own.unlink()
    for file in made.iterdir():
        shutil.move(file, shipped)


def _run_in_float(part: ModelPart, frames: Sequence[SampleTensors]) -> None:
    names = _names(part.facts["inputs"])
    try:
        session = open_session(onnx.load(part.graph))
        for tensors in frames:
            tensors.put(
                part.facts["outputs"], session.run(None, dict(zip(names, tensors.get(names), strict=True)))
            )
    except Exception as error:
        first = part.facts["layers"][0]
        cause = f"ONNX Runtime cannot calibrate the part that starts at '{first}': {reason(error)}"
        raise UserError(cause, "end the model before that layer with 'outputs', or use backend=cpu") from None
