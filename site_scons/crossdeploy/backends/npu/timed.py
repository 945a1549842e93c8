"""The step that makes a model time its parts, for `scons profile`. Single layers cannot be timed."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crossdeploy.core.files import read_json, write_json

_CLOCK = "crossdeploy.part_times"  # an output that runtime/api/split_model.cc fills


def time_parts(
    out: Path, *, objects: Path, splits: Sequence[Path], shapes: Sequence[Any], **unused: object
) -> None:
    """Keep the compiled parts for inputs of these shapes, and add an output with each one's microseconds."""
    shutil.copytree(objects, out / "objects")
    described = read_json(objects / "description.json")
    if "splits" not in described:
        whole = read_json(splits[0] / "split.json")
        whole["parts"][0] |= {"outputs": [*described["outputs"]], "engine": described.pop("engine")}
        described["splits"] = [whole]
    split = next(each for each in described["splits"] if [i["shape"] for i in each["inputs"]] == list(shapes))
    described["outputs"].append({"name": _CLOCK, "shape": [len(split["parts"])], "dtype": "float64"})
    write_json(out / "objects/description.json", described | {"inputs": split["inputs"], "splits": [split]})
    blank = {"kernel": "part", "key": "", "multiply_adds": 0, "weights": [], "reason": ""}
    calls = [blank | {"layers": part["layers"], "backend": part["backend"]} for part in split["parts"]]
    write_json(out / "calls.json", {"calls": calls, "tilings": {}})
