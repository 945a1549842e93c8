"""Operators on quantised tensors."""

import numpy as np

from compiler.differential.drawing import Data, is_float, is_plain, type_code
from compiler.differential.recipes import elementwise, products, windows


def _codes(d, position, shape):
    # With seven bits, no sum of two products saturates, as ONNX Runtime's can on x86.
    return d.finite(position, shape, *((-60, 60) if is_plain(d.dtype(position)) else (0, 1)))


def _scale(d, position, shape=(), size=1.0):
    return d.finite(position, shape, 0.02 * size, 0.09 * size).array


def _triple(d, position, shape, each=()):
    """Return a tensor, its scale and its zero point."""
    d.steps = True
    return [_codes(d, position, shape), _scale(d, position + 1, each), _codes(d, position, each).array]


def _result(d, position, size=1.0):
    return [_scale(d, position, size=size), _codes(d, position + 1, ()).array]


def _parameter_shape(d, shape):
    if not shape or "axis" not in d.schema.attributes or d.chance(0.4):
        return ()
    d.set(axis=(axis := d.axis(len(shape))))
    if block := d.maybe("block_size", 0, 2, 3):
        return tuple(-(-size // block) if at == axis % len(shape) else size for at, size in enumerate(shape))
    return (shape[axis],)


def quantise(d):
    shape = d.shape(may_be_empty=False)
    each, d.steps = _parameter_shape(d, shape), True
    formal = d.schema.inputs[2]
    narrow = d.pick(*(formal.types if d.chance(0.4) else map(np.dtype, ("int8", "uint8"))))
    if not is_float(d.dtype()):  # the standard allows int32, and does not say what a scale then means
        d.types[d.schema.inputs[0].variable] = np.dtype("float32")
    d.maybe("saturate", 1, int("float8" not in narrow.name))
    if d.dtype() in d.schema.inputs[1].types:
        d.types[d.schema.inputs[1].variable] = d.dtype()
    x = d.data(0, shape, -9, 9, special=d.rare([6e4, -6e4]))
    if d.chance(0.25):
        narrow = narrow if d.maybe("output_dtype", type_code(narrow)) else np.dtype("uint8")
        d.types[formal.variable] = narrow
        return [x, _scale(d, 1, each)]
    d.types[formal.variable] = narrow
    zero = np.zeros(each, narrow) if is_float(narrow) else _codes(d, 2, each).array
    return [x, _scale(d, 1, each), zero]


def dequantise(d):
    shape = d.shape(may_be_empty=False)
    x, scale, zero = _triple(d, 0, shape, _parameter_shape(d, shape))
    d.maybe("output_dtype", None, type_code("float32"), type_code("float16"))
    return [x, scale, None if is_float(d.dtype()) or d.dtype() == np.int32 else d.optional(zero)]


def dynamic_quantise(d):
    d.outputs, d.steps = 3, True
    return [d.finite(0, d.shape(may_be_empty=False), *d.pick((-4, 4), (1, 3), (-3, -1), (0, 0)))]


def convolution(d):
    shape, weights = windows.convolution_shapes(d)
    d.types[d.schema.inputs[7].variable] = d.dtype()
    x, w = _triple(d, 0, shape), _triple(d, 3, weights, d.pick((), weights[:1]))
    w[2] = np.full_like(w[2], w[2].flat[0])
    return [*x, *w, *_result(d, 6, 9), d.optional(d.finite(8, weights[:1], -500, 500))]


def integer_convolution(d):
    shape, weights = windows.convolution_shapes(d)
    return [
        _codes(d, 0, shape),
        _codes(d, 1, weights),
        d.optional(_codes(d, 0, ())),
        d.optional(_codes(d, 1, ())),
    ]


def _matrices(d):
    left = d.shape(2, may_be_empty=False)
    right = (*d.pick((), left[:-2]), left[-1], d.pick(1, 2, 5, 19))
    return left, right, d.pick((), (1,), right[-1:] if len(right) == 2 else ())


def matmul(d):
    left, right, each = _matrices(d)
    d.types[d.schema.inputs[7].variable] = d.dtype()
    return [*_triple(d, 0, left), *_triple(d, 3, right, each), *_result(d, 6, 9)]


def integer_matmul(d):
    left, right, each = _matrices(d)
    return [
        _codes(d, 0, left),
        _codes(d, 1, right),
        d.optional(_codes(d, 0, ())),
        d.optional(_codes(d, 1, each)),
    ]


def integer_matmul_to_float(d):
    left, right, each = _matrices(d)
    zeros = d.optional(_codes(d, 0, ())), d.optional(_codes(d, 1, each))
    bias = d.optional(d.finite(6, right[-1:]))
    return [_codes(d, 0, left), _codes(d, 1, right), _scale(d, 2), _scale(d, 3, each), *zeros, bias]


def dynamic_matmul(d):
    left, right, each = _matrices(d)
    # Values on a grid would be exact ties when they are quantised.
    x = d.finite(0, left, -0.9, 0.9)
    return [
        x,
        _codes(d, 1, right),
        _scale(d, 2, each),
        d.optional(_codes(d, 1, each)),
        d.optional(d.finite(0, right[-1:])),
    ]


def dynamic_lstm(d):
    steps, batch, features, size = d.between(1, 3), d.pick(1, 2), d.size(), d.size()
    ways = 2 if d.maybe("direction", "forward", "reverse", "bidirectional") == "bidirectional" else 1
    d.set(hidden_size=size, clip=None, input_forget=None)
    each, d.outputs = d.pick((ways,), (ways, 4 * size)), d.between(1, 3)
    weights = [_codes(d, 1, (ways, width, 4 * size)).array for width in (features, size)]
    # ONNX Runtime takes only one zero point for all columns, and none for signed weights.
    zeros = np.full(each, 20 * (weights[0].dtype == np.uint8), weights[0].dtype)
    x, state = (
        d.random.uniform(-0.9, 0.9, shape).astype("float32")
        for shape in ((steps, batch, features), (ways, batch, size))
    )
    bias = d.optional(d.finite(0, (ways, 8 * size), -1, 1))
    return [
        Data(x),
        *weights,
        bias,
        None,
        Data(state),
        Data(state),
        None,
        *[_scale(d, 0, each, 0.2), zeros] * 2,
    ]


def _blocks(d, rows, depth):
    bits, block = d.pick(4, 8), d.pick(16, 32, 128)
    d.set(bits=bits, block_size=block)
    d.types[d.schema.inputs[2].variable] = np.dtype("float32")
    count = -(-depth // block)
    codes, zeros = (
        d.random.integers(0, 256, (rows, *shape), np.uint8)
        for shape in ((count, block * bits // 8), (-(-count * bits // 8),))
    )
    return codes, _scale(d, 2, (rows, count)), d.optional(zeros)


def n_bits(d):
    left, width = d.shape(1, may_be_empty=False), d.pick(1, 5, 19, 48)
    d.set(K=left[-1], N=width, accuracy_level=d.pick(None, 1))
    weights = _blocks(d, width, left[-1])
    return [d.finite(0, left), *weights, None, d.optional(d.finite(0, (width,)).array)]


def block_lookup(d):
    rows = d.pick(3, 16, 37)
    codes, scales, zeros = _blocks(d, rows, d.pick(16, 70))
    d.set(gather_axis=0, quantize_axis=1)
    return [
        codes.reshape(rows, -1),
        d.finite(1, d.shape(0, 2, may_be_empty=False), -rows, rows - 1),
        scales,
        zeros,
    ]


def gemm(d):
    d.empty = False
    left, right, result = products.gemm_shapes(d)
    d.maybe("alpha", 0.5, 2.0)
    d.types[d.schema.inputs[8].variable] = d.dtype()
    operands = [*_triple(d, 0, left), *_triple(d, 3, right, d.pick((), result[1:]))]
    return [
        *operands,
        d.optional(d.finite(6, result[1:], -500, 500)),
        *(_result(d, 7, 9) if d.chance() else ()),
    ]


def unary(d):
    return [*_triple(d, 0, d.shape()), *_result(d, 3, 0.5)]


def binary(d):
    first, second = elementwise.binary(d)
    return [*_triple(d, 0, first), *_triple(d, 3, second), *_result(d, 6, 2)]


def where(d):
    shape = d.shape(1, may_be_empty=False)
    return [shape, *_triple(d, 1, shape), *_triple(d, 4, d.narrowed(shape)), *_result(d, 7)]


def pool(d):
    shape = windows.image(d)
    if "kernel_shape" in d.schema.attributes:
        windows.window(d, shape[2:])
        d.set(ceil_mode=None)  # ONNX Runtime's differs from its own AveragePool, and there is no standard
    if d.maybe("channels_last"):
        shape = (shape[0], *shape[2:], shape[1])
    return [*_triple(d, 0, shape), *_result(d, 3)]


def softmax(d):
    shape = d.shape(2, may_be_empty=False)
    d.set(opset=d.pick(11, 13), axis=d.axis(len(shape)))
    return [*_triple(d, 0, shape), 1 / 256, np.iinfo(d.dtype()).min]


def concat(d):
    shape, narrow, d.steps = d.shape(1, may_be_empty=False), np.dtype(d.pick("int8", "uint8")), True
    d.set(axis=d.axis(len(shape)))
    operands = [np.float32(0.07), narrow.type(9)]
    for index in range(d.between(1, 3)):
        codes = d.graph.operand(d.random.integers(0, 100, shape).astype(narrow), constant=False)
        operands += [codes, np.float32(0.03 + index / 50), narrow.type(20 * index)]
    return operands


RECIPES = {
    "ConvInteger": integer_convolution,
    "DequantizeLinear ms.DequantizeLinear": dequantise,
    "DynamicQuantizeLinear": dynamic_quantise,
    "MatMulInteger": integer_matmul,
    "QLinearConv": convolution,
    "QLinearMatMul": matmul,
    "QuantizeLinear ms.QuantizeLinear": quantise,
    "ms.DynamicQuantizeLSTM": dynamic_lstm,
    "ms.DynamicQuantizeMatMul": dynamic_matmul,
    "ms.GatherBlockQuantized": block_lookup,
    "ms.MatMulIntegerToFloat": integer_matmul_to_float,
    "ms.MatMulNBits": n_bits,
    "ms.QGemm": gemm,
    "ms.QLinearAdd ms.QLinearMul": binary,
    "ms.QLinearAveragePool ms.QLinearGlobalAveragePool": pool,
    "ms.QLinearConcat": concat,
    "ms.QLinearLeakyRelu ms.QLinearSigmoid": unary,
    "ms.QLinearSoftmax": softmax,
    "ms.QLinearWhere": where,
}
