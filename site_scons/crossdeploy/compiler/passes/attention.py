"""Joins a product, the softmax after it and the product after that into one node."""

from crossdeploy.compiler.ir.nodes import Attention, Elementwise, MatrixProduct, Node, Softmax, Weight
from crossdeploy.compiler.passes import fusion
from crossdeploy.compiler.passes.caches import reading_in_place, share_masks
from crossdeploy.core.sizes import product


def join_attention(nodes: list[Node]) -> list[Node]:
    readers, groups = fusion.readers_of(nodes), fusion.fuse(nodes)
    joined = {
        node: reading_in_place(found)
        for node in nodes
        if (found := _attention_ending_in(node, readers, groups))
    }
    nodes = [each for node in nodes for each in joined.get(node, [node])]
    for node in nodes:
        node.inputs = tuple(joined[x][-1] if x in joined else x for x in node.inputs)
    share_masks(nodes)
    return fusion.live(nodes)


def _attention_ending_in(
    node: Node, readers: dict[Node, list[Node]], groups: dict[Node, fusion.FusedGroup]
) -> Attention | None:
    if not _of_activations(node):
        return None
    weights = node.inputs[0]
    while len(readers[weights]) == 1 and fusion.keeps_rows(weights):
        weights = weights.inputs[0]
    if len(readers[weights]) > 1 or weights not in groups or not _only_weighs(groups[weights].members):
        return None
    members = groups[weights].members
    operands = dict.fromkeys(x for member in members for x in member.inputs if x not in members)
    for scores in operands:
        in_step = all(
            reader in members
            and (fusion.keeps_rows(reader) or (reader.shape, reader.lane) == (scores.shape, scores.lane))
            for reader in readers[scores]
        )
        if isinstance(scores, MatrixProduct) and _of_activations(scores) and in_step and _feeds(scores, node):
            inputs = (*scores.inputs, node.inputs[1], *(x for x in operands if x is not scores))
            return Attention(inputs, node.shape, node.lane, node.dtype, node.layer, scores, tuple(members))
    return None


def _of_activations(node: Node) -> bool:
    floats = all(x.dtype.startswith("float") and not isinstance(x, Weight) for x in node.inputs)
    return isinstance(node, MatrixProduct) and floats


def _only_weighs(members: list[Node]) -> bool:
    plain = all(isinstance(node, Elementwise | Softmax) or fusion.keeps_rows(node) for node in members)
    return plain and any(isinstance(node, Softmax) for node in members)


def _feeds(scores: Node, result: Node) -> bool:
    """Whether each matrix of scores is the left side of one of the result's, row for row."""
    weights = result.inputs[0]
    same_batch = product(scores.shape[:-2]) == product(weights.shape[:-2]) == product(result.shape[:-2])
    same_type = len({x.dtype for x in (*scores.inputs, *result.inputs)}) == 1
    return (
        same_batch
        and same_type
        and scores.shape[-2:] == weights.shape[-2:]
        and weights.lane == len(weights.shape) - 1
    )
