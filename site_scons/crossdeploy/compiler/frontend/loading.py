"""What every back end built on TVM does before its own code generation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import tvm
from tvm import relax

from crossdeploy.compiler.frontend.coverage import Coverage, coverage_of
from crossdeploy.compiler.frontend.outputs import changed_outputs, output_types
from crossdeploy.compiler.frontend.state import import_with_state
from crossdeploy.config.model import Function
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.files import write_json
from crossdeploy.model.onnx.builder import operator_name
from crossdeploy.model.onnx.census import data_axes
from crossdeploy.model.onnx.reading import read_prepared
from crossdeploy.model.onnx.state import state_of
from crossdeploy.model.operators import Verdict, refuse_unsupported
from crossdeploy.model.user_code import blamed_on, load_function, local_imports

StageHook = Callable[[str, tvm.IRModule], None]


def _verdicts(model: onnx.ModelProto, refused: Mapping[str, str], slow: Mapping[str, str]) -> list[Verdict]:
    return [
        Verdict(
            layer=node.doc_string or node.name,
            operator=operator_name(node),
            problem=refused.get(node.name, ""),
            slow=slow.get(node.doc_string or node.name, ""),
        )
        for node in model.graph.node
    ]


def survey(
    out: Path, *, model: Path, converters: Mapping[str, Function], passes: Sequence[Function]
) -> list[Path]:
    """The step that tries the import, and writes a verdict on each node and what the outputs will be."""
    graph = read_prepared(model)
    module, refused = import_with_state(graph, converters)
    coverage = Coverage({}, "")
    if module:
        coverage = coverage_of(_run_passes(module, passes, stage_writer(None)))
    if coverage.warning:
        terminal.warn(f"{coverage.warning}; 'scons inspect' lists every such layer")
    write_json(out / "operators.json", [vars(each) for each in _verdicts(graph, refused, coverage.reasons)])
    return local_imports()


def to_relax(
    file: Path, converters: Mapping[str, Function], passes: Sequence[Function], on_stage: StageHook
) -> tuple[tvm.IRModule, list[dict[str, Any]]]:
    """Return the module, and the description of its outputs."""
    model = read_prepared(file)
    module, refused = import_with_state(model, converters)
    refuse_unsupported(_verdicts(model, refused, {}), "TVM", None)
    assert module
    on_stage("imported", module)
    module = _run_passes(module, passes, on_stage)
    count = len(model.graph.output) - len(state_of(model))
    pairs = zip(model.graph.output[:count], output_types(module["main"].ret_ty)[-count:], strict=True)
    return module, [
        {"name": item.name, "position": position, "shape": shape, "dtype": dtype} | data_axes(model, item)
        for position, (item, (dtype, shape)) in enumerate(pairs)
    ]


def stage_writer(folder: Path | None) -> StageHook:
    """Return a hook that keeps the IR after each stage in the folder, if there is one."""

    def write(name: str, module: tvm.IRModule) -> None:
        if folder:
            folder.mkdir(exist_ok=True)
            (folder / f"{len(list(folder.iterdir())):02}-{name}.py").write_text(
                module.script(), encoding="utf-8"
            )

    return write


def _run_passes(module: tvm.IRModule, passes: Sequence[Function], on_stage: StageHook) -> tvm.IRModule:
    promised = module["main"].ret_ty
    for extra in passes:
        if extra.file:
            with blamed_on(extra.file):
                module = load_function(extra.file, extra.name)(module)
            if not isinstance(module, tvm.IRModule):
                raise UserError(f"{extra.name}() returned no IRModule", "return the module", extra.place)
        else:
            module = _stock_pass(extra)(module)
        if change := changed_outputs(module, promised):
            raise UserError(
                f"after the pass '{extra.name}', {change}", "keep the outputs as they are", extra.place
            )
        on_stage(extra.name, module)
    return module


def _stock_pass(extra: Function) -> Any:
    names = [name for name in dir(relax.transform) if name[0].isupper()]
    if extra.name not in names:
        raise UserError(
            f"tvm.relax.transform has no pass '{extra.name}'", suggest(extra.name, names), extra.place
        )
    try:
        return getattr(relax.transform, extra.name)()
    except TypeError:
        fix = "call it from a function of your own, and name that as FILE.py:FUNCTION"
        raise UserError(f"the pass '{extra.name}' needs arguments", fix, extra.place) from None
