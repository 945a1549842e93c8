"""Lets attention read a cache where it lies, with nothing computed over all of it first."""

from dataclasses import replace

import numpy as np

from crossdeploy.compiler.ir.nodes import (
    Append,
    Argument,
    Attention,
    CacheAttention,
    Concat,
    Elementwise,
    Node,
    Rearrangement,
    Weight,
)


def reading_in_place(attention: Attention) -> list[Node]:
    """Return the nodes to put in its place. The last has its result."""
    queries, keys, values, *others = attention.inputs
    cache, key_views, scale = _peeled(keys, scaled=True)
    source, value_views, _ = _peeled(values, scaled=False)
    keys, values = (cache, *key_views)[-1], (source, *value_views)[-1]
    by_position = keys.lane == len(keys.shape) - 2 and values.lane == len(values.shape) - 1
    known = isinstance(keys.shape[-2] * values.shape[-1], int)
    floats = all(x.dtype.startswith("float") and not isinstance(x, Weight) for x in (cache, source))
    if floats and by_position and known and isinstance(cache, Argument | Concat):
        kind: type[Attention] = CacheAttention
    elif isinstance(cache, Append) and keys.dtype == values.dtype == queries.dtype:
        kind = Attention
    else:
        return [attention]
    nodes = [*key_views, *value_views]
    if scale != 1:
        # Exporters scale the keys, which is work for each of them. The queries are few.
        ones, layer = (1,) * len(queries.shape), queries.layer
        factor = Weight((), ones, len(ones) - 1, "float32", layer, np.full(ones, scale, "float32"), "")
        queries = Elementwise(
            (queries, factor), queries.shape, queries.lane, queries.dtype, layer, "multiply"
        )
        nodes += [factor, queries]
    return [*nodes, replace(kind(**vars(attention)), inputs=(queries, keys, values, *others))]


def _peeled(node: Node, scaled: bool) -> tuple[Node, list[Node], float]:
    """Return what a tensor is a view of, new nodes for that view, and the factor that they leave out."""
    chain, scale = [], 1.0
    while isinstance(node, Rearrangement | Elementwise):
        x, *rest = sorted(node.inputs, key=lambda x: x.scalar is not None)
        factor = rest[0].scalar if scaled and len(rest) == 1 and x.shape == node.shape else None
        if isinstance(node, Rearrangement):
            chain.append(node)
        elif factor and node.function == "multiply":
            scale *= factor
        elif factor and node.function == "divide" and x is node.inputs[0]:
            scale /= factor
        elif node.function != "copy" or node.lane != x.lane:
            break
        node = x
    views: list[Node] = []
    for step in reversed(chain):
        views.append(replace(step, inputs=((node, *views)[-1],), dtype=node.dtype))
    return node, views, scale


def share_masks(nodes: list[Node]) -> None:
    """Exporters make the same mask again in each layer."""
    first: dict[object, Node] = {}
    for attention in (node for node in nodes if isinstance(node, CacheAttention)):
        for mask in (x for x in attention.inputs[3:] if type(x) is Elementwise):
            operands = tuple(x if x.scalar is None else x.scalar.hex() for x in mask.inputs)
            same = first.setdefault((mask.function, operands, mask.shape, mask.lane, mask.dtype), mask)
            for reader in (attention, *attention.weighting):
                reader.inputs = tuple(same if x is mask else x for x in reader.inputs)
