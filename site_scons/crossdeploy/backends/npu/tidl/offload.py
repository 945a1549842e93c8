"""Reads the files in which TIDL notes where each node runs."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from typing import Any

_MOST_NODES = 1_000_000
_NODE = re.compile(r"([0-9]{1,9}) (.+) (\S+)")


@dataclass(frozen=True)
class Offload:
    subgraphs: int
    nodes: list[dict[str, Any]]  # as backends/npu/placement.py reads them


def read_offload(allowed: str, metadata: str, drawing: str) -> Offload:
    """Take allowedNode.txt, onnxrtMetaData.txt and tempDir/graphvizInfo.txt, or raise ValueError."""
    counts = re.findall(r"^numGraphNodes=([0-9]{1,9})$", metadata, re.MULTILINE)
    if not counts or not 0 < (total := int(counts[-1])) <= _MOST_NODES:
        raise ValueError("onnxrtMetaData.txt has no numGraphNodes")
    numbers = map(int, allowed.split())
    subgraphs, accelerated = 0, set[int]()
    stated = next(numbers, -1)
    for size in numbers:
        if len(indices := list(itertools.islice(numbers, min(max(size, 0), total)))) != size:
            raise ValueError("allowedNode.txt is cut short")
        accelerated.update(indices)
        subgraphs += 1
    if stated != subgraphs or not accelerated <= set(range(total)):
        raise ValueError("allowedNode.txt does not fit the graph")
    drawn = {}
    for line in drawing.splitlines():
        if found := _NODE.fullmatch(line.partition(" outputAdjNodes ")[0]):
            drawn[int(found[1])] = found[2], found[3], " ".join(line.partition(" diagInfo")[2].split())
    nodes = []
    for index in range(total):
        layer, operator, reason = drawn.get(index, (f"node {index}", "an operator", ""))
        reason = "" if index in accelerated else reason or "TIDL gives no reason"
        nodes.append({"layer": layer, "operator": operator, "accelerated": not reason, "reason": reason})
    return Offload(subgraphs if accelerated else 0, nodes)
