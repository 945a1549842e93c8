"""Which layers have no fast kernel and why, and whether they are likely to take most of the time."""

from collections import Counter
from dataclasses import dataclass

import tvm

from crossdeploy.compiler.frontend.layers import layers_of
from crossdeploy.compiler.frontend.reader import RelaxReader
from crossdeploy.compiler.ir.nodes import (
    Anchor,
    BlockProduct,
    Elementwise,
    Generic,
    MatrixProduct,
    Node,
    RowWise,
    Window,
)
from crossdeploy.compiler.ir.tir_sizes import SizeVariables
from crossdeploy.compiler.ir.traits import Traits
from crossdeploy.compiler.passes import fusion
from crossdeploy.core.sizes import product, typical

_ANY_CPU = Traits(
    codes="int16", half_arithmetic=False, half_conversion=True, integer_products=True, open_sizes=True
)
# Generic code takes about a cycle for each turn of its loops. Our kernels do this much in one.
_MULTIPLY_ADDS, _ELEMENTS = 12, 4
_NOTICEABLE = 10_000_000  # cycles
_LAYERS_SHOWN = 3


@dataclass(frozen=True)
class Coverage:
    reasons: dict[str, str]  # by layer
    warning: str


def coverage_of(module: tvm.IRModule) -> Coverage:
    body = module["main"].body
    bindings = [binding for block in body.blocks for binding in block.bindings]
    layers, reader = layers_of(module, bindings), RelaxReader(_ANY_CPU, SizeVariables.of(module))
    for binding in bindings:
        reader.read(binding, layers[binding.var])
    reader.define(body.body)
    nodes = fusion.live(reader.nodes)
    generic = sorted((n for n in nodes if isinstance(n, Generic) and n.reason), key=lambda node: node.steps)
    reasons = {node.layer: node.reason for node in generic}  # the slowest step of a layer speaks for it
    cycles: Counter[str] = Counter()
    for node in generic:
        cycles[node.layer] += node.steps
    slow, fast = cycles.total(), sum(map(_cycles, nodes))
    if slow < max(fast, _NOTICEABLE):
        return Coverage(reasons, "")
    worst = "; ".join(f"'{layer}' ({reasons[layer]})" for layer, _ in cycles.most_common(_LAYERS_SHOWN))
    share = f"about {slow / (slow + fast):.0%}"
    return Coverage(reasons, f"slow generic code is likely to take {share} of the time, above all in {worst}")


def _cycles(node: Node) -> float:
    if isinstance(node, MatrixProduct):
        return typical(node.size * node.inputs[0].shape[-1]) / _MULTIPLY_ADDS
    if isinstance(node, BlockProduct):
        return typical(node.shape[0] * node.inputs[1].size) / _MULTIPLY_ADDS
    if isinstance(node, Window):
        return typical(node.size * product(node.sliding.taps)) / _ELEMENTS
    return typical(node.size) / _ELEMENTS if isinstance(node, Anchor | Elementwise | RowWise) else 0
