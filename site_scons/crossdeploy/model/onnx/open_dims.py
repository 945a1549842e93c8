"""The shapes that ONNX's own inference loses when a size is a symbol: it only carries names along."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from crossdeploy.core import sizes
from crossdeploy.core.sizes import Size

if TYPE_CHECKING:
    from crossdeploy.model.onnx.builder import Call

_MOST_FOUND = 2**31


def _slid(call: Call, channels: Size, kernel: Sequence[Size]) -> list[Size]:
    """Rewrites have spelt out the padding by now."""
    x, rank = call.operands[0], len(kernel)
    pads = call.get("pads") or [0] * 2 * rank
    strides, dilations = (call.get(name) or [1] * rank for name in ("strides", "dilations"))
    return [
        x.shape[0],
        channels,
        *(
            (size + pads[n] + pads[rank + n] - (kernel[n] - 1) * dilations[n] - 1) // strides[n] + 1
            for n, size in enumerate(x.shape[2:])
        ),
    ]


def _convolved(call: Call) -> list[Size]:
    return _slid(call, call.operands[1].shape[0], call.operands[1].shape[2:])


def _pooled(call: Call) -> list[Size]:
    return _slid(call, call.operands[0].shape[1], call.get("kernel_shape"))


def _joined(call: Call) -> list[Size]:
    shape = list(call.operands[0].shape)
    shape[call.get("axis")] = sum(x.shape[call.get("axis")] for x in call.operands)
    return shape


def _padded(call: Call) -> list[Size]:
    x, pads = call.operands[:2]
    return [size + int(a + b) for size, a, b in zip(x.shape, *pads.array.reshape(2, -1), strict=True)]


def _gathered_nd(call: Call) -> list[Size]:
    data, indices = (x.shape for x in call.operands)
    return [*indices[:-1], *data[call.get("batch_dims", 0) + indices[-1] :]]


def _compared(call: Call) -> list[Size]:
    return list(sizes.broadcast(*(x.shape for x in call.operands)) or ())


def _like_first(call: Call) -> list[Size]:
    return list(call.operands[0].shape)


# The shape of the first result.
OUTPUT_DIMS: dict[str, Callable[[Call], list[Size]]] = {
    "AveragePool": _pooled,
    "Concat": _joined,
    "Conv": _convolved,
    "ConvInteger": _convolved,
    "GatherND": _gathered_nd,
    "GreaterOrEqual": _compared,
    "LessOrEqual": _compared,
    "MaxPool": _pooled,
    "Pad": _padded,
    **dict.fromkeys(("GroupNormalization", "com.microsoft.BiasGelu", "com.microsoft.FastGelu"), _like_first),
    "com.microsoft.SkipLayerNormalization": _like_first,
}


def most_found(call: Call) -> int:
    """The greatest that a size can be which this node finds in its data."""
    counted = {"NonZero": 0, "NonMaxSuppression": 1}.get(call.node.op_type)
    if counted is None or not call.operands[counted].is_known:
        return _MOST_FOUND
    return min(sizes.greatest(call.operands[counted].size), _MOST_FOUND**2)
