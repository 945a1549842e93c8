"""Divides a graph between an accelerator and the CPU, into a few parts that run one after another."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from crossdeploy.backends.protocol import Boundary
from crossdeploy.model.onnx.dataflow import Dataflow
from crossdeploy.model.onnx.open_sizes import OpenSizes

# Each part costs a wait for the accelerator, and two copies.
_LEAST_SHARE = 2
_MOST_PARTS = 16
# Vendors fuse these into the layer before, whose range they narrow.
_ACTIVATIONS = ("Clip", "LeakyRelu", "PRelu", "Relu")


@dataclass(frozen=True)
class Subgraph:
    on_cpu: bool
    nodes: frozenset[int]


def share_of(flow: Dataflow, nodes: Collection[int]) -> float:
    """Return the percentage of the multiply-adds; or of the values computed, in a model that has none."""
    costs = flow.multiply_adds if any(flow.multiply_adds) else flow.elements
    total = sum(cost for at, cost in enumerate(costs) if at not in flow.constant)
    return 100 * sum(costs[at] for at in nodes if at not in flow.constant) / (total or 1)


def first_open_sizes(flow: Dataflow) -> dict[int, str]:
    """Return the nodes at which sizes start to depend on the data."""
    return {
        at: "the size of its result depends on the data"
        for at, node in enumerate(flow.nodes)
        if any(name and flow.shape(name) is None for name in node.output) and flow.reads_fixed_shapes(at)
    }


def misfits(flow: Dataflow, nodes: Collection[int], boundary: Boundary) -> dict[int, str]:
    """Return the nodes that read or give a tensor which cannot pass to or from the accelerator."""
    found: dict[int, str] = {}
    for name in flow.entering(nodes):
        if boundary.input_types and flow.dtype(name) not in boundary.input_types:
            reason = f"it reads {flow.dtype(name)}, which the accelerator cannot be given"
            found |= {at: reason for at in nodes if name in flow.reads[at]}
    for name in flow.leaving(nodes):
        if flow.shape(name) is None and not boundary.open_outputs:
            found[flow.producers[name]] = "the size of its result depends on the data"
        elif boundary.output_types and flow.dtype(name) not in boundary.output_types:
            found[flow.producers[name]] = f"it gives {flow.dtype(name)}, which the accelerator cannot return"
    return found


def partition(
    flow: Dataflow, reasons: Mapping[int, str], boundary: Boundary
) -> tuple[list[Subgraph], dict[int, str]]:
    """Keep the nodes in `reasons` on the CPU. Return the parts in order, and these and further reasons."""
    reasons, last = dict(reasons), _last_nodes(flow)
    # What cannot be decoded on the accelerator keeps its readers off it.
    on_cpu = set(reasons) | last
    for at in sorted(flow.constant):
        on_cpu |= flow.readers[at] if at in on_cpu else set()
    while True:
        orders = [_schedule(flow, on_cpu, last, cpu_first) for cpu_first in (False, True)]
        parts = min(orders, key=lambda order: (sum(not part.on_cpu for part in order), len(order)))
        accelerated = [part.nodes for part in parts if not part.on_cpu]
        moved = _too_small(flow, accelerated)
        if not moved and boundary.reduces_precision and parts and parts[-1].on_cpu:
            moved = _post_processing(flow, on_cpu, parts[-1].nodes)
        if not moved:
            found = {at: why for nodes in accelerated for at, why in misfits(flow, nodes, boundary).items()}
            reasons, moved = reasons | found, set(found)
        if not moved:
            return parts, reasons
        on_cpu |= moved


def _last_nodes(flow: Dataflow) -> set[int]:
    """Only tensors of fixed shapes and plain types pass between parts. All the rest stay in the last one."""
    table = OpenSizes.of(flow.model)
    sizes = table.read_from.keys() | table.held.keys()
    return flow.downstream(
        [
            at
            for at, node in enumerate(flow.nodes)
            for name in filter(None, node.output)
            if name in sizes or flow.shape(name) is None or not (flow.dtype(name) or at in flow.constant)
        ]
    )


def _schedule(flow: Dataflow, on_cpu: set[int], last: set[int], cpu_turn: bool) -> list[Subgraph]:
    """The two take turns, and each runs all of its nodes that it can."""
    done, parts = set(flow.constant), []
    while waiting := [at for at in range(len(flow.nodes)) if at not in done and at not in last]:
        taken = []
        for at in waiting:
            if (at in on_cpu) == cpu_turn and flow.sources(at) <= done:
                done.add(at)
                taken.append(at)
        parts += [Subgraph(cpu_turn, frozenset(taken))] if taken else []
        cpu_turn = not cpu_turn
    # The CPU also hands on the outputs that are constants or inputs.
    if last - done or any(flow.is_constant(name) or name not in flow.producers for name in flow.outputs):
        before = parts.pop().nodes if parts and parts[-1].on_cpu else frozenset()
        parts.append(Subgraph(True, before | (last - done)))
    return parts


def _too_small(flow: Dataflow, accelerated: list[frozenset[int]]) -> set[int]:
    ranked = sorted(accelerated, key=lambda nodes: -share_of(flow, nodes))
    small = [nodes for nodes in ranked[1:] if share_of(flow, nodes) < _LEAST_SHARE]
    return set().union(*(small or ranked[_MOST_PARTS:]))


def _post_processing(flow: Dataflow, on_cpu: set[int], final: frozenset[int]) -> set[int]:
    """Return the light nodes that lead from the last heavy ones to the final part.

    They decode boxes and scores, which few bits serve badly, and the CPU has work to do there anyway.
    """
    found: set[int] = set()
    for at in reversed(range(len(flow.nodes)) if any(flow.multiply_adds) else ()):
        fused = flow.nodes[at].op_type in _ACTIVATIONS and any(
            flow.multiply_adds[source] for source in flow.sources(at)
        )
        leads_there = flow.readers[at] and all(n in final or n in found for n in flow.readers[at])
        if leads_there and not (at in on_cpu or at in flow.constant or flow.multiply_adds[at] or fused):
            found.add(at)
    return found
