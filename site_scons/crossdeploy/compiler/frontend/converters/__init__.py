"""Our own converters to Relax, for primitive operators where TVM's are missing or wrong.

They have the form that users' converters have: (builder, inputs, attributes) to one or several results.
Their attributes hold the schema's defaults too.
"""

from __future__ import annotations

from typing import Any

from tvm import relax, te, tirx

from crossdeploy.compiler.frontend.converters import bounds, elementwise, reductions, sampling, selection
from crossdeploy.compiler.frontend.converters.operands import Attributes, Converter

# These are computed in float32 when they are given halves, whose sums overflow and which libm lacks.
IN_FLOAT32 = frozenset(
    """Acos Acosh Asin Asinh Atan Atanh Cos Cosh CumSum Einsum FastGelu GlobalLpPool Log MaxRoiPool Mish Mod
    Pow ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum ReduceSumSquare
    RoiAlign Selu Sin Sinh SkipLayerNormalization Softplus Tan""".split()  # noqa: SIM905
)


def _shape(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    """Only a shape that depends on the data gets this far. As a tensor, every other converter can take it."""

    def kernel(x: te.Tensor) -> te.Tensor:
        sizes = list(x.shape)[attributes.get("start", 0) : attributes.get("end")]
        return te.compute(
            [len(sizes)], lambda i: sum(tirx.Select(i == n, s, s * 0) for n, s in enumerate(sizes))
        )

    return builder.call_te(kernel, inputs[0], primfunc_name_hint="shape")


CONVERTERS: dict[str, Converter] = {
    **bounds.CONVERTERS,
    **elementwise.CONVERTERS,
    **reductions.CONVERTERS,
    **sampling.CONVERTERS,
    "NonMaxSuppression": selection.non_max_suppression,
    "NonZero": selection.non_zero,
    "Shape": _shape,
    "TopK": selection.top_k,
}
