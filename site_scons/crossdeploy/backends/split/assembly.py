"""Gathers the compiled parts of a model: their object files, and the description that the runtime follows."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossdeploy.core.files import read_json, write_json
from crossdeploy.native.symbol_prefix import prefix_symbols


@dataclass(frozen=True, kw_only=True)
class ModelPart:
    number: int  # among the parts of all sizes
    graph: Path
    facts: dict[str, Any]  # its entry in the description, which compiling it completes

    @property
    def on_cpu(self) -> bool:
        return bool(self.facts["backend"] == "cpu")


class Assembler:
    def __init__(self, out: Path, splits: Sequence[Path], facts: Mapping[str, Any]) -> None:
        self.objects, self._facts = out / "objects", facts
        self.objects.mkdir(exist_ok=True)
        self.splits = [read_json(folder / "split.json") for folder in splits]
        self.parts: list[list[ModelPart]] = []  # for each size
        for folder, split in zip(splits, self.splits, strict=True):
            first = sum(map(len, self.parts))
            self.parts.append(
                [
                    ModelPart(number=first + at, graph=folder / f"{at}.onnx", facts=part)
                    for at, part in enumerate(split["parts"])
                ]
            )

    def all_parts(self) -> Iterator[ModelPart]:
        return (part for parts in self.parts for part in parts)

    def add_cpu_part(self, part: ModelPart, compile_into: Callable[[Path], object]) -> None:
        """`compile_into` leaves objects/ in a folder, where it finds the part's inputs.json."""
        with tempfile.TemporaryDirectory(dir=self.objects) as scratch:
            folder, prefix = Path(scratch), f"part{part.number}_"
            write_json(folder / "inputs.json", part.facts["inputs"])
            compile_into(folder)
            objects = sorted((folder / "objects").glob("*.o"))
            prefix_symbols(objects, prefix)
            for file in objects:
                shutil.move(file, self.objects / f"{prefix}{file.name}")
            described = read_json(folder / "objects/description.json")
        kept = ("cpu", "cpu_variants", "outputs", "random")
        part.facts.update({key: described[key] for key in kept if key in described})
        part.facts["symbol_prefix"] = prefix

    def compile_cpu_part(self, part: ModelPart, **settings: Any) -> None:
        """`settings` are the board's `cpu`, and the model file's `converters` and `passes`."""
        from crossdeploy.backends.cpu.compiler import compile_model  # loads TVM, which takes seconds

        facts = {**self._facts, "precision": "fp32"}
        self.add_cpu_part(
            part,
            lambda folder: compile_model(
                folder, model=part.graph, inputs=folder / "inputs.json", facts=facts, dump_ir="", **settings
            ),
        )

    def finish(self, inputs: Sequence[Any], **more: object) -> None:
        """Write the description. Each part must have been given its `outputs`."""
        at_each_size = [_results(split) for split in self.splits]
        outputs = [_merged(position, same) for position, same in enumerate(zip(*at_each_size, strict=True))]
        described = {**self._facts, **more, "inputs": inputs, "outputs": outputs, "splits": self.splits}
        if any(part.facts.get("random") for part in self.all_parts()):
            described["random"] = True
        if varied := [part.facts for part in self.all_parts() if "cpu_variants" in part.facts]:
            # The model has code of its own for a variant if any part has.
            in_each_part = zip(*(facts["cpu_variants"] for facts in varied), strict=True)
            variants = [max(same, key=lambda x: x["module"]) for same in in_each_part]
            # The runtime looks for a variant that is asked for at every level of the description.
            for level in (described, *self.splits):
                level.update(cpu=varied[0]["cpu"], cpu_variants=variants)
        write_json(self.objects / "description.json", described)


def _results(split: dict[str, Any]) -> list[Mapping[str, Any]]:
    made = {output["name"]: output for part in split["parts"] for output in part["outputs"]}
    return [made[name] for name in split.pop("results")]


def _merged(position: int, at_each_size: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    axes = list(zip(*(output["shape"] for output in at_each_size), strict=True))
    shape = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in axes]
    merged = {**at_each_size[0], "position": position, "shape": shape}
    if len(at_each_size) > 1:
        merged["data_axes"] = [axis for axis, sizes in enumerate(axes) if -1 in sizes]
    return merged
