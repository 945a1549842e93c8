"""The steps that compile a model for a GPU. Its parts and sizes are functions of one module."""

from __future__ import annotations

import dataclasses
import functools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import tvm

from crossdeploy.backends.split.assembly import Assembler, ModelPart
from crossdeploy.backends.split.placement import is_whole
from crossdeploy.compiler.codegen.library import KernelCall
from crossdeploy.compiler.codegen.llvm import cpu_features, llvm_target
from crossdeploy.compiler.codegen.timing import CLOCK
from crossdeploy.compiler.cpu import timed as cpu_timed
from crossdeploy.compiler.frontend.loading import StageHook, stage_writer, to_relax
from crossdeploy.compiler.gpu import steps
from crossdeploy.compiler.gpu.joining import function_name
from crossdeploy.compiler.tuning.records import Picks, Scope
from crossdeploy.core.files import read_json, write_json
from crossdeploy.model.onnx.writing import write_model
from crossdeploy.model.precision.half import to_half
from crossdeploy.model.precision.layers import pinned_layers
from crossdeploy.model.user_code import local_imports

_FOR_THE_CPU = ("cpu", "converters", "passes")


def compile_model(
    out: Path, *, splits: Sequence[Path], keep_float: Sequence[str], **given: Any
) -> list[Path]:
    """`given` is what a model of one part is compiled with."""
    if is_whole(splits):
        return steps.compile_model(out, **given)
    facts, host = given["facts"], llvm_target(given["cpu"])
    assembler, on_stage = (
        Assembler(out, splits, facts),
        stage_writer(out / "ir" if given["dump_ir"] else None),
    )
    picks = Picks.recorded(given["tuning"], Scope(given["gpu"].scope, facts["precision"]))
    modules = _gpu_modules(assembler, facts["precision"], keep_float, given, on_stage)
    compiled = steps.build(facts["name"], modules, given["gpu"], host, on_stage, choose=picks)
    compiled.export(assembler.objects, given["tools"])
    steps.keep_sources(out, compiled, given["dump_ir"])
    for part in assembler.all_parts():
        if part.on_cpu:
            assembler.compile_cpu_part(part, **{key: given[key] for key in _FOR_THE_CPU})
    processor = {"name": str(host.attrs["mcpu"]), "features": cpu_features(host)}
    assembler.finish(read_json(given["inputs"]), cpu=processor)
    return local_imports() + picks.report()


def compile_timed(
    out: Path,
    *,
    splits: Sequence[Path],
    keep_float: Sequence[str],
    shapes: Sequence[Any],
    objects: Path,
    cpu_variant: str = "",
    **given: Any,
) -> None:
    """The model for inputs of these shapes alone, with one more output for each part: its calls' times."""
    if is_whole(splits):
        steps.compile_timed(out, **given)
        return
    facts = read_json(objects / "description.json")
    folder, ordinary = next(
        (folder, split)
        for folder, split in zip(splits, facts["splits"], strict=True)
        if [item["shape"] for item in split["inputs"]] == list(shapes)
    )
    assembler, picks = Assembler(out, [folder], facts), Picks(given["tilings"])
    modules = _gpu_modules(assembler, facts["precision"], keep_float, given, stage_writer(None))
    timed: list[list[KernelCall]] = []
    host = llvm_target(given["cpu"])
    compiled = steps.build(facts["name"], modules, given["gpu"], host, choose=picks, timed=timed)
    compiled.export(assembler.objects, given["tools"])
    calls: list[dict[str, Any]] = []

    def time_on_cpu(part: ModelPart, folder: Path) -> None:
        write_json(folder / "ordinary.json", ordinary["parts"][part.number])
        settings = {key: given[key] for key in _FOR_THE_CPU}
        settings["cpu_variant"] = cpu_variant
        cpu_timed.compile_timed(
            folder, model=part.graph, description=folder / "ordinary.json", tilings={}, **settings
        )
        calls.extend(
            call | {"key": "", "backend": "cpu"} for call in read_json(folder / "calls.json")["calls"]
        )

    for part in assembler.all_parts():
        if part.on_cpu:
            assembler.add_cpu_part(part, functools.partial(time_on_cpu, part))
        else:
            own = timed.pop(0)
            part.facts["outputs"].append({"shape": [len(own)], "dtype": "float64"})
            calls.extend(dataclasses.asdict(call) | {"backend": facts["backend"]} for call in own)
        part.facts["outputs"][-1]["name"] = f"{CLOCK}.{part.number}"
        assembler.splits[0]["results"].append(f"{CLOCK}.{part.number}")
    assembler.finish(assembler.splits[0]["inputs"])
    write_json(out / "calls.json", {"calls": calls, "tilings": picks.offered})


def _gpu_modules(
    assembler: Assembler,
    precision: str,
    keep_float: Sequence[str],
    given: Mapping[str, Any],
    on_stage: StageHook,
) -> list[tvm.IRModule]:
    """Import each of the GPU's parts, and note its function and its outputs."""
    wide = pinned_layers(onnx.load(given["model"]), keep_float) if precision == "fp16" else set()
    modules: list[tvm.IRModule] = []
    for part in (part for part in assembler.all_parts() if not part.on_cpu):
        with tempfile.TemporaryDirectory(dir=assembler.objects) as scratch:
            graph = part.graph
            if precision == "fp16":
                graph = Path(scratch, "half.onnx")
                write_model(to_half(onnx.load(part.graph), wide), graph)
            module, outputs = to_relax(graph, given["converters"], given["passes"], on_stage)
        part.facts.update(function=function_name(len(modules)), outputs=outputs)
        modules.append(module)
    return modules
