"""Says where each of a board's settings comes from, and why each library is shipped or not."""

from __future__ import annotations

import json
from collections.abc import Iterator

from crossdeploy.bundle.tree import render_tree
from crossdeploy.config.nodes import YamlNode
from crossdeploy.core.files import read_json
from crossdeploy.core.steps import Step
from crossdeploy.core.terminal import table
from crossdeploy.workflows.build.plan import BundlePlan

_VALUE_WIDTH = 48


def plan_tree(plan: BundlePlan) -> Step:
    """The closure alone, since a bundle that fails the audit is the one most in need of explaining."""
    staging = plan.staged.step
    return Step(
        verb="trace",
        subject=f"the libraries of {plan.name}",
        folder=staging.folder.with_name("tree"),
        function="crossdeploy.bundle.staging:trace_libraries",
        arguments={key: staging.arguments[key] for key in ("files", "packages", "library_dirs", "system")},
        cacheable=False,
    )


def _settings(node: YamlNode, name: str) -> Iterator[tuple[str, ...]]:
    if isinstance(node.value, dict) and node.value:
        for key, item in node.value.items():
            yield from _settings(item, f"{name}.{key}".lstrip("."))
    elif isinstance(node.value, list) and node.value:
        for index, item in enumerate(node.value):
            yield from _settings(item, f"{name}[{index}]")
    else:
        text = node.value if isinstance(node.value, str) else json.dumps(node.value)
        text = text if len(text) <= _VALUE_WIDTH else text[: _VALUE_WIDTH - 3] + "..."
        yield name, text, f"{node.place.file}:{node.place.line}"


def explain(plan: BundlePlan, tree: Step) -> str:
    board, compiler = plan.board, plan.compiler
    defaults = {"cpu": board.cpu.name, "page_size": str(board.page_size), "toolchain": board.toolchain.stem}
    rows = list(_settings(board.document, ""))
    rows += [(key, value, "(default)") for key, value in defaults.items() if key not in board.document]
    return (
        f"Board {board.name}\n{table(rows)}\n\n"
        f"Toolchain {compiler.name}: {compiler.kind} {compiler.version}, for {board.cpu.triple}\n\n"
        f"Libraries of {plan.name}\n{render_tree(read_json(tree.folder / 'tree.json'))}"
    )
