"""Tiny seeded graphs with weights that came quantised."""

import math

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from crossdeploy.model.onnx.blocks import pack_bits

MICROSOFT = "com.microsoft"


class Graph:
    """Cases side by side, each with inputs and outputs of its own. A size may be a name."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.outputs, self.ranges = [], [], [], [], {}

    def input(self, *shape, dtype="float32", below=None):
        name = f"x{len(self.inputs)}"
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        self.ranges[name] = below
        return name

    def op(self, operator, *operands, outputs=1, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str | None):
                self.weights.append(numpy_helper.from_array(np.asarray(operand), f"w{len(self.weights)}"))
                operand = self.weights[-1].name
            names.append(operand or "")
        results = [f"t{len(self.nodes)}_{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, results, f"n{len(self.nodes)}", **attributes))
        return results[0] if outputs == 1 else results

    def output(self, *names):
        self.outputs += map(helper.make_empty_tensor_value_info, names)

    def codes(self, dtype, *shape):
        limits = ml_dtypes.iinfo(getattr(ml_dtypes, dtype, dtype))
        return self.random.integers(limits.min, limits.max + 1, shape).astype(limits.dtype)

    def scales(self, *shape, dtype="float32"):
        return self.random.uniform(0.01, 0.03, shape).astype(dtype)

    def model(self):
        graph = helper.make_graph(self.nodes, "small", self.inputs, self.outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def feed(self, **sizes):
        feed = {}
        for item in self.inputs:
            tensor, below = item.type.tensor_type, self.ranges[item.name]
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if dtype.kind == "f":
                feed[item.name] = self.random.normal(size=shape).astype(dtype)
            elif below:
                feed[item.name] = np.asarray(self.random.integers(-below, below, shape), dtype)
            else:
                feed[item.name] = self.codes(dtype.name, *shape)
        return feed


def n_bits(
    g, rows, depth, width, bits=4, block=32, zeros=None, bias=False, level=0, scales="float32", order=None
):
    count = math.ceil(depth / block)
    points = g.random.integers(0, 2**bits, (width, count))
    points = {None: None, "packed": pack_bits(points, bits), "float": (points + 0.3).astype("float32")}[zeros]
    operands = [
        g.codes("uint8", width, count, block * bits // 8),
        (g.scales(width, count) * g.random.choice([-1e-3, 1], (width, count)))
        .astype(scales)
        .astype("float32"),
        points,
        order and g.random.permutation(np.arange(depth, dtype="int32") // block),
        g.scales(width) if bias else None,
    ]
    settings = {"K": depth, "N": width, "bits": bits, "block_size": block, "accuracy_level": level}
    g.output(g.op("MatMulNBits", g.input(*rows, depth), *operands, domain=MICROSOFT, **settings))


def dequantised(g, dtype, shape, axis, block, zeros=True):
    each = (
        [math.ceil(size / block) if at == axis else size for at, size in enumerate(shape)]
        if block
        else [shape[axis]]
    )
    operands = g.codes(dtype, *shape), g.scales(*each), g.codes(dtype, *each) if zeros else None
    return g.op("DequantizeLinear", *operands, axis=axis, block_size=block)


def block_products(g, rows):
    n_bits(g, (1, rows), 96, 40, scales="float16")
    n_bits(g, (rows,), 100, 33, block=64, zeros="packed", bias=True)
    n_bits(g, (rows,), 40, 5, bits=8, block=16, zeros="packed")
    n_bits(g, (rows,), 128, 64, bits=8, block=128, scales="float16")


def rarer_products(g, rows):
    n_bits(g, (rows,), 64, 16, zeros="float")
    n_bits(g, (rows,), 64, 16, bits=2)
    n_bits(g, (rows,), 64, 16, order=True)
    g.output(g.op("MatMul", g.input(rows, 50), dequantised(g, "int4", (50, 20), 0, 20, zeros=False)))
    turned = g.op("Transpose", dequantised(g, "uint8", (20, 64), 1, 32))
    g.output(g.op("MatMul", g.input(rows, 64), turned))
    weights = dequantised(g, "uint4", (20, 40), 0, 0)
    g.output(g.op("Gemm", g.input(rows, 40), weights, g.scales(20), transB=1, alpha=0.5, beta=2.0))
    g.output(g.op("MatMul", g.input(rows, 8), dequantised(g, "int4", (8, 20), 1, 3)))  # blocks run across


def lookups(g, rows):
    indices = g.input(1, rows, dtype="int64", below=21)
    settings = {"domain": MICROSOFT, "block_size": 32}
    tables = (
        (g.codes("int4", 21, 40), g.codes("int4", 21, 2), 4),
        (g.codes("uint8", 21, 32), None, 4),
        (g.codes("uint8", 21, 64), g.codes("uint8", 21, 2), 8),
    )
    for codes, zeros, bits in tables:
        g.output(g.op("GatherBlockQuantized", codes, indices, g.scales(21, 2), zeros, bits=bits, **settings))
    for axis, block in ((0, 0), (1, 0), (1, 16), (0, 4)):
        g.output(g.op("Gather", dequantised(g, "int8", (21, 32), axis, block), indices))


def _dynamic(g, operator, x, weights, zeros, **attributes):
    codes, scale, zero = g.op("DynamicQuantizeLinear", x, outputs=3)
    sums = g.op("Cast", g.op(operator, codes, weights, zero, zeros, **attributes), to=1)
    g.output(g.op("Mul", sums, scale))


def dynamic_products(g, rows):
    _dynamic(g, "MatMulInteger", g.input(1, rows, 50), g.codes("uint8", 50, 20), g.codes("uint8", 20))
    image, zero = g.input(1, 6, rows, 5), np.uint8(117)
    _dynamic(g, "ConvInteger", image, g.codes("uint8", 10, 3, 3, 3), zero, pads=[1] * 4, group=2)
    _dynamic(g, "ConvInteger", image, g.codes("uint8", 6, 1, 3, 3), zero, pads=[1] * 4, group=6)


def exact_sums(g, rows):
    """Sums that float32 could not hold."""
    ones = np.full((1200, 17), 255, "uint8") - g.codes("uint8", 1200, 17) % 2
    x = g.op("Max", g.input(rows, 1200, dtype="uint8"), np.uint8(250))
    g.output(g.op("MatMulInteger", x, ones, g.input(dtype="uint8"), np.uint8(1)))
    g.output(g.op("MatMulInteger", x, g.op("Max", g.input(1200, 3, dtype="uint8"), np.uint8(250))))
    image = g.op("Max", g.input(1, 64, rows, 9, dtype="uint8"), np.uint8(250))
    weights = ones.ravel()[: 8 * 576].reshape(8, 64, 3, 3)
    g.output(g.op("ConvInteger", image, weights, np.uint8(3), auto_pad="SAME_UPPER", strides=[2, 1]))
