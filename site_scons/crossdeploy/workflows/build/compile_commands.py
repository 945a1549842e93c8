"""compile_commands.json, for editors and linters: every unit that is compiled for a board."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from crossdeploy.core.files import read_json_or_none, write_json
from crossdeploy.core.steps import Step
from crossdeploy.native.commands import Word, spell
from crossdeploy.native.compiler import Compiler
from crossdeploy.native.packages import work_folder
from crossdeploy.native.products import COMPILE_OWN_UNIT
from crossdeploy.workflows.build.plan import BundlePlan


def write_compile_commands(plans: Sequence[BundlePlan], build_dir: Path) -> None:
    entries: list[dict[str, Any]] = []
    for runtime in {plan.runtime.folder: plan.runtime for plan in plans}.values():
        entries += (_entry(unit, runtime.recipe.compiler) for unit in runtime.units)
    for plan in plans:
        linked = (need for product in plan.products.values() for need in product.step.needs)
        entries += (_entry(unit, plan.compiler) for unit in linked if unit.function == COMPILE_OWN_UNIT)
    for package in {step.folder: step for plan in plans for step in plan.packages}.values():
        entries += read_json_or_none(work_folder(package) / "compile_commands.json") or []
    path = build_dir / "compile_commands.json"
    if read_json_or_none(path) != entries:
        write_json(path, entries)


def _entry(unit: Step, compiler: Compiler) -> dict[str, Any]:
    words = [spell(word) for word in cast(list[Word], unit.arguments["words"])]
    source = words[words.index("-c") + 1]
    arguments = [str(compiler.unit_wrapper(Path(source))), *words]
    return {"directory": str(unit.folder.parent), "file": source, "arguments": arguments}
