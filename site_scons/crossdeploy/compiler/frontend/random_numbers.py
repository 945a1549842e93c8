"""Converts random operators, which draw from the generator of model/onnx/random_operators.py."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax, te, tirx

from crossdeploy.model.onnx.random_operators import MULTIPLIERS, NOISE, STREAM_BITS, fractions, stream_key

_PARAMETER = "random_state"


def takes_seed(module: tvm.IRModule) -> bool:
    """Whether `main` has one more parameter: the seed and the number of the run, as uint64."""
    return any(parameter.name == _PARAMETER for parameter in module["main"].params)


def _numbers(multipliers: te.Tensor) -> Callable[[int], Any]:
    """TVM's simplifier goes wrong on constants past 2**63, so the kernels load those."""
    return lambda value: (
        multipliers[MULTIPLIERS.index(value)] if value in MULTIPLIERS else tirx.const(value, "uint64")
    )


class RandomNumbers:
    def __init__(self, graph: onnx.GraphProto) -> None:
        needed = any(node.op_type in NOISE for node in graph.node)
        self.parameters = [relax.Var(_PARAMETER, relax.TensorType([2], "uint64"))] * needed
        self._uses: Counter[int] = Counter()

    def convert(
        self, builder: relax.BlockBuilder, kind: str, like: Any, attributes: Mapping[str, Any]
    ) -> Any:
        named = int(attributes["seed"])
        stream = named + (self._uses[named] << STREAM_BITS)  # an unrolled loop holds a node many times
        self._uses[named] += 1
        dtype = str(like.ty.dtype)
        if "dtype" in attributes:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(attributes["dtype"]).name

        def key(state: te.Tensor, table: te.Tensor) -> te.Tensor:
            return te.compute([1], lambda _: stream_key(state[0], state[1], stream, _numbers(table)))

        def draw(keys: te.Tensor, table: te.Tensor, shape: Sequence[Any]) -> te.Tensor:
            def element(*index: Any) -> Any:
                position = tirx.const(0, "int64")
                for at, size in zip(index, shape, strict=True):
                    position = position * size + at
                first, second = fractions(keys[0], position.astype("uint64"), _numbers(table))
                if kind == "RandomUniformLike":
                    low = attributes.get("low", 0.0)
                    return (first * (attributes.get("high", 1.0) - low) + low).astype(dtype)
                normal = tirx.sqrt(tirx.log(1.0 - first) * -2.0) * tirx.cos(second * (2 * math.pi))
                return (normal * attributes.get("scale", 1.0) + attributes.get("mean", 0.0)).astype(dtype)

            return te.compute(shape, element)

        table = relax.const(tvm.runtime.tensor(np.array(MULTIPLIERS, np.uint64)))
        return builder.emit_te(draw, builder.emit_te(key, *self.parameters, table), table, like.ty.shape)
