"""Seeded random graphs that reach every kernel with sizes that divide nothing evenly."""

import numpy as np

from support.models import make_model, node

CHANNELS = [1, 2, 3, 5, 8, 13, 16, 24, 33, 70]


class Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights = [], {}, {}
        self.dtype = "float32"

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def between(self, low, high, count=None):
        return self.random.integers(low, high + 1, count).tolist()

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = list(shape)
        return name if self.dtype == "float32" else self.op("Cast", name, to=10)

    def constant(self, value, dtype=None):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(value, dtype or self.dtype)
        return name

    def weight(self, *shape, depth=1):
        return self.constant(self.random.normal(size=shape) / np.sqrt(depth))

    def op(self, operator, *inputs, outputs=1, **attributes):
        names = [f"{operator}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(node(operator, " ".join(inputs), " ".join(names), **attributes))
        return names[0] if outputs == 1 else names

    def integers(self, *values):
        return self.constant(values, "int64")

    def pointwise(self, x, channels, filters):
        return self.op("Conv", x, self.weight(filters, channels, 1, 1, depth=channels), self.weight(filters))

    def activation(self, x):
        name = self.pick(["Identity", "Relu", "Clip", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Gelu"])
        return self.op(name, x, *([self.constant(-0.5), self.constant(1)] if name == "Clip" else []))

    def quantised(self, x, scale, dtype):
        limits = np.iinfo(dtype)
        parameters = (
            self.constant(scale),
            self.constant(self.between(limits.min + 90, limits.max - 90), dtype),
        )
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *parameters), *parameters)

    def quantised_weight(self, *shape, axis, depth):
        codes = self.constant(self.random.integers(-127, 128, shape), "int8")
        scales = self.constant(self.random.uniform(0.5, 1.5, shape[axis]) / 73 / np.sqrt(depth))
        return self.op("DequantizeLinear", codes, scales, self.constant([0] * shape[axis], "int8"), axis=axis)

    def model(self, *outputs):
        outputs = [name if self.dtype == "float32" else self.op("Cast", name, to=1) for name in outputs]
        return make_model(self.nodes, self.inputs, outputs, self.weights, opset=20)

    def feed(self):
        return {name: self.random.normal(size=shape).astype("float32") for name, shape in self.inputs.items()}


def _sliding(g, rank):
    taps, dilations = g.between(1, 4, rank), g.between(1, 2, rank)
    size = [(k - 1) * d + g.between(1, 6 if rank == 3 else 17) for k, d in zip(taps, dilations, strict=True)]
    pads = [g.between(0, k - 1) for k in taps * 2]
    return size, {
        "kernel_shape": taps,
        "dilations": dilations,
        "strides": g.between(1, 3, rank),
        "pads": pads,
    }


def _convolution_shape(g, depthwise):
    size, attributes = _sliding(g, g.pick([1, 2, 2, 2, 2, 3]))
    groups = g.pick(CHANNELS[1:]) if depthwise else g.pick([1, 1, 1, 2, 3])
    channels, filters = (1, 1) if depthwise else (g.pick(CHANNELS), g.pick(CHANNELS))
    weights = [filters * groups, channels, *attributes["kernel_shape"]]
    return [g.between(1, 2), channels * groups, *size], weights, {"group": groups, **attributes}


def convolution(g, depthwise=False):
    image, weights, attributes = _convolution_shape(g, depthwise)
    kernel = g.input(*weights) if g.between(0, 5) == 0 else g.weight(*weights, depth=np.prod(weights[1:]))
    return g.model(g.activation(g.op("Conv", g.input(*image), kernel, g.weight(weights[0]), **attributes)))


def depthwise(g):
    return convolution(g, depthwise=True)


def deep_convolution(g):
    """Large enough for the depth to be cut into blocks, for threads, and for Winograd's method."""
    channels, size = g.pick([40, 67, 96, 136]), g.between(10, 23, 2)
    x = g.pointwise(g.input(g.between(1, 2), 4, *size), 4, channels)
    weights = g.weight(channels, channels, 3, 3, depth=9 * channels)
    x = g.op("Conv", x, weights, pads=g.between(0, 2, 4))
    return g.model(g.activation(g.op("Add", g.op("Conv", x, weights, g.weight(channels), pads=[1] * 4), x)))


def dilated_convolution(g, codes=None):
    """Winograd's method on each phase of the image, with as few channels as it takes."""
    channels, filters, dilations = g.pick([16, 24]), g.pick([16, 21]), g.pick([[2, 2], [1, 3], [4, 2]])
    x, shape = g.input(g.between(1, 2), channels, *g.between(40, 44, 2)), (filters, channels, 3, 3)
    if codes:
        x, weights = g.quantised(x, 0.03, codes), g.quantised_weight(*shape, axis=0, depth=9 * channels)
    else:
        weights = g.weight(*shape, depth=9 * channels)
    return g.model(g.op("Conv", x, weights, g.weight(filters), dilations=dilations, pads=g.between(0, 4, 4)))


def transposed_convolution(g):
    image, (filters, channels, *taps), attributes = _convolution_shape(g, False)
    groups = attributes["group"]
    if g.between(0, 1):
        attributes = {"strides": taps, "group": groups}
    weights = g.weight(image[1], filters // groups, *taps, depth=channels)
    return g.model(
        g.activation(g.op("ConvTranspose", g.input(*image), weights, g.weight(filters), **attributes))
    )


def pooling(g):
    size, attributes = _sliding(g, g.between(1, 2))
    x = g.input(g.between(1, 2), g.pick(CHANNELS), *size)
    attributes["dilations"] = [1] * len(size)
    average = g.op("AveragePool", x, count_include_pad=g.between(0, 1), **attributes)
    return g.model(g.op("MaxPool", x, **attributes), average, g.op("GlobalAveragePool", average))


def matmul(g):
    rows, depth, width = g.pick([1, 2, 7, 31, 67]), g.pick([1, 5, 64, 211, 600]), g.pick([*CHANNELS, 131])
    left, right = g.pick([((), ()), ((3,), ()), ((2, 3), (2, 3)), ((2, 1), (3,)), ((), (2,))])
    swap = [*range(len(right)), len(right) + 1, len(right)]
    weights = g.pick(
        [
            lambda: g.weight(*right, depth, width, depth=depth),
            lambda: g.input(*right, depth, width),
            lambda: g.op("Transpose", g.input(*right, width, depth), perm=swap),
        ]
    )()
    return g.model(g.op("Add", g.op("MatMul", g.input(*left, rows, depth), weights), g.weight(width)))


def normalisation(g):
    channels, size = g.pick(CHANNELS[2:]), g.between(2, 37, 2)
    x = g.input(2, channels, *size)
    x = g.pointwise(x, channels, channels) if g.between(0, 1) else x
    axes = g.integers(*sorted(g.random.choice(4, g.between(1, 3), replace=False)))
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes))
    variance = g.op("ReduceMean", g.op("Pow", centred, g.constant(2)), axes)
    return g.model(
        g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, g.constant(0.01)))),
        g.op("Softmax", x, axis=g.between(0, 3)),
        g.op("LayerNormalization", x, g.weight(size[1]), g.weight(size[1]), epsilon=0.01),
        g.op("InstanceNormalization", x, g.weight(channels), g.weight(channels)),
        g.op(g.pick(["ReduceMax", "ReduceSum"]), x, axes, keepdims=0),
    )


