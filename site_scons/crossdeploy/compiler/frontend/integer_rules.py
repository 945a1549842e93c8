"""The calls of `integer_calls.py` in terms of our nodes."""

from collections.abc import Callable
from typing import Any

from tvm import relax

from crossdeploy.compiler.frontend import integer_calls
from crossdeploy.compiler.ir.builder import NodeBuilder
from crossdeploy.compiler.ir.nodes import Node, NoKernel, Weight
from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.ir.views import Shape
from crossdeploy.compiler.passes import block_products, integer_products


def translate(b: NodeBuilder, call: relax.Call, shape: Shape, argument: Callable[[relax.Expr], Any]) -> Node:
    """`shape` is the result's, and `argument` gives the node or the numbers of an operand."""
    if not b.traits.integer_products:
        raise NoKernel("this target has no integer kernels")
    name = integer_calls.integer_call(call)
    if name == integer_calls.BLOCK_PRODUCT:
        x, (_, digits) = map(argument, call.args[1:3])
        return b.reshape(block_products.product(b, x, *integer_calls.blocks_of(call), digits), shape)
    if name == integer_calls.BLOCK_LOOKUP:
        rows = block_products.lookup(b, argument(call.args[1]), *integer_calls.blocks_of(call))
        return b.reshape(rows, shape)
    x, weights, zero, weights_zero, *settings = map(argument, call.args[1:])
    if name == integer_calls.INTEGER_PRODUCT:
        return b.reshape(integer_products.matmul(b, x, zero, weights, weights_zero), shape)
    if not isinstance(weights, Weight) or not isinstance(weights_zero, Weight) or zero.size != 1:
        raise NoKernel("its weights are known only at run time")
    strides, pads, dilations, (groups,) = settings
    sliding = Sliding(weights.shape[2:], strides, dilations, pads[: len(strides)], shape[2:])
    return integer_products.convolution(b, x, zero, weights, weights_zero, sliding, groups)
