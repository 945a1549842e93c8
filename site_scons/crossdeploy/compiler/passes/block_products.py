"""Products and look-ups on weights that are quantised in blocks."""

from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.nodes import BlockCodes, BlockLookup, BlockProduct, BlockWeight, Node
from crossdeploy.core import sizes
from crossdeploy.model.onnx.blocks import Blocks


def _weight(b: NodeBuilder, weights: Blocks, name: str) -> BlockWeight:
    return b.add(
        BlockWeight, [], weights.codes.shape, 2, "uint8", array=weights.codes, name=name, blocks=weights
    )


def _codes(b: NodeBuilder, x: Node, weights: Blocks, digits: int) -> BlockCodes:
    """Products of one tensor, such as those for queries, keys and values, share its codes."""
    form = (weights.size, weights.bits, digits)
    for node in reversed(b.nodes):
        if node is x:
            break
        if isinstance(node, BlockCodes) and node.source is x and (node.block, node.bits, node.digits) == form:
            return node
    rows = b.reshape(x, (sizes.product(x.shape[:-1]), x.shape[-1]))
    if rows.shape[1] != weights.depth:
        rows = b.pad(b.along(rows, 1), (0, 0), (rows.shape[0], weights.depth), 0)
    shape = (rows.shape[0], digits * weights.count * BlockCodes.words(weights.size))
    settings = dict(zip(("block", "bits", "digits"), form, strict=True))
    return b.add(BlockCodes, [rows], shape, 1, "int32", source=x, **settings)


def product(b: NodeBuilder, x: Node, weights: Blocks, name: str, digits: int) -> Node:
    """Return [row, column]."""
    codes, columns = _codes(b, x, weights, digits), max(weights.rows, BlockWeight.PANEL)
    result = b.add(BlockProduct, [codes, _weight(b, weights, name)], (codes.shape[0], columns), 1)
    return b.slice(result, 1, 0, weights.rows)


def lookup(b: NodeBuilder, indices: Node, weights: Blocks, name: str) -> Node:
    """Return [index, element]."""
    return b.add(BlockLookup, [indices, _weight(b, weights, name)], (indices.size, weights.depth), 1)