def rearrangement(g):
    """A chain of views and elementwise steps, with an operator that is left to TVM among them."""
    shape = [2, g.pick([4, 6, 20]), 6, g.pick([3, 4, 10])]
    x = g.pointwise(g.input(2, 3, *shape[2:]), 3, shape[1])
    outputs = []
    for _ in range(7):
        axis, step = g.between(0, 3), g.between(0, 8)
        if step == 0:
            order = g.random.permutation(4).tolist()
            x, shape = g.op("Transpose", x, perm=order), [shape[axis] for axis in order]
        elif step == 1:
            shape = g.random.permutation(shape).tolist()
            x = g.op("Reshape", x, g.integers(*shape))
        elif step == 2 and shape[axis] > 2:
            cut = g.pick([(1, 99, 1), (0, -1, 2), (-1, -99, -1)])
            x = g.op("Slice", x, *(g.integers(value) for value in (*cut[:2], axis, cut[2])))
            shape[axis] = len(range(shape[axis])[slice(*cut)])
        elif step == 3:
            x = g.op("Concat", g.activation(x), x, axis=axis)
            shape[axis] *= 2
        elif step == 4 and shape[axis] % 2 == 0:
            x = g.op("Mul", *g.op("Split", x, outputs=2, axis=axis, num_outputs=2))
            shape[axis] //= 2
        elif step == 5:
            modes = g.pick([{}, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}])
            x = g.op("Resize", x, "-", g.constant([1, 1, 2, 3], "float32"), **modes)
            shape[2:] = shape[2] * 2, shape[3] * 3
        elif step == 6:
            pads = g.between(0, 1, 8)
            x = g.op("Pad", x, g.integers(*pads), g.constant(0.5))
            shape = [size + pads[axis] + pads[axis + 4] for axis, size in enumerate(shape)]
        elif step == 7:
            x = g.op("Sin", x)
        else:
            outputs.append(x)
            x = g.op("Add", x, g.weight(*(g.pick([1, size]) for size in shape)))
    return g.model(*outputs, x)


