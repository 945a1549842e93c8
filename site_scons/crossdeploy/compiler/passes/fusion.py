"""Decides which nodes are computed together, in one pass over one result.

A group sees its tensors as rows of `width` elements along the lane axis. It holds either one anchor,
such as a product, or any number of row-wise nodes, and the elementwise work around them.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from crossdeploy.compiler.ir.nodes import (
    Anchor,
    Elementwise,
    Export,
    Generic,
    Node,
    Permute,
    Reshape,
    RowReduction,
    RowWise,
    kept_lane,
)
from crossdeploy.core.sizes import Size, product


@dataclass(eq=False)
class FusedGroup:
    width: Size
    members: list[Node] = field(default_factory=list)  # in order: the last is the result
    anchor: Anchor | None = None
    reduces: bool = False

    def admits(self, node: Node) -> bool:
        if isinstance(node, Anchor):
            return not self.anchor and not self.reduces and node.width == self.width
        if isinstance(node, RowWise):
            return not self.anchor and (
                self.width == node.inputs[0].width or (self.width == 1 and not self.reduces)
            )
        return isinstance(node, Elementwise) or keeps_rows(node)

    def loads_with(self, node: Node) -> int:
        """How many operands would come from memory if `node` joined."""
        members = {*self.members, node}
        return sum(x not in members and x.scalar is None for member in members for x in member.inputs)

    def add(self, node: Node) -> None:
        self.members.insert(0, node)
        if isinstance(node, Anchor):
            self.anchor = node
        elif isinstance(node, RowWise):
            self.reduces, self.width = True, node.inputs[0].width


def live(nodes: list[Node]) -> list[Node]:
    needed: set[Node] = {node for node in nodes if isinstance(node, Generic | Export)}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]


def readers_of(nodes: list[Node]) -> dict[Node, list[Node]]:
    readers = defaultdict(list)
    for node in nodes:
        for source in node.inputs:
            readers[source].append(node)
    return readers


def fuse(nodes: list[Node], most_loads: int = 0) -> dict[Node, FusedGroup]:
    """The group of each node that a kernel computes. A node joins the group that all its readers are in."""
    readers = readers_of(nodes)
    per_row = set()
    for node in nodes:
        follows = isinstance(node, Elementwise) and node.width == 1 and any(x in per_row for x in node.inputs)
        if isinstance(node, RowReduction) or follows:
            per_row.add(node)

    groups: dict[Node, FusedGroup] = {}
    for node in reversed(nodes):
        group = groups.get(readers[node][0]) if readers[node] else None
        if not (
            group
            and group.admits(node)
            and not (most_loads and group.loads_with(node) > most_loads)
            and all(groups.get(r) is group and _in_step(node, r, node in per_row) for r in readers[node])
        ):
            group = FusedGroup(node.width) if isinstance(node, Elementwise | RowWise | Anchor) else None
        if group:
            group.add(node)
            groups[node] = group
    return groups


def keeps_rows(node: Node) -> bool:
    """Whether this has the same rows as its source, in the same order."""
    if isinstance(node, Reshape):
        return kept_lane(node.inputs[0], node.shape) is not None
    if isinstance(node, Permute):
        source = node.inputs[0]
        rows = [axis for axis in node.order if axis != source.lane and source.shape[axis] != 1]
        return rows == sorted(rows)
    return False


def _rows(node: Node) -> Size:
    return product(size for axis, size in enumerate(node.shape) if axis != node.lane)


def _in_step(node: Node, reader: Node, per_row: bool) -> bool:
    """Whether `reader` wants each row and column of `node` just when it computes its own."""
    if isinstance(reader, Anchor):
        return False
    if not isinstance(reader, Elementwise):
        return True
    return (
        node.lane == reader.lane and _rows(node) == _rows(reader) and (node.shape == reader.shape or per_row)
    )
