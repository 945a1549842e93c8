"""What `scons inspect` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from crossdeploy.backends.split.placement import at_sizes, is_divided, placement_lines, refuse_too_little
from crossdeploy.config.board import Board
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json
from crossdeploy.core.locations import shown
from crossdeploy.model.accuracy.input_shapes import open_dimensions, range_text, shape_text
from crossdeploy.model.operators import read_verdicts, refuse_unsupported
from crossdeploy.workflows.model.plan import ModelPlan


def inspection(plan: ModelPlan, board: Board) -> tuple[str, bool]:
    """Return the report, and whether the model can be built for the back end."""
    model, facts, verdicts = plan.model, read_json(plan.facts.path), read_verdicts(plan.verdicts.path)
    lines = [f"{model.name} on {board.name}, with the {plan.backend.name} back end"]
    lines += [f"  note: {model.notice}"] if model.notice else []
    if board.cpu.variants and plan.backend.name == "cpu":
        lines += [
            f"CPUs: {board.cpu.name}, with variants for {' and '.join(x.name for x in board.cpu.variants)}"
        ]
    inputs = read_json(plan.job.inputs.path)
    for title, tensors in (("Inputs", inputs), ("Outputs", facts["outputs"])):
        lines += [f"{title}:", terminal.table([_tensor_row(item) for item in tensors])]
    if state := facts.get("state", []):
        kept_rows = [(*_tensor_row(item)[:3], f"from {item['output']}") for item in state]
        lines += ["State, kept in the handle:", terminal.table(kept_rows)]
    if dims := open_dimensions([*inputs, *state]):
        ranges: list[tuple[str, ...]] = [
            (name, range_text(dim), f"typically {dim['typical']}") for name, dim in dims.items()
        ]
        lines += ["Sizes chosen at run time:", terminal.table(ranges)]
    work = f"{facts['multiply_adds']:,}" + (" at the typical sizes" if dims else "")
    lines += [f"Parameters: {facts['parameters']:,}", f"Multiply-adds: {work}"]
    kept = Counter(verdict.operator for verdict in verdicts)
    refused = [verdict.operator for verdict in verdicts if verdict.problem]
    splits = [read_json(folder.path / "split.json") for folder in plan.job.splits]
    cpu_parts = (part for split in splits[:1] for part in split["parts"] if part["backend"] == "cpu")
    cpu_layers = {layer for part in cpu_parts for layer in part["layers"]}
    on_cpu = [verdict.operator for verdict in verdicts if verdict.layer in cpu_layers]
    rows: list[tuple[str, ...]] = []
    for operator, count in sorted(facts["operators"].items(), key=lambda item: (-item[1], item[0])):
        if operator in refused:
            support = "NOT SUPPORTED" + (
                f" ({refused.count(operator)} of them)" if refused.count(operator) < count else ""
            )
        elif operator in kept:
            moved = on_cpu.count(operator)
            support = "runs on the CPU" if moved == kept[operator] else plan.backend.support_text()
            support += f"; {moved} on the CPU" * (0 < moved < kept[operator])
            support += " (your converter)" * (operator in model.converters)
        else:
            support = "supported: folded, or rewritten as other operators"
        rows.append((operator, str(count), support))
    lines += ["Operators:", terminal.table(rows)]
    if slow := {verdict.layer: (verdict.operator, verdict.slow) for verdict in verdicts if verdict.slow}:
        lines += [
            "Layers that run as generic code:",
            terminal.table([(name, *why) for name, why in slow.items()]),
        ]
    for split in filter(is_divided, splits):
        lines += [f"Parts{at_sizes(split)}:", *(f"  {line}" for line in placement_lines(split))]
    try:
        refuse_unsupported(verdicts, f"the {plan.backend.name} back end", f"model {model.name}")
        for split in splits:
            refuse_too_little(split, model.name, plan.backend.name, model.min_accelerated, shown(model.file))
    except UserError as error:
        return "\n".join([*lines, str(error)]), False
    return "\n".join(lines), True


def _tensor_row(item: Mapping[str, Any]) -> tuple[str, ...]:
    shape = ", ".join("?" if size < 0 else str(size) for size in item["shape"])
    image = item.get("image")
    return (
        item["name"],
        item["dtype"],
        shape_text(item) if "dims" in item else f"[{shape}]",
        f"a photo: {image['fit']}, {image['color']}" if image else "",
    )