def interpolation(g):
    channels, size = g.pick(CHANNELS), g.between(3, 12, 2)
    x = g.pointwise(g.input(1, 3, *size), 3, channels)
    mode = g.pick(["half_pixel", "align_corners", "asymmetric"])
    sizes = g.integers(1, channels, *g.between(2, 25, 2))
    y = g.op(
        "Resize", x, "-", "-", sizes, mode=g.pick(["linear", "cubic"]), coordinate_transformation_mode=mode
    )
    return g.model(g.op(g.pick(["Sum", "Max"]), g.pointwise(y, channels, channels), y, g.activation(y)))


def quantised_convolution(g, depthwise=False):
    image, weights, attributes = _convolution_shape(g, depthwise)
    x = g.quantised(g.input(*image), 0.03, g.pick(["int8", "uint8"]))
    kernel = g.quantised_weight(*weights, axis=0, depth=np.prod(weights[1:]))
    return g.model(g.op("Conv", x, kernel, g.weight(weights[0]), **attributes))


def quantised_depthwise(g):
    return quantised_convolution(g, depthwise=True)


def quantised_deep_convolution(g):
    channels, filters, size = g.pick([32, 40, 136]), g.pick([32, 45, 70]), g.between(9, 23, 2)
    x = g.quantised(g.input(g.between(1, 2), channels, *size), 0.01, g.pick(["int8", "uint8"]))
    kernel = g.quantised_weight(filters, channels, 3, 3, axis=0, depth=9 * channels)
    return g.model(g.op("Conv", x, kernel, g.weight(filters), pads=g.between(0, 2, 4)))


def quantised_dilated_convolution(g):
    return dilated_convolution(g, g.pick(["int8", "uint8"]))


def quantised_padding(g):
    channels, dtype = g.pick(CHANNELS[1:]), g.pick(["int8", "uint8"])
    x = g.op("Pad", g.input(1, channels, *g.between(3, 12, 2)), g.integers(0, 0, 0, 1, 0, 0, 2, 1))
    weights = g.quantised_weight(channels, 1, 3, 3, axis=0, depth=9)
    return g.model(g.op("Conv", g.quantised(x, 0.03, dtype), weights, group=channels, strides=[2, 2]))


def quantised_matmul(g):
    channels, width, dtype = g.pick(CHANNELS), g.pick(CHANNELS), g.pick(["int8", "uint8"])
    x = g.quantised(g.input(g.between(1, 9), channels, 6, 6), 0.03, dtype)
    x = g.op("Flatten", g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 0, 0]))
    weights = g.quantised_weight(width, channels * 9, axis=0, depth=channels * 9)
    return g.model(g.op("Gemm", x, weights, g.weight(width), transB=1))


