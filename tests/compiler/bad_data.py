"""Each operator that indexes or divides, with data that is good and data that ONNX calls an error."""

from dataclasses import dataclass

import numpy as np
import onnx.parser
from onnx import helper


def parse(inputs, output, body):
    opset = 24 if "TensorScatter" in body else 21
    model = onnx.parser.parse_model(
        f'<ir_version: 11, opset_import: ["": {opset}]> g ({inputs}) => ({output} y) {{ {body} }}'
    )
    model.graph.node[-1].name = "under test"
    return model


@dataclass
class Case:
    """The input called n is the one that goes bad."""

    name: str
    model: onnx.ModelProto
    good: list
    bad: list  # of the data, and a part of the message

    def feed(self, n):
        random, feed = np.random.default_rng(0), {}
        for item in self.model.graph.input:
            tensor = item.type.tensor_type
            shape = [dim.dim_value for dim in tensor.shape.dim]
            values = np.reshape(n, shape) if item.name == "n" else random.uniform(0, 4, shape)
            feed[item.name] = values.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        return feed


def _case(inputs, call, good, *bad, output="float[]"):
    return Case(
        f"{call.partition('(')[0]} {inputs.split()[-2]}", parse(inputs, output, f"y = {call}"), good, bad
    )


def _index(value, size):
    return f"the index {value} is out of range for a size of {size}"


_ZERO = "an integer is divided by 0"
CASES = [
    _case(
        "float[100, 8] x, int64[2] n",
        "Gather(x, n)",
        [99, -100],
        ([100, 2], _index(100, 100)),
        ([2, -101], _index(-101, 100)),
        ([2**32 + 1, 0], _index(2**32 + 1, 100)),
        ([-(2**63), 0], _index(-(2**63), 100)),
    ),
    _case("float[3, 5] x, int32[1] n", "Gather<axis = -1>(x, n)", [4], ([2**31 - 1], _index(2**31 - 1, 5))),
    _case("float[2, 3] x, int64[2,1] n", "GatherElements<axis = 1>(x, n)", [2, -3], ([0, 3], _index(3, 3))),
    _case(
        "float[2, 7, 3] x, int64[2,2] n",
        "GatherND(x, n)",
        [1, 6, -2, -7],
        ([2, 0, 0, 0], _index(2, 2)),
        ([0, 0, 1, 7], _index(7, 7)),
    ),
    _case(
        "float[4, 3] x, float[2, 3] u, int64[2,1] n", "ScatterND(x, n, u)", [3, -4], ([0, 4], _index(4, 4))
    ),
    _case(
        "float[5] x, float[2] u, int32[2] n", "ScatterElements(x, n, u)", [4, -5], ([-6, 0], _index(-6, 5))
    ),
    _case(
        "float[1, 2, 6, 3] x, float[1, 2, 2, 3] u, int64[1] n",
        "TensorScatter(x, u, n)",
        [4],
        ([5], "index 5"),
        ([-1], "index -1 "),
    ),
    _case(
        "float[4, 2] x, int64[2] n",
        "ReverseSequence(x, n)",
        [4, 1],
        ([5, 1], "index 5"),
        ([-1, 1], "index -1 "),
    ),
    _case(
        "float[1, 1, 1, 2] x, int64[1,1,1,2] n",
        "MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(x, n)",
        [0, 7],
        ([0, 8], _index(8, 8)),
    ),
    _case(
        "float[2, 1, 6, 6] x, float[1, 4] r, int64[1] n",
        "RoiAlign<sampling_ratio = 2>(x, r, n)",
        [1],
        ([2], "index"),
        ([-1], "index"),
    ),
    _case("float[2, 5] x, int64[2] n", "NegativeLogLikelihoodLoss(x, n)", [4, 0], ([5, 0], _index(5, 5))),
    *(
        _case(f"{dtype}[2] x, {dtype}[2] n", call, [1, 2], ([1, 0], _ZERO), output=f"{dtype}[]")
        for dtype in ("int32", "int64", "uint8")
        for call in ("Div(x, n)", "Mod(x, n)", "Mod<fmod = 1>(x, n)")
    ),
]
