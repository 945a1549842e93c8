"""Decides which nodes are computed together, in one pass over one result.

A group sees its tensors as rows of `width` elements along the lane axis. It holds either one anchor,
such as a product, or any number of reductions of those rows, and the elementwise work around them.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from crossdeploy.compiler.ir.nodes import ANCHORS, ELEMENTWISE, REDUCTIONS, Node, kept_lane

_COMPUTED = ELEMENTWISE | REDUCTIONS | ANCHORS


@dataclass(eq=False)
class Group:
    width: int
    members: list[Node] = field(default_factory=list)  # in order: the last is the result
    anchor: Node | None = None
    reduces: bool = False

    def admits(self, node: Node) -> bool:
        if node.op in ANCHORS:
            return not self.anchor and not self.reduces and node.width == self.width
        if node.op in REDUCTIONS:
            return not self.anchor and (
                self.width == node.inputs[0].width or (self.width == 1 and not self.reduces)
            )
        return node.op in ELEMENTWISE or _keeps_rows(node)

    def loads_with(self, node: Node) -> int:
        """How many operands would come from memory if `node` joined."""
        members = {*self.members, node}
        return sum(x not in members and x.scalar is None for member in members for x in member.inputs)

    def add(self, node: Node) -> None:
        self.members.insert(0, node)
        if node.op in ANCHORS:
            self.anchor = node
        elif node.op in REDUCTIONS:
            self.reduces, self.width = True, node.inputs[0].width


def live(nodes: list[Node]) -> list[Node]:
    needed = {node for node in nodes if node.op in ("kept", "export")}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]


def fuse(nodes: list[Node], most_loads: int = 0) -> dict[Node, Group]:
    """The group of each node that a kernel computes. A node joins the group that all its readers are in."""
    readers = defaultdict(list)
    per_row = set()
    for node in nodes:
        for source in node.inputs:
            readers[source].append(node)
        follows = node.op in ELEMENTWISE and node.width == 1 and any(x in per_row for x in node.inputs)
        if node.op in REDUCTIONS or follows:
            per_row.add(node)

    groups: dict[Node, Group] = {}
    for node in reversed(nodes):
        group = groups.get(readers[node][0]) if readers[node] else None
        if not (
            group
            and group.admits(node)
            and not (most_loads and group.loads_with(node) > most_loads)
            and all(groups.get(r) is group and _in_step(node, r, node in per_row) for r in readers[node])
        ):
            group = Group(node.width) if node.op in _COMPUTED else None
        if group:
            group.add(node)
            groups[node] = group
    return groups


def _keeps_rows(node: Node) -> bool:
    """Whether this is a view with the same rows as its source, in the same order."""
    if node.op == "reshape":
        return kept_lane(node.inputs[0], node.shape) is not None
    if node.op == "permute":
        source = node.inputs[0]
        rows = [axis for axis in node.detail if axis != source.lane and source.shape[axis] > 1]
        return rows == sorted(rows)
    return False


def _in_step(node: Node, reader: Node, per_row: bool) -> bool:
    """Whether `reader` wants each row and column of `node` just when it computes its own."""
    if reader.op in ANCHORS:
        return False
    if reader.op not in ELEMENTWISE:
        return True
    same_rows = node.size // node.width == reader.size // reader.width
    return node.lane == reader.lane and same_rows and (node.shape == reader.shape or per_row)