def cached_attention(g):
    """One token's rows and a prompt's, over keys that a group of heads shares."""
    groups, group, keys = g.between(1, 3), g.between(1, 3), g.pick([2, 13, 70, 261])
    size, width = g.pick([5, 12, 32]), g.pick([3, 16, 21])

    def for_each_head(columns):
        spread = g.op("Expand", g.input(groups, 1, keys, columns), g.integers(1, group, 1, 1))
        return g.op("Reshape", spread, g.integers(groups * group, keys, columns))

    turned, values, outputs = g.op("Transpose", for_each_head(size), perm=[0, 2, 1]), for_each_head(width), []
    for rows in (g.between(1, 4), g.pick([5, 19, 55])):
        scores = g.op("MatMul", g.input(groups * group, rows, size), g.op("Mul", turned, g.constant(0.3)))
        weights = g.op("Softmax", g.op("Add", scores, g.input(rows, keys)), axis=-1)
        outputs.append(g.op("Tanh", g.op("MatMul", weights, values)))
    return g.model(*outputs)


def attention(g):
    """With enough rows for the keys and values to be packed first."""
    heads, rows, keys = g.between(1, 3), g.pick([48, 61, 203]), g.pick([9, 75, 330])
    size, width = g.pick([5, 16]), g.pick([8, 21, 40])
    scores = g.op("MatMul", g.input(heads, rows, size), g.input(heads, size, keys))
    weights = g.op("Softmax", g.op("Add", scores, g.input(rows, keys)), axis=-1)
    return g.model(g.op("MatMul", weights, g.input(heads, keys, width)))


def inverted_residual(g, side=47, codes=None):
    """Expand, depthwise and project. At this side, what passes between them is too large for a cache."""
    channels, expanded = g.pick([3, 8, 13]), g.pick([70, 96, 144])
    taps, stride, dilation = g.pick([(3, 1, 1), (3, 2, 1), (5, 1, 1), (5, 2, 1), (3, 1, 2), (2, 3, 1)])

    def layer(x, *shape, **attributes):
        depth = np.prod(shape[1:])
        if codes:
            x, weights = g.quantised(x, 0.03, codes), g.quantised_weight(*shape, axis=0, depth=depth)
        else:
            weights = g.weight(*shape, depth=depth)
        return g.op("Conv", x, weights, g.weight(shape[0]), **attributes)

    x, first = g.input(g.between(1, 2), channels, side + g.between(0, 9), side), g.pick([1, 1, 3])
    y = g.activation(layer(x, expanded, channels, first, first, pads=[first // 2] * 4))
    reach, same = (taps - 1) * dilation, stride == 1 and g.between(0, 1)
    pads = [reach // 2] * 4 if same else g.between(0, reach, 4)
    sliding = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": pads}
    y = g.activation(layer(y, expanded, 1, taps, taps, group=expanded, **sliding))
    if g.between(0, 3) == 0:
        y = g.op("Mul", y, g.op("Sigmoid", g.op("GlobalAveragePool", y)))
    y = layer(y, channels, expanded, 1, 1)
    y = g.op("Add", y, x) if same else y
    ending = g.between(0, 2)
    if ending == 0:
        return g.model(g.op("Pad", y, g.integers(0, 0, 1, 0, 0, 0, 2, 1), g.constant(0.5)))
    return g.model(g.op("Concat", g.op("Neg", y), y, axis=1) if ending == 1 else y)


ALL = [
    convolution,
    depthwise,
    deep_convolution,
    transposed_convolution,
    pooling,
    matmul,
    normalisation,
    rearrangement,
    interpolation,
    quantised_convolution,
    quantised_depthwise,
    quantised_deep_convolution,
    quantised_matmul,
    cached_attention,
    attention,
    inverted_residual,
    dilated_convolution,
    quantised_dilated_convolution,
    quantised_padding,
]


def together(cases, seed, dtype="float32"):
    """One model that holds all of `cases`, side by side."""
    g = Graph(seed)
    g.dtype = dtype
    names = [output.name for case in cases for output in case(g).graph.output]
    return make_model(g.nodes, g.inputs, names, g.weights, opset=20)
