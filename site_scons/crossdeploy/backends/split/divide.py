"""The steps that fix a model's sizes, and that decide which of its nodes run where.

The second leaves operators.json, split.json (see placement.py), and each part as NUMBER.onnx.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from crossdeploy.backends.protocol import Boundary
from crossdeploy.backends.split.partition import Subgraph, first_open_sizes, misfits, partition, share_of
from crossdeploy.backends.split.rewritten import rewritten
from crossdeploy.config.model import Function, Signature
from crossdeploy.core.files import write_json
from crossdeploy.core.locations import shown
from crossdeploy.model.onnx.builder import operator_name
from crossdeploy.model.onnx.dataflow import Dataflow
from crossdeploy.model.onnx.reading import read_model, read_prepared
from crossdeploy.model.onnx.signature import apply_signature
from crossdeploy.model.onnx.simplify import simplify
from crossdeploy.model.onnx.size_tensors import SIZE_NODE
from crossdeploy.model.onnx.writing import write_model
from crossdeploy.model.operators import Verdict, read_verdicts
from crossdeploy.model.precision.layers import layer_name, pinned_layers
from crossdeploy.model.user_code import local_imports


def fix_sizes(
    out: Path,
    *,
    original: Path,
    side_files: Mapping[str, Path],
    signature: Signature,
    custom: Collection[str],
) -> list[Path]:
    model, also_read = read_model(original, side_files)
    apply_signature(model, signature)
    write_model(simplify(model, shown(signature.file), custom), out / "model.onnx")
    return also_read


def divide(
    out: Path,
    *,
    model: Path,
    verdicts: Path,
    sizes: Mapping[str, int],
    backend: str,
    boundary: Boundary,
    left_whole: Collection[str],
    keep_on_cpu: Sequence[str],
    min_accelerated: float,
    converters: Mapping[str, Function],
) -> list[Path]:
    flow, judged = Dataflow(read_prepared(model)), read_verdicts(verdicts)
    pinned = pinned_layers(flow.model, keep_on_cpu, "keep_on_cpu")
    parts, reasons = _choose(flow, judged, pinned, boundary, min_accelerated)
    described, refused = [], dict[tuple[str, str], str]()
    for number, part in enumerate(parts):
        is_whole = len(parts) == 1 and not part.on_cpu
        graph = flow.model if is_whole else _graph_of(flow, part, is_last=part is parts[-1])
        if part.on_cpu:
            graph = rewritten(graph, converters) if left_whole else graph
            refused |= _refused_by_cpu(graph, converters)
        if sizes or not is_whole:
            write_model(graph, out / f"{number}.onnx")
        described.append(_describe(flow, part, graph, "cpu" if part.on_cpu else backend, reasons))
    inputs = _tensors(flow, flow.model.graph.input)
    write_json(
        out / "split.json", {"sizes": sizes, "inputs": inputs, "results": flow.outputs, "parts": described}
    )
    write_json(out / "operators.json", list(map(vars, _with_refusals(judged, refused))))
    return local_imports()


def _choose(
    flow: Dataflow, verdicts: Sequence[Verdict], pinned: set[str], boundary: Boundary, min_accelerated: float
) -> tuple[list[Subgraph], dict[int, str]]:
    """What the accelerator takes badly stays on it, if the CPU would otherwise get too much."""
    everything = frozenset(range(len(flow.nodes)))
    must = {at: verdict.problem for at, verdict in enumerate(verdicts) if verdict.problem}
    must |= {at: "'keep_on_cpu' names it" for at in everything if verdicts[at].layer in pinned}
    better = first_open_sizes(flow) | {at: v.drawback for at, v in enumerate(verdicts) if v.drawback}
    if better:
        parts, reasons = partition(flow, better | must, boundary)
        share = sum(share_of(flow, part.nodes) for part in parts if not part.on_cpu)
        if share and min_accelerated < 100 and share >= min_accelerated:
            return parts, reasons
    if must or misfits(flow, everything, boundary):
        return partition(flow, first_open_sizes(flow) | must, boundary)
    return [Subgraph(False, everything)], {}


def _graph_of(flow: Dataflow, part: Subgraph, is_last: bool) -> onnx.ModelProto:
    handed_on = [name for name in flow.outputs if flow.is_constant(name) or name not in flow.producers]
    handed_on = handed_on if is_last else []
    inputs = [*flow.entering(part.nodes), *(name for name in handed_on if not flow.is_constant(name))]
    return flow.extract(part.nodes, list(dict.fromkeys(inputs)), [*flow.leaving(part.nodes), *handed_on])


def _with_refusals(verdicts: list[Verdict], refused: Mapping[tuple[str, str], str]) -> list[Verdict]:
    """A node that was rewritten for the CPU may be refused under another operator's name."""
    known = {(verdict.layer, verdict.operator) for verdict in verdicts}
    return [
        *(dataclasses.replace(v, problem=refused.get((v.layer, v.operator), "")) for v in verdicts),
        *(
            Verdict(layer=key[0], operator=key[1], problem=refused[key])
            for key in refused
            if key not in known
        ),
    ]


def _refused_by_cpu(part: onnx.ModelProto, converters: Mapping[str, Function]) -> dict[tuple[str, str], str]:
    from crossdeploy.compiler.frontend.importer import import_model  # loads TVM, which takes seconds

    _, refused = import_model(part, converters)
    return {(layer_name(n), operator_name(n)): refused[n.name] for n in part.graph.node if n.name in refused}


def _describe(
    flow: Dataflow, part: Subgraph, graph: onnx.ModelProto, backend: str, reasons: Mapping[int, str]
) -> dict[str, Any]:
    # What merely follows a size that the data decides is no cause.
    causes = {
        layer_name(flow.nodes[at]): {"operator": operator_name(flow.nodes[at]), "reason": reasons[at]}
        for at in sorted(reasons, reverse=True)
        if part.on_cpu and (at in part.nodes or not flow.readers[at].isdisjoint(part.nodes))
        if (at in part.nodes or at in flow.constant) and flow.reads_fixed_shapes(at)
    }
    layers = dict.fromkeys(layer_name(flow.nodes[at]) for at in sorted(part.nodes))
    return {
        "backend": backend,
        "share": round(share_of(flow, part.nodes), 2),
        "layers": [layer for layer in layers if not layer.startswith(SIZE_NODE)],
        "causes": [{"layer": layer, **cause} for layer, cause in reversed(causes.items())],
        "inputs": _tensors(flow, graph.graph.input),
    }


def _tensors(flow: Dataflow, items: Sequence[onnx.ValueInfoProto]) -> list[dict[str, Any]]:
    return [
        {"name": item.name, "position": at, "shape": flow.shape(item.name), "dtype": flow.dtype(item.name)}
        for at, item in enumerate(items)
    ]
