"""Puts the sizes that a generic kernel takes in the order in which it uses them.

TVM leaves them in the order of their addresses. Two builds of one model would then differ, and layers that
are alike would not always share a function.
"""

from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx


def order_size_parameters() -> None:
    """It applies to all that TVM converts or legalises from now on."""
    relax.block_builder.gen_call_tir_inputs = _in_order


def _in_order(compute: Callable, *operands: Any, **settings: Any) -> tuple[tirx.PrimFunc, list[Any], Any]:
    function, arguments, result = relax.utils.gen_call_tir_inputs(compute, *operands, **settings)
    parameters, arguments = list(function.params), list(arguments)
    places = [place for place, parameter in enumerate(parameters) if tvm.ir.is_prim_var(parameter)]
    if len(places) < 2:
        return function, arguments, result
    uses: dict[tvm.ir.Var, int] = {}

    def note(variable: tvm.ir.Var) -> None:
        uses.setdefault(variable, len(uses))

    tvm_ffi.structural_walk(
        [[each.ty for each in parameters], function.body], (tvm.ir.Var, note), order="post"
    )
    pairs = [(parameters[place], arguments[place]) for place in places]
    pairs.sort(key=lambda pair: (uses.get(pair[0], len(uses)), pair[0].name))
    for place, pair in zip(places, pairs, strict=True):
        parameters[place], arguments[place] = pair
    return tirx.PrimFunc(parameters, function.body, function.ret_type, function.attrs), arguments, result
