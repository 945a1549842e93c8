"""Puts nodes in an order in which they can run. ONNX asks for that, but tools that insert nodes forget."""

from __future__ import annotations

import heapq

import onnx


def sort_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> set[str]:
    """Sort a graph and those inside it, and return the names that it reads from outside.

    A graph that is in order stays as it is. Nodes in a cycle go last, for whoever reads them to refuse.
    """
    own = {getattr(item, "name", item) for item in (*body.input, *getattr(body, "initializer", ()))}
    writers = {name: index for index, node in enumerate(body.node) for name in node.output if name}
    outside = {getattr(item, "name", item) for item in body.output}
    readers: list[list[int]] = [[] for _ in body.node]
    waits = []
    for index, node in enumerate(body.node):
        read = set(node.input).union(*(sort_nodes(item.g) for item in node.attribute if item.HasField("g")))
        sources = {writers[name] for name in read - own if name in writers}
        for source in sources:
            readers[source].append(index)
        waits.append(len(sources))
        outside |= read
    ready, order = [index for index, count in enumerate(waits) if not count], []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waits[reader] -= 1
            if not waits[reader]:
                heapq.heappush(ready, reader)
    order += [index for index, count in enumerate(waits) if count]
    if order != sorted(order):
        nodes = [body.node[index] for index in order]
        del body.node[:]
        body.node.extend(nodes)
    return outside - own - writers.keys()
